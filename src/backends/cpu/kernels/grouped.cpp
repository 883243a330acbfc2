// Grouped convolutions with so few filters in a group that a matrix product would leave most of a panel empty.
#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/channel_blocks.hpp"
#include "backends/cpu/kernels/convolution.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

/// As [vectors of filters, channels, taps, lanes].
PackedWeights grouped_weights(const Step& step, const Device& device) {
  const Shape& shape = step.inputs[1].shape();
  return {step, device, join("grouped ", device.simd->lanes), shape.count(),
          [shape, simd = device.simd](const float* from, float* to, ThreadPool& /*pool*/) {
            const Index size = shape.count() / shape[0];
            for (Index filter = 0; filter < shape[0]; filter += simd->lanes)
              simd->copy({from + filter * size, 1, size}, {to + filter * size, simd->lanes}, size, simd->lanes);
          }};
}

class GroupedKernel final : public CpuKernel {
 public:
  GroupedKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        epilogue_(step, Form::pixels, bias_input, *simd_),
        axes_(axes_of(step)),
        pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        weights_(grouped_weights(step, device)) {
    const Shape& shape = step.inputs[1].shape();
    const Index channels = shape[1];
    const Index filters = shape[0] / step.op.as<Conv>()->groups;
    const Index last_start = step.inputs[0].shape()[1] - (filters < simd_->lanes ? simd_->lanes : channels);
    for (Index filter = 0; filter < shape[0]; ++filter) {
      const Index first = filter / filters * channels;
      if (filter % simd_->lanes == 0) starts_.push_back(std::min(first, last_start));
      lanes_read_.push_back(static_cast<std::int32_t>(first - starts_.back()));
    }
    groups_ = {channels, filters, shape[2] * shape[3], shape.count() / shape[0], starts_.data(), lanes_read_.data()};
    blocks_ = {device, epilogue_, axes_[1].output, groups_.filter_size + (shape[2] + 1) * axes_[1].input, line_floats};
  }

  std::int64_t scratch_bytes() const override { return weights_.scratch_floats() * 4; }
  std::span<const std::byte> weights() const override { return weights_.bytes(); }

  void run(const Call& call) const override {
    const float* weights = weights_.ready(call);
    const Finish finish = epilogue_.finish(call);
    blocks_.run(*call.pool, 2 * groups_.channels, epilogue_.rows(),
                [&](Index block, Index first, Index last) { run_block(call, weights, finish, block, first, last); });
  }

 private:
  void run_block(const Call& call, const float* weights, const Finish& finish, Index block, Index first,
                 Index last) const {
    const WindowAxis& down = axes_[0];
    const WindowAxis& across = axes_[1];
    const Pieces& blocks = blocks_.channels();
    const Index filter = blocks.begin(block);
    const Index filters = blocks.length(block);
    Groups groups = groups_;
    groups.starts += filter / simd_->lanes;
    groups.lanes_read += filter;
    const float* next = weights + (filter + filters) * groups.filter_size;
    const Index share =
        block + 1 < blocks.count ? divide_up(blocks.length(block + 1) * groups.filter_size, last - first) : 0;
    for (Index line = first; line < last; ++line) {
      for (Index at = 0; at < share; at += line_floats) __builtin_prefetch(next + (line - first) * share + at, 0, 2);
      const float* image = call.input(0) + line / down.output * down.input * across.input * pitch_;
      DepthwiseRow row = depthwise_row(down, across, line % down.output, {image, across.input * pitch_, pitch_},
                                       down.input, weights + filter * groups.filter_size, simd_->lanes);
      row.channels = filters;
      row.to = call.output() + line * across.output * epilogue_.pitch() + filter;
      row.to_pitch = epilogue_.pitch();
      row.finish = finish.at(line * across.output, filter);
      simd_->grouped(row, groups);
      epilogue_.complete(call, line * across.output, across.output, filter, filters);
    }
  }

  const Routines* simd_;
  Epilogue epilogue_;
  std::vector<WindowAxis> axes_;
  Index pitch_;
  PackedWeights weights_;
  Integers starts_;
  std::vector<std::int32_t> lanes_read_;
  Groups groups_;
  ChannelBlocks blocks_;
};

}  // namespace

void add_grouped_candidate(const StepHandle& step, const Device& widest, std::vector<Candidate>& candidates) {
  const Shape& weights = step->inputs[1].shape();
  const Index groups = step->op.as<Conv>()->groups;
  const Index filters = weights[0] / groups;
  const auto suits = [&](Index lanes) {
    const bool fills_vectors = filters % lanes == 0 && filters < widest.simd->panel && weights[1] <= 64;
    const bool shares_vectors =
        filters < lanes && lanes % filters == 0 && weights[1] <= filters && weights[1] * groups >= lanes;
    return groups > 1 && weights[0] % lanes == 0 && (fills_vectors || shares_vectors);
  };
  const Device device = widest.narrowed(suits);
  const Index lanes = device.simd->lanes;
  if (!suits(lanes)) return;
  const Index vectors = step->outputs[0].shape().count() / lanes;
  const Index depth = weights.count() / weights[0];
  candidates.push_back({.name = "grouped",
                        .cost = 0.6 * static_cast<double>(vectors * depth) / device.threads / cycles_per_microsecond,
                        .packed_bytes = weights.count() * 4,
                        .make = [step, device] { return std::make_shared<GroupedKernel>(*step, device); }});
}

}  // namespace ferrule::cpu
