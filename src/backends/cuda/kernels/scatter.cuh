// Replaces rows of dense data by updates, of which the last wins. The output may be the data itself.
//
// A launch does some of the stages, in order; only a single block can do any that depend on each other.
#include "scatter_rows.cuh"

enum Stage { copies = 1, clears = 2, claims = 4, writes = 8 };

template <class Lanes>
DEVICE void store(const OUTPUT& output, const Position<2>& at, const Lanes& packet) {
  Value<OUTPUT::Element> values[OUTPUT::lanes];
#pragma unroll
  for (int lane = 0; lane < OUTPUT::lanes; ++lane) values[lane] = packet[lane];
  output.store(at, OUTPUT::Lanes::of(values));
}

/// `space` holds the indices. The data has `count` packets, and a row has `packets`.
extern "C" __global__ void __launch_bounds__(512)
    run(SPACE space, Indexed indexed, Divisor packets, u32 count, Status status, int* owners, Indices indices,
        DATA data, UPDATES updates, OUTPUT output, u32 stages) {
  let_next_start();
  const u32 threads = gridDim.x * blockDim.x;
  const auto row_of = [&](u32 update) { return indexed.row_of(update, space, indices, status); };
  const auto locate = [&](u32 number) {
    const int packet = packets.peel(number);
    return Position<2>{{(int)number, packet}};
  };
  wait_for_previous();

  if ((stages & copies) && (const void*)data.data != output.data) {
    for (u32 i = thread_index(); i < count; i += threads) store(output, locate(i), data.load(locate(i)));
  }
  for (u32 i = thread_index(); (stages & clears) && i < space.count; i += threads) {
    const int row = row_of(i);
    if (row >= 0) owners[row] = -1;
  }
  __syncthreads();
  for (u32 i = thread_index(); (stages & claims) && i < space.count; i += threads) {
    const int row = row_of(i);
    if (row >= 0) atomicMax(owners + row, (int)i);
  }
  __syncthreads();
  for (u32 i = thread_index(); (stages & writes) && i < space.count * packets.value; i += threads) {
    const Position<2> from = locate(i), to = {{row_of(from[0]), from[1]}};
    if (to[0] >= 0 && ((volatile int*)owners)[to[0]] == from[0]) store(output, to, updates.load(from));
  }
}
