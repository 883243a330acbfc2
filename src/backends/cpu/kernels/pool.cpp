#include "ops/pool.hpp"

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/narrow/chain.hpp"
#include "backends/cpu/kernels/walk.hpp"

namespace ferrule::cpu {
namespace {

/// The taps of one window along one axis that lie inside the input, and how many an average counts.
struct Reach {
  Index first = 0;
  Index last = 0;
  Index counted = 0;

  friend bool operator==(const Reach&, const Reach&) = default;
};

Reach reach_of(const WindowAxis& axis, Index output, Pool::Mode mode) {
  const Index start = output * axis.stride - axis.pad_begin;
  const Index first = taps_before(axis, start, 0);
  const Index last = taps_before(axis, start, axis.input);
  const Index padded = taps_before(axis, start, axis.input + axis.pad_end);
  return {first, last, mode == Pool::Mode::average_padded ? padded : last - first};
}

class PoolKernel final : public CpuKernel {
 public:
  PoolKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        mode_(step.op.as<Pool>()->mode),
        input_(step.inputs[0].layout),
        axes_(step.op.as<Pool>()->axes(input_.shape)),
        channels_(input_.shape[1]),
        pixels_(step.outputs[0].shape().count() / channels_),
        pitch_(pitch_of(step.outputs[0].layout, Form::pixels)) {
    for (const WindowAxis& axis : axes_) most_cells_ *= std::min(axis.kernel, axis.input);
    for (Index x = 0; x < axes_.back().output; ++x) {
      const Reach reach = reach_of(axes_.back(), x, mode_);
      if (runs_.empty() || runs_.back().reach != reach) runs_.push_back({x, 0, reach});
      ++runs_.back().count;
    }
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    const Index width = axes_.back().output;
    call.pool->split(pixels_ / width, width * channels_ * divide_up(most_cells_, 4),
                     [&](Index first, Index last, int thread) {
                       auto* offsets = reinterpret_cast<Index*>(call.scratch + thread * thread_floats());
                       for (Index line = first; line < last; ++line) pool_line(call, line, offsets);
                     });
  }

 private:
  /// Neighbouring outputs whose windows are cut alike.
  struct Run {
    Index first = 0;
    Index count = 0;
    Reach reach;
  };

  Index thread_floats() const { return thread_share(4 * most_cells_); }

  /// Repeats the `count` offsets in `from` for each tap. `to` may be `from`.
  Index spread(const Index* from, Index count, int axis, Index output, const Reach& reach, Index* to) const {
    const WindowAxis& window = axes_[axis];
    for (Index tap = reach.last - 1; tap >= reach.first; --tap) {
      const Index shift =
          (output * window.stride - window.pad_begin + tap * window.dilation) * input_.strides[axis + 2];
      for (Index i = 0; i < count; ++i) to[(tap - reach.first) * count + i] = from[i] + shift;
    }
    return count * (reach.last - reach.first);
  }

  void pool_line(const Call& call, Index line, Index* outer) const {
    const int last_axis = static_cast<int>(axes_.size()) - 1;
    Index image = line;
    Index outer_cells = 1;
    double counted = 1;
    outer[0] = 0;
    for (int axis = last_axis - 1; axis >= 0; --axis) {
      const Reach reach = reach_of(axes_[axis], image % axes_[axis].output, mode_);
      outer_cells = spread(outer, outer_cells, axis, image % axes_[axis].output, reach, outer);
      counted *= static_cast<double>(reach.counted);
      image /= axes_[axis].output;
    }
    Index* offsets = outer + most_cells_;
    for (const Run& run : runs_) {
      const Index cells = spread(outer, outer_cells, last_axis, run.first, run.reach, offsets);
      const auto size = static_cast<Index>(size_of(input_.dtype));
      auto* to = reinterpret_cast<float*>(static_cast<char*>(call.writes[0]) +
                                          (line * axes_.back().output + run.first) * pitch_ * size);
      if (cells == 0 && input_.dtype == DType::f32) {
        const float nothing = mode_ == Pool::Mode::max ? -std::numeric_limits<float>::infinity() : 0;
        simd_->copy({&nothing, 0, 0}, {to, pitch_}, run.count, channels_);
        continue;
      }
      const Combine job{.fold = mode_ == Pool::Mode::max ? Fold::max : Fold::sum,
                        .from = reinterpret_cast<const float*>(static_cast<const char*>(call.reads[0]) +
                                                               image * input_.strides[0] * size),
                        .offsets = std::span(offsets, cells),
                        .divisor = static_cast<float>(counted * static_cast<double>(run.reach.counted)),
                        .to = to,
                        .width = channels_,
                        .count = run.count,
                        .from_next = axes_.back().stride * input_.strides[-1],
                        .to_next = pitch_};
      input_.dtype == DType::f32 ? simd_->combine(job)
                                 : simd_->narrow->largest_codes(job, unsigning_bits(input_.dtype));
    }
  }

  const Routines* simd_;
  int threads_;
  Pool::Mode mode_;
  Layout input_;
  std::vector<WindowAxis> axes_;
  Index channels_;
  // Of the output.
  Index pixels_;
  Index pitch_;
  Index most_cells_ = 1;
  std::vector<Run> runs_;
};

std::optional<Needs> needs(const Step& step) {
  const DType dtype = step.inputs[0].layout.dtype;
  const bool compares_codes = is_integer_code(dtype) && step.op.as<Pool>()->mode == Pool::Mode::max;
  if (!computes_floats(step) && !compares_codes) return std::nullopt;
  const Need pixels{.form = Form::pixels, .dtype = dtype};
  return Needs{.inputs = {pixels}, .outputs = {pixels}};
}

}  // namespace

const Family pool_family{Pool::name, needs, sole_candidate<PoolKernel>};

}  // namespace ferrule::cpu
