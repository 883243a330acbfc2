// The second half of a squeeze-and-excite block. Each block finishes the hidden layer, works out the gates of its
// own channels, and hands those to the epilogue for each of its pixels. A quantised layer sums whole numbers: its
// weights' codes times its input's, less their zero point.
#include "excitation.cuh"
#include "result.cuh"

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    run(SPACE blocks, PIXELS pixels, Weights weights, const float* terms, HIDDEN_BIAS hidden_bias,
        HIDDEN_SCALES hidden_scales, GATE_BIAS gate_bias, GATE_SCALES gate_scales, Result result) {
  let_next_start();
  const Share share(blocks, weights);
  float biases[rounds], scales[rounds];
#pragma unroll
  for (int round = 0; round < rounds; ++round) {
    const Position<1> unit = {{min(share.unit(round), HIDDEN - 1)}};
    biases[round] = hidden_bias.load(unit)[0], scales[round] = SCALES_HIDDEN ? hidden_scales.load(unit)[0] : 1;
  }
  const Position<1> channel = {{min((share.packet - share.column) * lanes + (int)threadIdx.x, CHANNELS - 1)}};
  const float bias = gate_bias.load(channel)[0], scale = SCALES_GATE ? gate_scales.load(channel)[0] : 1;
  const u32 end = share.has_channels ? pixels.count : 0;
  Result::Extras extras[BATCH];
  const auto fetch = [&](u32 first) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (first + i * share.pixel_step < end)
        extras[i] = result.fetch(share.place(pixels, first + i * share.pixel_step));
    }
  };
  wait_for_previous();

  fetch(share.first_pixel);
  float hidden[rounds] = {}, gates[lanes] = {};
  constexpr int together = rounds > 4 ? 2 : 4;
  for (int first = share.column; first < share.terms; first += together * ACROSS) {
    float loaded[together * rounds];
#pragma unroll
    for (int i = 0; i < together * rounds; ++i) {
      const int term = first + i / rounds * ACROSS;
      loaded[i] = term < share.terms && share.has_unit(i % rounds) ? terms[share.first_term(i % rounds) + term] : 0;
    }
#pragma unroll
    for (int i = 0; i < together * rounds; ++i) hidden[i % rounds] += loaded[i];
  }
#pragma unroll
  for (int round = 0; round < rounds; ++round) {
    const float unit =
        to_float(activate_hidden(fmaf(sum_across(hidden[round]), scales[round], biases[round]))) - GATE_ZERO;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane)
      gates[lane] += (share.has_unit(round) ? unit : 0) * share.weights[round][lane];
  }
  sum_down(gates, [&](float sum) { return to_float(activate_gate(fmaf(sum, scale, bias))); });

  for (u32 first = share.first_pixel; first < end; first += BATCH * share.pixel_step) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (first + i * share.pixel_step < end)
        result.store(share.place(pixels, first + i * share.pixel_step), gates, extras[i]);
    }
    fetch(first + BATCH * share.pixel_step);
  }
}
