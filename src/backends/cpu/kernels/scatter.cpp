// ScatterElements and ScatterND: a copy of the data, and then the updates in their order.
#include <atomic>
#include <cmath>

#include "backends/cpu/kernels/copy.hpp"
#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/indices.hpp"
#include "base/fail.hpp"
#include "ops/indexing.hpp"

namespace ferrule::cpu {
namespace {

ScatterMode mode_of(const Step& step) {
  const auto* elements = step.op.as<ScatterElements>();
  return elements != nullptr ? elements->mode : step.op.as<ScatterND>()->mode;
}

template <class T>
T replaced(T /*old*/, T update) {
  return update;
}
float added(float old, float update) { return old + update; }
float multiplied(float old, float update) { return old * update; }
float larger(float old, float update) { return old > update || std::isnan(old) ? old : update; }
float smaller(float old, float update) { return old < update || std::isnan(old) ? old : update; }

template <class T, T (*meet)(T, T)>
class ScatterKernel final : public CpuKernel {
 public:
  ScatterKernel(const Step& step, const Device& device)
      : place_(Node{.op = step.op, .origin = step.origin}.place()),
        copy_(*device.simd, step.inputs[0].layout, step.outputs[0].layout),
        index_count_(step.inputs[1].shape().count()) {
    const Shape& data = step.outputs[0].shape();
    const Shape& indices = step.inputs[1].shape();
    const auto* elements = step.op.as<ScatterElements>();
    const int first = elements != nullptr ? normalise_axis(elements->axis, data.rank()) : 0;
    const int last = first + (elements != nullptr ? 1 : static_cast<int>(indices[-1]));
    extents_.assign(data.begin() + first, data.begin() + last);
    slice_ = extent_product(data, last, data.rank());
    if (elements == nullptr) return;
    Layout places{.shape = indices, .strides = dense_strides(data)};
    places.strides[first] = 0;
    places_.emplace(places, ~0U);
    blocks_ = extent_product(indices, 0, first);
  }

  void run(const Call& call) const override {
    if (call.reads[0] != call.writes[0]) copy_.run(call.reads[0], call.writes[0], *call.pool);
    const std::span indices(static_cast<const Index*>(call.reads[1]), index_count_);
    const auto* updates = static_cast<const T*>(call.reads[2]);
    auto* result = static_cast<T*>(call.writes[0]);
    const auto check = [&] { at_place([&] { return place_; }, [&] { check_indices(indices, extents_); }); };
    if (!places_) {
      check();
      return scatter_slices(indices, updates, result);
    }
    // Updates can only meet within a block, and single ones are checked more cheaply as they are used.
    const Index each = index_count_ / blocks_;
    std::atomic<bool> is_valid = true;
    call.pool->split(blocks_, each, [&](Index first, Index last, int /*thread*/) {
      if (!scatter_elements(*places_, indices.data(), updates, result, first * each, last * each)) is_valid = false;
    });
    if (!is_valid) check();
  }

 private:
  void scatter_slices(std::span<const Index> indices, const T* updates, T* result) const {
    for (auto next = indices.begin(); next != indices.end(); updates += slice_) {
      Index row = 0;
      for (const Index extent : extents_) {
        const Index index = *next++;
        row = row * extent + (index < 0 ? index + extent : index);
      }
      T* const slice = result + row * slice_;
      if (std::is_integral_v<T> && slice_ > 4) {
        std::copy_n(updates, slice_, slice);
      } else {
        std::transform(slice, slice + slice_, updates, slice, [](T old, T update) { return meet(old, update); });
      }
    }
  }

  bool scatter_elements(const Walk& places, const Index* indices, const T* updates, T* result, Index i,
                        Index last) const {
    const Index extent = extents_[0];
    const Index slice = slice_;
    const Index step = places.step();
    while (i < last) {
      T* place = result + places.offset(i);
      for (const Index end = std::min(last, i + places.run_from(i)); i < end; ++i, place += step) {
        const Index index = indices[i] < 0 ? indices[i] + extent : indices[i];
        if (index < 0 || index >= extent) return false;
        place[index * slice] = meet(place[index * slice], updates[i]);
      }
    }
    return true;
  }

  std::string place_;
  Copy copy_;
  Index index_count_;
  /// The axes that the indices select, and the elements after them.
  Integers extents_;
  Index slice_ = 1;
  /// Of a ScatterElements: where each update would go with the index 0, and the positions before the axis.
  std::optional<Walk> places_;
  Index blocks_ = 1;
};

template <class T>
using Replacing = ScatterKernel<T, replaced<T>>;

std::vector<Candidate> candidates(const Step& step, const Device& device) {
  const ScatterMode mode = mode_of(step);
  if (mode == ScatterMode::add) return sole_candidate<ScatterKernel<float, added>>(step, device);
  if (mode == ScatterMode::multiply) return sole_candidate<ScatterKernel<float, multiplied>>(step, device);
  if (mode == ScatterMode::max) return sole_candidate<ScatterKernel<float, larger>>(step, device);
  if (mode == ScatterMode::min) return sole_candidate<ScatterKernel<float, smaller>>(step, device);
  const std::size_t size = size_of(step.outputs[0].layout.dtype);
  if (size == 1) return sole_candidate<Replacing<std::uint8_t>>(step, device);
  if (size == 2) return sole_candidate<Replacing<std::uint16_t>>(step, device);
  return (size == 4 ? sole_candidate<Replacing<std::uint32_t>> : sole_candidate<Replacing<std::uint64_t>>)(step,
                                                                                                           device);
}

std::optional<Needs> needs(const Step& step) {
  const ScatterMode mode = mode_of(step);
  if (mode == ScatterMode::mean || (mode != ScatterMode::replace && !computes_floats(step))) return std::nullopt;
  const Need dense{.form = Form::dense, .dtype = step.outputs[0].layout.dtype};
  return Needs{.inputs = {{}, {.form = Form::dense, .dtype = DType::i64}, dense}, .outputs = {dense}};
}

}  // namespace

const Family scatter_elements_family{ScatterElements::name, needs, candidates};
const Family scatter_nd_family{ScatterND::name, needs, candidates};

}  // namespace ferrule::cpu
