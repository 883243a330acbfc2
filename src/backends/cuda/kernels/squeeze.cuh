// The first half of a squeeze-and-excite block. The first layer is linear in the pixels, so each block applies it to
// the sums of its own and leaves the terms for excite.cuh to add. With WHOLE_MEANS a block has all the pixels, and so
// can apply a function to the means first, such as quantising them.
#include "excitation.cuh"

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    run(SPACE blocks, PIXELS pixels, Weights weights, float* terms, INPUT input) {
  let_next_start();
  const Share share(blocks, weights);
  wait_for_previous();

  float sums[lanes] = {};
  for (u32 first = share.first_pixel; first < pixels.count; first += BATCH * share.pixel_step) {
    INPUT::Lanes cells[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const u32 pixel = first + i * share.pixel_step;
      cells[i] = input.load_if(share.has_channels && pixel < pixels.count, input.offset(share.place(pixels, pixel)),
                               filled<INPUT::Element, lanes>(ZERO_POINT));
    }
#pragma unroll
    for (int i = 0; i < BATCH * lanes; ++i) sums[i % lanes] += cells[i / lanes].real(i % lanes) - ZERO_POINT;
  }
  sum_down(sums, [&](float sum) { return to_float(activate_mean(sum / pixels.count)) - HIDDEN_ZERO; });
#pragma unroll
  for (int round = 0; round < rounds; ++round) {
    float term = 0;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) term += sums[lane] * share.weights[round][lane];
    term = sum_across(share.has_channels ? term : 0);
    if (share.column == 0 && share.has_unit(round)) terms[share.first_term(round) + share.term] = term;
  }
}
