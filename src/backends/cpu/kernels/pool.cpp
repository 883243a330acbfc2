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

/// Neighbouring outputs whose windows are cut alike.
struct Run {
  Index first = 0;
  Index count = 0;
  Reach reach;
};

std::vector<Run> runs_of(const WindowAxis& axis, Pool::Mode mode) {
  std::vector<Run> runs;
  for (Index output = 0; output < axis.output; ++output) {
    const Reach reach = reach_of(axis, output, mode);
    if (runs.empty() || runs.back().reach != reach) runs.push_back({output, 0, reach});
    ++runs.back().count;
  }
  return runs;
}

Fold fold_of(Pool::Mode mode) { return mode == Pool::Mode::max ? Fold::max : Fold::sum; }
float identity_of(Pool::Mode mode) { return mode == Pool::Mode::max ? -std::numeric_limits<float>::infinity() : 0; }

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
        pitch_(pitch_of(step.outputs[0].layout, Form::pixels)),
        runs_(runs_of(axes_.back(), mode_)) {
    for (const WindowAxis& axis : axes_) most_cells_ *= std::min(axis.kernel, axis.input);
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    const Index width = axes_.back().output;
    call.pool->split(pixels_ / width, width * channels_ * divide_up(most_cells_, 4),
                     [&](Index first, Index last, int thread) {
                       auto* offsets = reinterpret_cast<Index*>(call.own_scratch(thread));
                       for (Index line = first; line < last; ++line) pool_line(call, line, offsets);
                     });
  }

 private:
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
        const float nothing = identity_of(mode_);
        simd_->copy({&nothing, 0, 0}, {to, pitch_}, run.count, channels_);
        continue;
      }
      const Combine job{.fold = fold_of(mode_),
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

/// Pools each channel's plane where it lies, an axis at a time. The last axis has all its lines side by side, with
/// padding between them, as one long line.
class PlanarPoolKernel final : public CpuKernel {
 public:
  static bool suits(const Step& step) {
    const Layout& input = step.inputs[0].layout;
    const Index plane = extent_product(input.shape, 2, input.shape.rank());
    if (!computes_floats(step) || !has_form(input, Form::dense) || input.shape[-1] < 32 || plane < 512 ||
        plane > 1 << 16)
      return false;
    const std::vector<WindowAxis> axes = step.op.as<Pool>()->axes(input.shape);
    return axes.back().stride <= 2 && std::ranges::all_of(axes, [](const WindowAxis& axis) {
             return axis.dilation == 1 && axis.kernel <= most_taps && axis.output <= axis.input &&
                    axis.pad_begin >= 0 && axis.pad_begin < axis.kernel &&
                    (axis.output - 1) * axis.stride - axis.pad_begin < axis.input;
           });
  }

  PlanarPoolKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        mode_(step.op.as<Pool>()->mode),
        axes_(step.op.as<Pool>()->axes(step.inputs[0].shape())),
        planes_(extent_product(step.inputs[0].shape(), 0, 2)),
        plane_(step.inputs[0].shape().count() / planes_),
        lines_(step.outputs[0].shape().count() / planes_ / axes_.back().output),
        pitch_(axes_.back().input + 2 * axes_.back().kernel) {
    if (axes_.size() == 1) axes_.insert(axes_.begin(), {.input = 1, .output = 1, .kernel = 1});
    for (const WindowAxis& axis : axes_) runs_.push_back(runs_of(axis, mode_));
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    call.pool->split(planes_, plane_, [&](Index first, Index last, int thread) {
      float* const padded = call.own_scratch(thread);
      std::fill_n(padded, lines_ * pitch_, identity_of(mode_));
      for (Index plane = first; plane < last; ++plane) {
        float* const spare = padded + lines_ * pitch_;
        pool_outer_axes(call.input(0) + plane * plane_, padded + axes_.back().pad_begin, spare);
        pool_lines(padded, call.output() + plane * lines_ * axes_.back().output, spare);
      }
    });
  }

 private:
  static constexpr Index most_taps = 8;

  Index thread_floats() const { return thread_share(lines_ * pitch_ + std::max(lines_ * pitch_, 2 * plane_)); }

  void fold(Combine job, Index taps, Index apart) const {
    std::array<Index, most_taps> offsets{};
    for (Index tap = 0; tap < taps; ++tap) offsets[tap] = tap * apart;
    job.fold = fold_of(mode_);
    job.offsets = std::span(offsets).first(taps);
    simd_->combine(job);
  }

  void pool_outer_axes(const float* from, float* padded, float* spare) const {
    Index outer = 1;
    Index inner = plane_;
    for (std::size_t index = 0; index + 1 < axes_.size(); ++index) {
      const WindowAxis& axis = axes_[index];
      inner /= axis.input;
      const bool is_last = index + 2 == axes_.size();
      float* const to = is_last ? padded : spare + index % 2 * plane_;
      const Index to_next = is_last ? pitch_ : inner;
      for (Index part = 0; part < outer; ++part) {
        for (const auto& [first, count, reach] : runs_[index]) {
          fold({.from = from + (part * axis.input + first * axis.stride - axis.pad_begin + reach.first) * inner,
                .divisor = static_cast<float>(reach.counted),
                .to = to + (part * axis.output + first) * to_next,
                .width = inner,
                .count = count,
                .from_next = axis.stride * inner,
                .to_next = to_next},
               reach.last - reach.first, inner);
        }
      }
      from = to;
      outer *= axis.output;
    }
  }

  void pool_lines(const float* padded, float* to, float* spare) const {
    const WindowAxis& axis = axes_.back();
    const auto taps = static_cast<float>(axis.kernel);
    fold({.from = padded, .divisor = taps, .to = spare, .width = lines_ * pitch_ - axis.kernel + 1}, axis.kernel, 1);
    simd_->copy({spare, pitch_, axis.stride}, {to, axis.output}, lines_, axis.output);
    for (const auto& [first, count, reach] : runs_.back()) {
      if (mode_ == Pool::Mode::max || reach.counted == axis.kernel) continue;
      const float factor = taps / static_cast<float>(reach.counted);
      for (Index x = first; x < first + count; ++x) {
        for (Index line = 0; line < lines_; ++line) to[line * axis.output + x] *= factor;
      }
    }
  }

  const Routines* simd_;
  int threads_;
  Pool::Mode mode_;
  std::vector<WindowAxis> axes_;
  Index planes_;
  /// The elements of one in the input, and its lines in the output.
  Index plane_;
  Index lines_;
  Index pitch_;
  std::vector<std::vector<Run>> runs_;
};

std::optional<Needs> needs(const Step& step) {
  if (PlanarPoolKernel::suits(step))
    return Needs{.inputs = {floats_in(Form::dense)}, .outputs = {floats_in(Form::dense)}};
  const DType dtype = step.inputs[0].layout.dtype;
  const bool compares_codes = is_integer_code(dtype) && step.op.as<Pool>()->mode == Pool::Mode::max;
  if (!computes_floats(step) && !compares_codes) return std::nullopt;
  const Need pixels{.form = Form::pixels, .dtype = dtype};
  return Needs{.inputs = {pixels}, .outputs = {pixels}};
}

std::vector<Candidate> candidates(const Step& step, const Device& device) {
  return (PlanarPoolKernel::suits(step) ? sole_candidate<PlanarPoolKernel> : sole_candidate<PoolKernel>)(step, device);
}

}  // namespace

const Family pool_family{Pool::name, needs, candidates};

}  // namespace ferrule::cpu
