// CountNonZero, and NonZero with a stated count.
#include <array>

#include "backends/cpu/kernels/family.hpp"
#include "ops/select.hpp"

namespace ferrule::cpu {
namespace {

class CountKernel final : public CpuKernel {
 public:
  CountKernel(const Step& step, const Device& device) : simd_(device.simd), size_(step.inputs[0].shape().count()) {}

  void run(const Call& call) const override {
    *static_cast<Index*>(call.writes[0]) = simd_->count_set(static_cast<const std::uint8_t*>(call.reads[0]), size_);
  }

 private:
  const Routines* simd_;
  Index size_;
};

class NonZeroKernel final : public CpuKernel {
 public:
  NonZeroKernel(const Step& step, const Device& device)
      : simd_(device.simd), shape_(step.inputs[0].shape()), wanted_(step.outputs[0].shape()[1]) {}

  /// The first row takes the flat positions, and the other axes are then divided out of it.
  void run(const Call& call) const override {
    const auto* mask = static_cast<const std::uint8_t*>(call.reads[0]);
    auto* flat = static_cast<Index*>(call.writes[0]);
    constexpr Index block = 1024;
    std::array<std::int32_t, block> positions;
    Index count = 0;
    for (Index first = 0, size = shape_.count(); first < size && count < wanted_; first += block) {
      const Index found = simd_->find_set(mask + first, std::min(block, size - first), positions.data());
      for (Index i = 0; i < found && count < wanted_; ++i) flat[count++] = first + positions[i];
    }
    std::fill(flat + count, flat + wanted_, 0);
    for (int axis = shape_.rank() - 1; axis > 0; --axis) {
      const Index extent = shape_[axis];
      for (Index i = 0; i < wanted_; ++i) {
        flat[axis * wanted_ + i] = flat[i] % extent;
        flat[i] /= extent;
      }
    }
  }

 private:
  const Routines* simd_;
  Shape shape_;
  Index wanted_;
};

std::optional<Needs> needs(const Step& step) {
  if (step.inputs[0].layout.dtype != DType::boolean) return std::nullopt;
  Needs stated{.inputs = {{.form = Form::dense}}, .outputs = {{.form = Form::dense}}};
  if (step.op.is<NonZero>()) stated.inputs.push_back({.form = Form::packed});
  return stated;
}

}  // namespace

const Family count_family{CountNonZero::name, needs, sole_candidate<CountKernel>};
const Family non_zero_family{NonZero::name, needs, sole_candidate<NonZeroKernel>};

}  // namespace ferrule::cpu
