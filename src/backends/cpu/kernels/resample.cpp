// Resize, and the Pads that repeat elements. Along each axis, an output is a weighted sum of a few inputs.
#include <numeric>

#include "backends/cpu/kernels/copy.hpp"
#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/narrow/chain.hpp"
#include "ops/movement.hpp"
#include "ops/resize.hpp"

namespace ferrule::cpu {
namespace {

using Taps = Resize::Taps;

bool are_constant_after_first(const Step& step) {
  return std::all_of(step.inputs.begin() + 1, step.inputs.end(),
                     [](const Operand& operand) { return !operand.present || operand.constant; });
}

Tensor constant_input(const Step& step, std::size_t index) {
  return step.has_input(index) ? step.inputs[index].constant.tensor() : Tensor();
}

/// For every axis; one that does not change has no sources.
std::vector<Taps> taps_of(const Step& step) {
  const Shape& shape = step.inputs[0].shape();
  if (const auto* resize = step.op.as<Resize>()) {
    return resize->taps(shape, constant_input(step, 1), constant_input(step, 2));
  }
  const Integers pads = read_integers(constant_input(step, 1));
  std::vector<Taps> all(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (pads[axis] == 0 && pads[shape.rank() + axis] == 0) continue;
    const Integers sources = step.op.as<Pad>()->sources(shape[axis], pads[axis], pads[shape.rank() + axis]);
    all[axis] = {1, {sources.begin(), sources.end()}, std::vector<float>(sources.size(), 1)};
  }
  return all;
}

/// An image stays channels-last if it is so and its channels do not change. But a few channels that are much enlarged
/// are scores, which end a network, and are cheaper to transpose while they are small.
Form form_for(const Step& step, const std::vector<Taps>& taps) {
  const Layout& input = step.inputs[0].layout;
  const bool is_image = input.shape.rank() > 2 && input.shape[1] > 1 && taps[1].sources.empty();
  const bool are_scores =
      is_image && input.shape[1] % 8 != 0 && step.outputs[0].shape().count() >= 16 * input.shape.count();
  return is_image && !are_scores && has_form(input, Form::pixels) ? Form::pixels : Form::rows;
}

/// A line of the output is [length, channels]. The input lines that it draws on are blended first, and the result
/// is then resampled along its length.
class ResampleKernel final : public CpuKernel {
 public:
  ResampleKernel(const Step& step, const Device& device)
      : simd_(device.simd), threads_(device.threads), has_codes_(!computes_floats(step)) {
    std::vector<Taps> taps = taps_of(step);
    const Layout& input = step.inputs[0].layout;
    const Layout& output = step.outputs[0].layout;
    const int rank = input.shape.rank();
    const bool has_pixels = form_for(step, taps) == Form::pixels && has_form(output, Form::pixels);
    const int channel_axis = has_pixels ? 1 : rank > 1 && taps.back().sources.empty() ? rank - 1 : -1;
    if (channel_axis >= 0) channels_ = input.shape[channel_axis];
    for (int axis = 0; axis < rank; ++axis) {
      if (axis == channel_axis) continue;
      outer_.push_back(
          {std::move(taps[axis]), input.shape[axis], output.shape[axis], input.strides[axis], output.strides[axis]});
    }
    line_ = std::move(outer_.back());
    outer_.pop_back();
    if (outer_.empty()) outer_.emplace_back();
    if (line_.taps.sources.empty()) {
      line_.taps = {1, std::vector<std::int32_t>(line_.inputs), std::vector<float>(line_.inputs, 1)};
      std::iota(line_.taps.sources.begin(), line_.taps.sources.end(), 0);
    }
    for (const Axis& axis : outer_) {
      lines_ *= axis.outputs;
      blended_ = checked_product(blended_, axis.taps.width);
    }
    const Index pitch = blended_ > 1 ? channels_ : line_.input_stride;
    for (const Index source : line_.taps.sources) line_offsets_.push_back(source * pitch);
    if (channels_ != 1 || pitch != 1 || line_.output_stride != 1 || has_codes_) return;
    simd_ = device.for_width(std::min(line_.inputs, line_.outputs)).simd;
    list_windows();
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    call.pool->split(lines_, line_.outputs * channels_, [&](Index first, Index last, int thread) {
      resample_lines(call, first, last, call.own_scratch(thread));
    });
  }

 private:
  struct Axis {
    Taps taps;
    Index inputs = 1;
    Index outputs = 1;
    Index input_stride = 0;
    Index output_stride = 0;
  };

  /// The offsets and weights of the lines to blend, and the blend.
  Index thread_floats() const { return thread_share(3 * blended_ + line_.inputs * channels_); }

  /// Leaves `starts_` empty unless each vector of outputs draws on one vector of inputs.
  void list_windows() {
    const Index lanes = simd_->lanes;
    const Index width = line_.taps.width;
    if (line_.inputs < lanes || line_.outputs < lanes) return;
    for (Index next = 0; next < line_.outputs; next += lanes) {
      const Index first = std::min(next, line_.outputs - lanes) * width;
      const auto [low, high] = std::ranges::minmax(std::span(line_.taps.sources).subspan(first, lanes * width));
      if (high - low >= lanes) return starts_.clear();
      starts_.push_back(std::min(low, static_cast<std::int32_t>(line_.inputs - lanes)));
      for (Index i = 0; i < lanes * width; ++i) {
        const Index tap = first + i % lanes * width + i / lanes;
        places_.push_back(line_.taps.sources[tap] - starts_.back());
        weights_.push_back(line_.taps.weights[tap]);
      }
    }
  }

  /// Repeats the first `count` offsets and weights for each tap of output `at`.
  static Index spread(const Axis& axis, Index at, Index count, Index* offsets, float* weights) {
    const Taps& taps = axis.taps;
    for (Index tap = taps.width - 1; tap >= 0; --tap) {
      const Index source = taps.sources.empty() ? at : taps.sources[at * taps.width + tap];
      const float weight = taps.sources.empty() ? 1 : taps.weights[at * taps.width + tap];
      for (Index i = 0; i < count; ++i) {
        offsets[tap * count + i] = offsets[i] + source * axis.input_stride;
        weights[tap * count + i] = weights[i] * weight;
      }
    }
    return count * taps.width;
  }

  void resample_lines(const Call& call, Index line, Index last, float* own) const {
    auto* offsets = reinterpret_cast<Index*>(own);
    float* weights = own + 2 * blended_;
    const Axis& inner = outer_.back();
    // Unless the other axes blend too, they give one offset for a whole run of lines.
    const bool has_runs = blended_ == inner.taps.width;
    while (line < last) {
      Index target = 0;
      Index count = 1;
      offsets[0] = 0;
      weights[0] = 1;
      Index rest = line / inner.outputs;
      for (auto axis = outer_.rbegin() + 1; axis != outer_.rend(); rest /= axis->outputs, ++axis) {
        target += rest % axis->outputs * axis->output_stride;
        count = spread(*axis, rest % axis->outputs, count, offsets, weights);
      }
      const Index offset = offsets[0];
      const float weight = weights[0];
      const Index first = line % inner.outputs;
      const Index run = has_runs ? std::min(last - line, inner.outputs - first) : 1;
      line += run;
      if (blended_ == 1 && !has_codes_) {
        pick_lines(call.input(0) + offset, call.output() + target, first, first + run);
        continue;
      }
      for (Index at = first; at < first + run; ++at) {
        offsets[0] = offset;
        weights[0] = weight;
        resample(call, spread(inner, at, count, offsets, weights), offsets, weights, target + at * inner.output_stride);
      }
    }
  }

  void pick_lines(const float* from, float* to, Index first, Index last) const {
    const Axis& inner = outer_.back();
    for (Index at = first; at < last; ++at) {
      const Index source = inner.taps.sources.empty() ? at : inner.taps.sources[at];
      along_line(from + source * inner.input_stride, to + at * inner.output_stride);
    }
  }

  void resample(const Call& call, Index count, const Index* offsets, float* weights, Index target) const {
    if (has_codes_)
      return pick_codes(static_cast<const Byte*>(call.reads[0]) + offsets[0],
                        static_cast<Byte*>(call.writes[0]) + target);
    float* to = call.output() + target;
    const Index runs = line_.input_stride == channels_ ? 1 : line_.inputs;
    simd_->combine({.from = call.input(0),
                    .offsets = std::span(offsets, count),
                    .weights = weights,
                    .to = weights + blended_,
                    .width = line_.inputs / runs * channels_,
                    .count = runs,
                    .from_next = line_.input_stride,
                    .to_next = channels_});
    along_line(weights + blended_, to);
  }

  void pick_codes(const Byte* from, Byte* to) const {
    for (const Index offset : line_offsets_) {
      channels_ == 1 ? void(*to = from[offset]) : void(std::copy_n(from + offset, channels_, to));
      to += line_.output_stride;
    }
  }

  /// A line of a single channel, with so many taps for each output.
  template <int Width>
  void along_plain_line(const float* from, float* to) const {
    const Index* offsets = line_offsets_.data();
    const float* weights = line_.taps.weights.data();
    for (const float* end = to + line_.outputs; to != end; ++to, offsets += Width, weights += Width) {
      float sum = weights[0] * from[offsets[0]];
#pragma GCC unroll 4
      for (int tap = 1; tap < Width; ++tap) sum += weights[tap] * from[offsets[tap]];
      *to = sum;
    }
  }

  void along_line(const float* from, float* to) const {
    const Index width = line_.taps.width;
    if (!starts_.empty()) {
      return simd_->resample_line(from, to, {line_.outputs, width, starts_.data(), places_.data(), weights_.data()});
    }
    if (channels_ == 1 && line_.output_stride == 1) {
      if (width == 1) return along_plain_line<1>(from, to);
      if (width == 2) return along_plain_line<2>(from, to);
      if (width == 4) return along_plain_line<4>(from, to);
    }
    for (Index x = 0; x < line_.outputs; ++x, to += line_.output_stride) {
      const std::span offsets(&line_offsets_[x * width], width);
      const float* weights = &line_.taps.weights[x * width];
      if (channels_ > 3) {
        simd_->combine({.from = from, .offsets = offsets, .weights = weights, .to = to, .width = channels_});
        continue;
      }
      for (Index channel = 0; channel < channels_; ++channel) {
        float sum = weights[0] * from[offsets[0] + channel];
        for (Index tap = 1; tap < width; ++tap) sum += weights[tap] * from[offsets[tap] + channel];
        to[channel] = sum;
      }
    }
  }

  const Routines* simd_;
  int threads_;
  /// Each output is then one of the inputs.
  bool has_codes_;
  std::vector<Axis> outer_;
  Axis line_;
  Index channels_ = 1;
  Index lines_ = 1;
  Index blended_ = 1;
  Integers line_offsets_;
  // As `LineTaps` has them.
  std::vector<std::int32_t> starts_;
  std::vector<std::int32_t> places_;
  std::vector<float> weights_;
};

std::optional<Needs> resample_needs(const Step& step) {
  const Shape& input = step.inputs[0].shape();
  const DType dtype = step.inputs[0].layout.dtype;
  if ((!computes_floats(step) && !is_integer_code(dtype)) || !are_constant_after_first(step) || input.rank() == 0)
    return std::nullopt;
  if (std::ranges::max(input) > std::numeric_limits<std::int32_t>::max()) return std::nullopt;
  const std::vector<Taps> taps = taps_of(step);
  const auto reaches_outside = [](const Taps& axis) { return std::ranges::count(axis.sources, -1) > 0; };
  if (std::ranges::any_of(taps, reaches_outside)) return std::nullopt;
  const auto blends = [](const Taps& axis) { return axis.width > 1; };
  if (!computes_floats(step) && std::ranges::any_of(taps, blends)) return std::nullopt;
  const Need need{.form = form_for(step, taps), .dtype = dtype};
  return Needs{.inputs = {need, {Form::packed}, {Form::packed}}, .outputs = {need}};
}

class FillingPadKernel final : public CpuKernel {
 public:
  FillingPadKernel(const Step& step, const Device& device)
      : copy_(*device.simd, step.inputs[0].layout, step.outputs[0].layout, pads_before(step)) {}

  void run(const Call& call) const override {
    const std::uint64_t zero = 0;
    const void* fill = call.input(2);
    copy_.run(call.reads[0], fill != nullptr ? fill : &zero, call.writes[0], *call.pool);
  }

 private:
  static Shape pads_before(const Step& step) {
    const Integers pads = read_integers(constant_input(step, 1));
    return Shape(std::span(pads).first(pads.size() / 2));
  }

  PaddedCopy copy_;
};

bool fills(const Step& step) { return step.op.as<Pad>()->mode == Pad::Mode::constant; }

std::optional<Needs> pad_needs(const Step& step) {
  if (!fills(step)) return resample_needs(step);
  if (!step.inputs[1].constant) return std::nullopt;
  const Need any{.dtype = step.inputs[0].layout.dtype};
  return Needs{.inputs = {any, {Form::packed}, any}, .outputs = {any}};
}

std::vector<Candidate> pad_candidates(const Step& step, const Device& device) {
  return (fills(step) ? sole_candidate<FillingPadKernel> : sole_candidate<ResampleKernel>)(step, device);
}

}  // namespace

const Family resize_family{Resize::name, resample_needs, sole_candidate<ResampleKernel>};
const Family pad_family{Pad::name, pad_needs, pad_candidates};

}  // namespace ferrule::cpu
