#include <cstring>

#include "backends/cpu/kernels/family.hpp"
#include "base/fail.hpp"
#include "ops/movement.hpp"

namespace ferrule::cpu {
namespace {

class GatherKernel final : public CpuKernel {
 public:
  GatherKernel(const Step& step, const Device& /*device*/)
      : place_(Node{.op = step.op, .origin = step.origin}.place()), count_(step.inputs[1].shape().count()) {
    const Layout& data = step.inputs[0].layout;
    const int axis = normalise_axis(step.op.as<Gather>()->axis, data.shape.rank());
    outer_ = extent_product(data.shape, 0, axis);
    extent_ = data.shape[axis];
    slice_bytes_ = extent_product(data.shape, axis + 1, data.shape.rank()) * static_cast<Index>(size_of(data.dtype));
  }

  void run(const Call& call) const override {
    const std::span indices(static_cast<const Index*>(call.reads[1]), count_);
    at_place([&] { return place_; }, [&] { check(indices); });
    const auto* data = static_cast<const char*>(call.reads[0]);
    call.pool->split(outer_ * count_, slice_bytes_ / 4 + 4, [&](Index first, Index last, int /*thread*/) {
      const char* block = data + first / count_ * extent_ * slice_bytes_;
      char* to = static_cast<char*>(call.writes[0]) + first * slice_bytes_;
      for (Index i = first % count_; first < last; ++first, to += slice_bytes_) {
        const char* from = block + (indices[i] < 0 ? indices[i] + extent_ : indices[i]) * slice_bytes_;
        // A copy of constant size is a single move.
        slice_bytes_ == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, slice_bytes_);
        if (++i < count_) continue;
        i = 0;
        block += extent_ * slice_bytes_;
      }
    });
  }

 private:
  void check(std::span<const Index> indices) const {
    for (const Index index : indices) {
      if (index >= -extent_ && index < extent_) continue;
      fail(ErrorCode::bad_index, join("index ", index, " is out of range for an axis of ", extent_),
           join("indices must be from ", -extent_, " to ", extent_ - 1));
    }
  }

  std::string place_;
  Index count_;
  Index outer_ = 1;
  Index extent_ = 0;
  Index slice_bytes_ = 0;
};

std::optional<Needs> needs(const Step& step) {
  const Need dense{.form = Form::dense, .dtype = step.inputs[0].layout.dtype};
  return Needs{.inputs = {dense, {.form = Form::dense, .dtype = DType::i64}}, .outputs = {dense}};
}

}  // namespace

const Family gather_family{Gather::name, needs, sole_candidate<GatherKernel>};

}  // namespace ferrule::cpu
