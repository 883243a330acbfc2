// The second half of a squeeze-and-excite block. Each block finishes the hidden layer, works out the gates of its
// own channels, and hands those to the epilogue for each of its pixels.
#include "excitation.cuh"
#include "result.cuh"

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    run(SPACE blocks, PIXELS pixels, Weights weights, const float* terms, HIDDEN_BIAS hidden_bias, GATE_BIAS gate_bias,
        Result result) {
  let_next_start();
  const Share share(blocks, weights);
  float biases[rounds];
#pragma unroll
  for (int round = 0; round < rounds; ++round)
    biases[round] = hidden_bias.load(Position<1>{{min(share.unit(round), HIDDEN - 1)}})[0];
  const int channel = (share.packet - share.column) * lanes + threadIdx.x;
  const float bias = gate_bias.load(Position<1>{{min(channel, CHANNELS - 1)}})[0];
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
    const float unit = activate_hidden(sum_across(hidden[round]) + biases[round]);
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane)
      gates[lane] += (share.has_unit(round) ? unit : 0) * share.weights[round][lane];
  }
  sum_down(gates, [&](float sum) { return activate_gate(sum + bias); });

  for (u32 first = share.first_pixel; first < end; first += BATCH * share.pixel_step) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (first + i * share.pixel_step < end)
        result.store(share.place(pixels, first + i * share.pixel_step), gates, extras[i]);
    }
    fetch(first + BATCH * share.pixel_step);
  }
}
