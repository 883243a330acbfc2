#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/walk.hpp"
#include "ops/convolution.hpp"

namespace ferrule::cpu {
namespace {

/// Each tap adds a matrix to the last two axes of a plane, which stays in cache meanwhile.
class Col2ImKernel final : public CpuKernel {
 public:
  Col2ImKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        axes_(step.op.as<Col2Im>()->axes(read_integers(step.inputs[1].constant.tensor()),
                                         read_integers(step.inputs[2].constant.tensor()))),
        planes_(extent_product(step.outputs[0].shape(), 0, 2)),
        pixels_(step.outputs[0].shape().count() / planes_),
        terms_(step.inputs[0].shape().count() / planes_),
        windows_(step.inputs[0].shape()[2]) {
    if (axes_.size() == 1) axes_.insert(axes_.begin(), WindowAxis{});
  }

  void run(const Call& call) const override {
    call.pool->split(planes_, terms_ + pixels_, [&](Index plane, Index last, int /*thread*/) {
      for (; plane < last; ++plane) {
        std::fill_n(call.output() + plane * pixels_, pixels_, 0.0F);
        add(call.input(0) + plane * terms_, call.output() + plane * pixels_, 0, {});
      }
    });
  }

 private:
  /// Each counts through the axes that have been passed.
  struct Place {
    Index tap = 0;
    Index window = 0;
    Index pixel = 0;
  };

  /// The windows whose tap lies inside the image, and where the first one's does.
  struct Run {
    Index count = 0;
    Place place;
  };

  static Run run_of(const WindowAxis& axis, Index tap, const Place& outer) {
    const Index start = tap * axis.dilation - axis.pad_begin;
    const auto before = [&](Index limit) {
      return std::min(axis.input, divide_up(std::max<Index>(limit - start, 0), axis.stride));
    };
    const Index first = before(0);
    return {before(axis.output) - first, Place{outer.tap * axis.kernel + tap, outer.window * axis.input + first,
                                               outer.pixel * axis.output + start + first * axis.stride}};
  }

  void add(const float* terms, float* plane, std::size_t index, const Place& outer) const {
    const WindowAxis& axis = axes_[index];
    for (Index tap = 0; tap < axis.kernel; ++tap) {
      Run run = run_of(axis, tap, outer);
      if (index + 2 == axes_.size()) {
        add_rows(terms, plane, run, axis.stride);
        continue;
      }
      for (; run.count > 0; --run.count, ++run.place.window, run.place.pixel += axis.stride)
        add(terms, plane, index + 1, run.place);
    }
  }

  void add_rows(const float* terms, float* plane, const Run& rows, Index stride) const {
    const WindowAxis& axis = axes_.back();
    for (Index tap = 0; tap < axis.kernel && rows.count > 0; ++tap) {
      const auto [count, place] = run_of(axis, tap, rows.place);
      if (count <= 0) continue;
      simd_->accumulate({terms + place.tap * windows_ + place.window, axis.input},
                        {plane + place.pixel, stride * axis.output, axis.stride}, rows.count, count);
    }
  }

  const Routines* simd_;
  std::vector<WindowAxis> axes_;
  Index planes_;
  /// Of each plane.
  Index pixels_;
  Index terms_;
  Index windows_;
};

std::optional<Needs> needs(const Step& step) {
  if (!computes_floats(step) || !step.inputs[1].constant || !step.inputs[2].constant) return std::nullopt;
  return Needs{.inputs = {floats_in(Form::dense), {Form::packed}, {Form::packed}}, .outputs = {floats_in(Form::dense)}};
}

}  // namespace

const Family col2im_family{Col2Im::name, needs, sole_candidate<Col2ImKernel>};

}  // namespace ferrule::cpu
