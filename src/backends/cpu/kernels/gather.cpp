// Gather, GatherND and GatherElements.
#include <atomic>
#include <cstring>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/indices.hpp"
#include "base/fail.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"

namespace ferrule::cpu {
namespace {

/// The data as [outer, extents..., slice], and the result as [outer, count, slice].
struct Addressing {
  Index outer = 1;
  Integers extents;
  Index slice = 1;
  Index count = 0;
  /// Whether each of the `outer` blocks has indices of its own, and whether each element of a slice has.
  bool by_block = false;
  bool by_element = false;
};

Addressing addressing_of(const Step& step) {
  const Shape& data = step.inputs[0].shape();
  Addressing found{.by_block = !step.op.is<Gather>(), .by_element = step.op.is<GatherElements>()};
  int first = 0;
  int depth = 1;
  if (const auto* tuples = step.op.as<GatherND>()) {
    first = static_cast<int>(tuples->batch_axes);
    depth = static_cast<int>(step.inputs[1].shape()[-1]);
  } else {
    first =
        normalise_axis(found.by_element ? step.op.as<GatherElements>()->axis : step.op.as<Gather>()->axis, data.rank());
  }
  found.outer = extent_product(data, 0, first);
  found.extents.assign(data.begin() + first, data.begin() + first + depth);
  found.slice = extent_product(data, first + depth, data.rank());
  found.count = step.outputs[0].shape().count() / (found.outer * found.slice);
  return found;
}

/// A copy of constant size is a single move.
void copy_bytes(char* to, const char* from, Index bytes) {
  bytes == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, bytes);
}

class GatherKernel final : public CpuKernel {
 public:
  GatherKernel(const Step& step, const Device& /*device*/)
      : place_(Node{.op = step.op, .origin = step.origin}.place()),
        at_(addressing_of(step)),
        index_count_(step.inputs[1].shape().count()),
        element_bytes_(static_cast<Index>(size_of(step.inputs[0].layout.dtype))),
        slice_bytes_(at_.slice * element_bytes_),
        block_bytes_(step.inputs[0].shape().count() / at_.outer * element_bytes_) {}

  void run(const Call& call) const override {
    const std::span indices(static_cast<const Index*>(call.reads[1]), index_count_);
    const auto check = [&] { at_place([&] { return place_; }, [&] { check_indices(indices, at_.extents); }); };
    // Single elements are checked more cheaply as they are used.
    if (!takes_words()) check();
    std::atomic<bool> is_valid = true;
    const auto* data = static_cast<const char*>(call.reads[0]);
    call.pool->split(at_.outer * at_.count, slice_bytes_ / 4 + 4, [&](Index row, Index last, int /*thread*/) {
      const char* block = data + row / at_.count * block_bytes_;
      char* to = static_cast<char*>(call.writes[0]) + row * slice_bytes_;
      for (Index i = row % at_.count; row < last; i = 0, block += block_bytes_) {
        const Index count = std::min(last - row, at_.count - i);
        const Index first = at_.by_block ? row : i;
        if (!takes_words()) {
          for (Index j = 0; j < count; ++j) fill_slice(block, indices.data(), first + j, to + j * slice_bytes_);
        } else if (!fill_words(block, indices.subspan(first, count), to)) {
          is_valid = false;
        }
        row += count;
        to += count * slice_bytes_;
      }
    });
    if (!is_valid) check();
  }

 private:
  Index offset_of(const Index* tuple) const {
    Index slice = 0;
    for (const Index extent : at_.extents) {
      const Index index = *tuple++;
      slice = slice * extent + (index < 0 ? index + extent : index);
    }
    return slice * slice_bytes_;
  }

  bool takes_words() const { return slice_bytes_ == 4 && at_.extents.size() == 1 && at_.slice == 1; }

  bool fill_words(const char* block, std::span<const Index> indices, char* to) const {
    const Index extent = at_.extents[0];
    for (const Index index : indices) {
      const auto place = static_cast<std::uint64_t>(index + (index >> 63 & extent));
      if (place >= static_cast<std::uint64_t>(extent)) return false;
      std::memcpy(to, block + 4 * place, 4);
      to += 4;
    }
    return true;
  }

  void fill_slice(const char* block, const Index* indices, Index row, char* to) const {
    if (!at_.by_element)
      return copy_bytes(to, block + offset_of(indices + row * std::ssize(at_.extents)), slice_bytes_);
    for (Index i = 0; i < at_.slice; ++i) {
      copy_bytes(to + i * element_bytes_, block + offset_of(indices + row * at_.slice + i) + i * element_bytes_,
                 element_bytes_);
    }
  }

  std::string place_;
  Addressing at_;
  Index index_count_;
  Index element_bytes_;
  Index slice_bytes_;
  Index block_bytes_;
};

std::optional<Needs> needs(const Step& step) {
  if (const auto* elements = step.op.as<GatherElements>()) {
    Shape whole = step.inputs[0].shape();
    const int axis = normalise_axis(elements->axis, whole.rank());
    whole[axis] = step.inputs[1].shape()[axis];
    if (whole != step.inputs[1].shape()) return std::nullopt;
  }
  const Need dense{.form = Form::dense, .dtype = step.inputs[0].layout.dtype};
  return Needs{.inputs = {dense, {.form = Form::dense, .dtype = DType::i64}}, .outputs = {dense}};
}

}  // namespace

void check_indices(std::span<const Index> indices, std::span<const Index> extents) {
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Index extent = extents[axis];
    for (std::size_t i = axis; i < indices.size(); i += extents.size()) {
      if (indices[i] >= -extent && indices[i] < extent) continue;
      fail(ErrorCode::bad_index, join("index ", indices[i], " is out of range for an axis of ", extent),
           join("indices must be from ", -extent, " to ", extent - 1));
    }
  }
}

const Family gather_family{Gather::name, needs, sole_candidate<GatherKernel>};
const Family gather_elements_family{GatherElements::name, needs, sole_candidate<GatherKernel>};
const Family gather_nd_family{GatherND::name, needs, sole_candidate<GatherKernel>};

}  // namespace ferrule::cpu
