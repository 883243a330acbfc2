// Each phase of a transposed depthwise convolution is a plain depthwise one whose outputs lie a stride apart.
#include <ranges>
#include <utility>

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/epilogue.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

/// The phase as a window of stride 1, whose taps are the phase's own in reverse.
WindowAxis window_of(const AxisPhase& phase, Index inputs) {
  const Index taps = std::ssize(phase.reads);
  return {.input = inputs,
          .output = phase.count,
          .kernel = taps,
          .dilation = taps > 1 ? phase.reads[0] - phase.reads[1] : 1,
          .pad_begin = taps > 0 ? -phase.reads.back() : 0};
}

/// For each pair of phases, [taps, channels].
PackedWeights phase_weights(const Step& step, const Device& device, const Phases& phases) {
  const Shape& shape = step.inputs[1].shape();
  Integers order;
  for (const AxisPhase& down : phases[0]) {
    for (const AxisPhase& across : phases[1]) {
      for (const Index y : down.taps | std::views::reverse) {
        for (const Index x : across.taps | std::views::reverse) order.push_back(y * shape[3] + x);
      }
    }
  }
  return {step, device, join("depthwise phases", order), shape.count(),
          [order, channels = shape[0], simd = device.simd](const float* from, float* to, ThreadPool& /*pool*/) {
            for (const Index tap : order)
              simd->copy({from + tap, 0, std::ssize(order)}, {std::exchange(to, to + channels)}, 1, channels);
          }};
}

class DepthwiseTransposeKernel final : public CpuKernel {
 public:
  DepthwiseTransposeKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        epilogue_(step, Form::pixels, bias_input, *simd_),
        phases_(phases_of(step)),
        input_(step.inputs[0].shape()),
        output_(step.outputs[0].shape()),
        pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        weights_(phase_weights(step, device, phases_)) {}

  std::int64_t scratch_bytes() const override { return weights_.scratch_floats() * 4; }

  void run(const Call& call) const override {
    const float* weights = weights_.ready(call);
    call.pool->split(output_[0] * output_[2], 2 * output_[3] * output_[1],
                     [&](Index first, Index last, int /*thread*/) {
                       for (Index line = first; line < last; ++line) run_line(call, weights, line);
                     });
  }

 private:
  void run_line(const Call& call, const float* weights, Index line) const {
    const Index channels = output_[1];
    const Index y = line % output_[2];
    const Grid<const float> image{call.input(0) + line / output_[2] * input_[2] * input_[3] * pitch_,
                                  input_[3] * pitch_, pitch_};
    for (const AxisPhase& down : phases_[0]) {
      for (const AxisPhase& across : phases_[1]) {
        const float* own = std::exchange(weights, weights + std::ssize(down.taps) * std::ssize(across.taps) * channels);
        if (y % down.spacing != down.first) continue;
        DepthwiseRow row = depthwise_row(window_of(down, input_[2]), window_of(across, input_[3]), y / down.spacing,
                                         image, input_[2], own, channels);
        const Index pixel = line * output_[3] + across.first;
        row.to = call.output() + pixel * epilogue_.pitch();
        row.to_pitch = across.spacing * epilogue_.pitch();
        row.finish = epilogue_.finish(call).at(pixel, 0);
        row.finish.addend_pitch *= across.spacing;
        simd_->depthwise(row);
      }
    }
    epilogue_.complete(call, line * output_[3], output_[3], 0, channels);
  }

  const Routines* simd_;
  Epilogue epilogue_;
  Phases phases_;
  Shape input_;
  Shape output_;
  Index pitch_;
  PackedWeights weights_;
};

}  // namespace

Candidate depthwise_transpose_candidate(const StepHandle& step, const Device& device) {
  return {.name = "depthwise",
          .make = [step, device] { return std::make_shared<DepthwiseTransposeKernel>(*step, device); }};
}

}  // namespace ferrule::cpu
