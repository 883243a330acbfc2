#include "backends/cpu/kernels/channel_blocks.hpp"
#include "backends/cpu/kernels/convolution.hpp"

namespace ferrule::cpu {
namespace {

class DepthwiseKernel final : public CpuKernel {
 public:
  DepthwiseKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        epilogue_(step, Form::pixels, bias_input, *simd_),
        axes_(axes_of(step)),
        pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        weights_(depthwise_weights(step, device)) {
    if (axes_.size() == 2) axes_.insert(axes_.begin(), {.input = 1, .output = 1, .kernel = 1});
    const Index taps = axes_[0].kernel * axes_[1].kernel;
    blocks_ = {device, epilogue_, axes_[2].output, taps * (axes_[2].input + axes_[2].kernel) + axes_[2].output, 64};
  }

  std::int64_t scratch_bytes() const override { return weights_.scratch_floats() * 4; }

  void run(const Call& call) const override {
    const float* weights = weights_.ready(call);
    const Finish finish = epilogue_.finish(call);
    const Index width = axes_[2].output;
    constexpr Index most_lines = 16;
    blocks_.run(*call.pool, 2, most_lines, [&](Index block, Index first, Index last) {
      const Index channel = blocks_.channels().begin(block);
      for (Index line = first; line < last; ++line) {
        DepthwiseRow row = row_of(call.input(0) + channel, weights + channel, line);
        row.channels = blocks_.channels().length(block);
        row.to = call.output() + line * width * epilogue_.pitch() + channel;
        row.to_pitch = epilogue_.pitch();
        row.finish = finish.at(line * width, channel);
        simd_->depthwise(row);
        epilogue_.complete(call, line * width, width, channel, row.channels);
      }
    });
  }

 private:
  DepthwiseRow row_of(const float* input, const float* weights, Index line) const {
    const WindowAxis& along = axes_[0];
    const WindowAxis& down = axes_[1];
    const WindowAxis& across = axes_[2];
    const Index plane = line / down.output;
    const Index front = plane % along.output * along.stride - along.pad_begin;
    const Index first = taps_before(along, front, 0);
    const Index from_plane = down.input * across.input * pitch_;
    const Index weight_plane = down.kernel * across.kernel * epilogue_.columns();
    const float* image = input + (plane / along.output * along.input + front + first * along.dilation) * from_plane;
    DepthwiseRow row = depthwise_row(down, across, line % down.output, {image, across.input * pitch_, pitch_},
                                     down.input, weights + first * weight_plane, epilogue_.columns());
    row.planes = taps_before(along, front, along.input) - first;
    row.from_plane = along.dilation * from_plane;
    row.weight_plane = weight_plane;
    return row;
  }

  const Routines* simd_;
  Epilogue epilogue_;
  std::vector<WindowAxis> axes_;
  Index pitch_;
  PackedWeights weights_;
  ChannelBlocks blocks_;
};

}  // namespace

bool is_depthwise(Index groups, const Shape& weights, const Routines& simd) {
  return weights.rank() == 4 && weights[1] == 1 && weights[0] == groups && weights[0] >= simd.lanes;
}

PackedWeights depthwise_weights(const Step& step, const Device& device) {
  const Shape& shape = step.inputs[1].shape();
  const Index channels = shape[0];
  const Index taps = shape.count() / channels;
  return {step, device, "depthwise", shape.count(),
          [=, simd = device.simd](const float* from, float* to, ThreadPool& /*pool*/) {
            simd->copy({from, 1, taps}, {to, channels}, taps, channels);
          }};
}

DepthwiseRow depthwise_row(const WindowAxis& down, const WindowAxis& across, Index y, Grid<const float> image,
                           Index ring_rows, const float* weights, Index channels) {
  const Index top = y * down.stride - down.pad_begin;
  const Index first = taps_before(down, top, 0);
  const Index slot = (top + first * down.dilation) % ring_rows;
  return {.rows = taps_before(down, top, down.input) - first,
          .from = image.data + slot * image.row,
          .from_row = down.dilation * image.row,
          .rows_before_wrap = taps_before(down, slot, ring_rows),
          .ring_size = ring_rows * image.row,
          .from_pitch = image.column,
          .weights = weights + first * across.kernel * channels,
          .weight_pitch = channels,
          .inputs = across.input,
          .outputs = across.output,
          .taps = across.kernel,
          .stride = across.stride,
          .dilation = across.dilation,
          .pad = across.pad_begin,
          .channels = channels};
}

void add_depthwise_candidate(const StepHandle& step, const Device& widest, std::vector<Candidate>& candidates) {
  const Shape& weights = step->inputs[1].shape();
  const Device device = widest.for_width(weights[0]);
  if (!is_depthwise(step->op.as<Conv>()->groups, {weights[0], weights[1], 1, 1}, *device.simd)) return;
  candidates.push_back(
      {.name = "depthwise", .make = [step, device] { return std::make_shared<DepthwiseKernel>(*step, device); }});
}

}  // namespace ferrule::cpu
