// Replaces rows of dense data by updates, of which the last wins. Stage 0 clears each row's owner, stage 1 lets each
// update claim its row, and stage 2 writes every element from the data or from its owner.
#include "view.cuh"

typedef INDICES Indices;

/// Strides count rows. `places` gives the part of a row's number that comes from the index's own position.
struct Indexed {
  i64 extents[Indices::lanes], strides[Indices::lanes], places[Indices::rank];
};

/// In stage 1 `space` holds the indices, and otherwise rows by packets.
extern "C" __global__ void __launch_bounds__(256) run(SPACE space, Indexed indexed, Status status, int* owners,
                                                      Indices indices, DATA data, UPDATES updates, OUTPUT output) {
  let_next_start();
  Position<SPACE::rank> at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;
#if STAGE == 0
  owners[thread_index()] = -1;
#elif STAGE == 1
  const Indices::Lanes parts = indices.load(at);
  i64 row = 0;
#pragma unroll
  for (int axis = 0; axis < Indices::rank; ++axis) row += at[axis] * indexed.places[axis];
#pragma unroll
  for (int i = 0; i < Indices::lanes; ++i) {
    const i64 index = parts[i], extent = indexed.extents[i];
    if (index < -extent || index >= extent) return status.bad_index(index, extent);
    row += (index < 0 ? index + extent : index) * indexed.strides[i];
  }
  atomicMax(owners + row, (int)thread_index());
#else
  const int owner = owners[at[0]];
  const auto kept = data.load(at);
  const auto updated = updates.load(Position<2>{{max(owner, 0), at[1]}});
  Value<OUTPUT::Element> values[OUTPUT::lanes];
#pragma unroll
  for (int lane = 0; lane < OUTPUT::lanes; ++lane) values[lane] = owner < 0 ? kept[lane] : updated[lane];
  output.store(at, OUTPUT::Lanes::of(values));
#endif
}
