// Reads `data` at places that `indices` gives. Both are viewed along the output's axes, with a stride of 0 where
// they do not move; the lanes of `indices` are the parts of one index.
#include "result.cuh"

typedef INDICES Indices;

/// The axes of the data that an index addresses.
struct Indexed {
  i64 extents[Indices::lanes], strides[Indices::lanes];
};

extern "C" __global__ void __launch_bounds__(256)
    run(SPACE space, Indexed indexed, Status status, Indices indices, DATA data, Result result) {
  let_next_start();
  Result::At at = {};
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  const Indices::Lanes parts = indices.load(at);
  const Result::Extras extras = result.fetch(at);
  Offset offset = data.offset(at);
  bool valid = true;
#pragma unroll
  for (int i = 0; i < Indices::lanes; ++i) {
    const i64 index = parts[i], extent = indexed.extents[i];
    if (index < -extent || index >= extent) status.bad_index(index, extent), valid = false;
    offset += (Offset)(index < 0 ? index + extent : index) * (Offset)indexed.strides[i];
  }
  result.store(at, data.load_if(valid, offset), extras);
}
