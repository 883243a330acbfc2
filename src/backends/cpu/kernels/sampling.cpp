// GridSample and RoiAlign. The taps of a position are found once, and then serve all of its channels.
#include "ops/sampling.hpp"

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/walk.hpp"
#include "base/fail.hpp"

namespace ferrule::cpu {
namespace {

/// With fewer channels, any layout is as good as pixels.
constexpr Index least_vector_channels = 8;

/// Makes a result's channels from the same channels of some pixels of the input.
class Blender {
 public:
  Blender(const Step& step, const Routines& simd)
      : simd_(&simd),
        channels_(step.inputs[0].shape()[1]),
        from_step_(step.inputs[0].layout.strides[1]),
        to_step_(step.outputs[0].layout.strides[1]) {}

  void sum(const float* from, std::span<const Index> offsets, const float* weights, float* to) const {
    if (channels_ >= least_vector_channels && !offsets.empty()) {
      return simd_->combine({.from = from, .offsets = offsets, .weights = weights, .to = to, .width = channels_});
    }
    for (Index channel = 0; channel < channels_; ++channel, from += from_step_) {
      float total = 0;
      for (std::size_t i = 0; i < offsets.size(); ++i) total += weights[i] * from[offsets[i]];
      to[channel * to_step_] = total;
    }
  }

  /// Keeps the larger of each channel and a weighted pixel. The first is compared with minus infinity.
  void raise(const float* pixel, float weight, bool is_first, float* to) const {
    for (Index channel = 0; channel < channels_; ++channel) {
      float& result = to[channel * to_step_];
      result =
          std::max(is_first ? -std::numeric_limits<float>::infinity() : result, weight * pixel[channel * from_step_]);
    }
  }

 private:
  const Routines* simd_;
  Index channels_;
  Index from_step_;
  Index to_step_;
};

class GridSampleKernel final : public CpuKernel {
 public:
  static constexpr int most_axes = 3;

  GridSampleKernel(const Step& step, const Device& device)
      : op_(*step.op.as<GridSample>()),
        input_(step.inputs[0].layout),
        outputs_(step.outputs[0].layout, axes_except(1)),
        blender_(step, *device.simd) {}

  void run(const Call& call) const override {
    const Index each_image = outputs_.count() / input_.shape[0];
    const int axes = input_.shape.rank() - 2;
    const bool is_bilinear = axes == 2 && op_.mode == GridSample::Mode::linear;
    call.pool->split(outputs_.count(), 4 * input_.shape[1] + 32, [&](Index point, Index last, int /*thread*/) {
      while (point < last) {
        const float* image = call.input(0) + point / each_image * input_.strides[0];
        float* to = call.output() + outputs_.offset(point);
        const Index run = std::min({last - point, each_image - point % each_image, outputs_.run_from(point)});
        for (const Index end = point + run; point < end; ++point, to += outputs_.step()) {
          const float* position = call.input(1) + point * axes;
          if (!is_bilinear || !sample_bilinearly(image, position, to)) sample(image, position, axes, to);
        }
      }
    });
  }

 private:
  /// As `GridSample::taps` has it.
  float element_at(float position, Index extent) const {
    if (op_.in_elements) return position;
    const float unit = position + 1;
    return op_.align_corners ? unit / 2 * static_cast<float>(extent - 1) : (unit * static_cast<float>(extent) - 1) / 2;
  }

  /// The usual case, without the general one's loops. False if the position is at an edge or beyond.
  bool sample_bilinearly(const float* image, const float* position, float* to) const {
    const float x = element_at(position[0], input_.shape[3]);
    const float y = element_at(position[1], input_.shape[2]);
    if (!(x >= 0 && y >= 0 && x < static_cast<float>(input_.shape[3] - 1) &&
          y < static_cast<float>(input_.shape[2] - 1))) {
      return false;
    }
    const auto column = static_cast<Index>(x);
    const auto row = static_cast<Index>(y);
    const float right = x - static_cast<float>(column);
    const float lower = y - static_cast<float>(row);
    const Index offsets[] = {0, input_.strides[3], input_.strides[2], input_.strides[2] + input_.strides[3]};
    const float weights[] = {(1 - right) * (1 - lower), right * (1 - lower), (1 - right) * lower, right * lower};
    blender_.sum(image + row * input_.strides[2] + column * input_.strides[3], offsets, weights, to);
    return true;
  }

  void sample(const float* image, const float* position, int axes, float* to) const {
    constexpr Index most_taps = 64;
    Index offsets[most_taps];
    float weights[most_taps];
    offsets[0] = 0;
    weights[0] = 1;
    Index count = 1;
    for (int axis = 2; axis < 2 + axes; ++axis) {
      std::array<Tap, GridSample::most_taps> room;
      const std::span<const Tap> taps = op_.taps(position[axes + 1 - axis], input_.shape[axis], room);
      // Backwards, so that the earlier taps are still there to be read.
      for (Index next = std::ssize(taps) - 1; next >= 0; --next) {
        for (Index i = 0; i < count; ++i) {
          offsets[next * count + i] = offsets[i] + taps[next].offset * input_.strides[axis];
          weights[next * count + i] = weights[i] * static_cast<float>(taps[next].weight);
        }
      }
      count *= std::ssize(taps);
    }
    blender_.sum(image, std::span(offsets, count), weights, to);
  }

  GridSample op_;
  Layout input_;
  Walk outputs_;
  Blender blender_;
};

/// Adds up the weights of taps with the same offset, which in an ascending list are at most two apart.
std::span<Tap> merged(std::span<Tap> taps) {
  std::size_t count = 0;
  for (const Tap tap : taps) {
    const std::span recent = taps.first(count).last(std::min<std::size_t>(count, 2));
    const auto same = std::ranges::find(recent, tap.offset, &Tap::offset);
    if (same != recent.end()) {
      same->weight += tap.weight;
    } else {
      taps[count++] = tap;
    }
  }
  return taps.first(count);
}

class RoiAlignKernel final : public CpuKernel {
 public:
  RoiAlignKernel(const Step& step, const Device& device)
      : op_(*step.op.as<RoiAlign>()),
        place_(Node{.op = step.op, .origin = step.origin}.place()),
        input_(step.inputs[0].layout),
        output_(step.outputs[0].layout),
        blender_(step, *device.simd),
        threads_(device.threads),
        row_taps_(op_.most_taps(input_.shape[2])),
        column_taps_(op_.most_taps(input_.shape[3])),
        pairs_(op_.samples > 0 ? row_taps_ * column_taps_ : input_.shape[2] * input_.shape[3]) {}

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    const std::span images(static_cast<const Index*>(call.reads[2]), output_.shape[0]);
    at_place([&] { return place_; }, [&] { RoiAlign::check_images(images, input_.shape[0]); });
    call.pool->split(
        std::ssize(images) * op_.height, 8 * op_.width * input_.shape[1], [&](Index first, Index last, int thread) {
          for (Index line = first; line < last; ++line) {
            const Index region = line / op_.height;
            pool_row(call.input(0) + images[region] * input_.strides[0], call.input(1) + 4 * region, line % op_.height,
                     call.output() + region * output_.strides[0], call.own_scratch(thread));
          }
        });
  }

 private:
  /// The taps of both axes, and then an offset and a weight for each pair of them.
  Index thread_floats() const { return thread_share((row_taps_ + column_taps_) * Index{sizeof(Tap) / 4} + 3 * pairs_); }

  void pool_row(const float* image, const float* corners, Index y, float* result, float* scratch) const {
    const std::span room(reinterpret_cast<Tap*>(scratch), row_taps_ + column_taps_);
    auto* const offsets = reinterpret_cast<Index*>(room.data() + room.size());
    auto* const weights = reinterpret_cast<float*>(offsets + pairs_);
    const bool averages = op_.mode == RoiAlign::Mode::average;
    const auto tidy = [&](std::span<Tap> taps) { return averages ? merged(taps) : taps; };
    const std::span<Tap> rows = tidy(op_.taps({corners[1], corners[3], op_.height, input_.shape[2]}, y, room));
    for (Index x = 0; x < op_.width; ++x) {
      const std::span<Tap> columns =
          tidy(op_.taps({corners[0], corners[2], op_.width, input_.shape[3]}, x, room.subspan(row_taps_)));
      float* const to = result + y * output_.strides[2] + x * output_.strides[3];
      Index count = 0;
      for (const Tap& row : rows) {
        for (const Tap& column : columns) {
          const Index offset = row.offset * input_.strides[2] + column.offset * input_.strides[3];
          const auto weight = static_cast<float>(row.weight * column.weight);
          if (averages) {
            offsets[count] = offset;
            weights[count] = weight;
          } else {
            blender_.raise(image + offset, weight, count == 0, to);
          }
          ++count;
        }
      }
      if (averages || count == 0) blender_.sum(image, std::span(offsets, count), weights, to);
    }
  }

  RoiAlign op_;
  std::string place_;
  Layout input_;
  Layout output_;
  Blender blender_;
  int threads_;
  Index row_taps_;
  Index column_taps_;
  Index pairs_;
};

std::optional<Needs> needs(const Step& step) {
  const Shape& shape = step.inputs[0].shape();
  if (!computes_floats(step) || step.inputs[1].layout.dtype != DType::f32 ||
      shape.rank() > 2 + GridSampleKernel::most_axes) {
    return std::nullopt;
  }
  const Need image = floats_in(shape[1] >= least_vector_channels ? Form::pixels : Form::strided);
  return Needs{.inputs = {image, floats_in(Form::dense), {.form = Form::dense, .dtype = DType::i64}},
               .outputs = {image}};
}

}  // namespace

const Family grid_sample_family{GridSample::name, needs, sole_candidate<GridSampleKernel>};
const Family roi_align_family{RoiAlign::name, needs, sole_candidate<RoiAlignKernel>};

}  // namespace ferrule::cpu
