// The LARGEST or smallest elements of each line, which runs along the last axis. With STAGE 0, for short lines,
// each element counts those that beat it, which a GROUP of lanes loads together.
// Otherwise stage 1 finds the peaks of ranking.cuh, and stage 2 ranks.
#include "ranking.cuh"

typedef INPUT Input;
typedef Position<Input::rank> At;
constexpr int last = Input::rank - 1;

DEVICE u64 ordered(float value) { return ordered_bits(value); }
DEVICE u64 ordered(double value) {
  const u64 bits = value == 0 ? 0 : __double_as_longlong(value);
  return value != value ? ~0ull : bits >> 63 ? ~bits : bits | 1ull << 63;
}
template <class T>
DEVICE u64 ordered(T value) {
  return (u64)value - (u64)Limits<T>::least;
}

struct Keys {
  const Input& input;
  Offset line;
  u32 length;

  DEVICE Input::Lanes element(u32 index) const { return input.load(line + (Offset)index * input.stride(last)); }
  DEVICE u64 value(u32 index) const { return ordered(element(index)[0]) ^ (LARGEST ? 0 : ~0ull); }
  DEVICE u64 operator()(u32 index) const {
    const u64 key = make_key(value(min(index, length - 1)), index);
    return index < length ? key : 0;
  }
};

/// `space` has a position for each thread, except in stage 2, where it has one for each block.
extern "C" __global__ void __launch_bounds__(ranking_threads)
    run(SPACE space, u32 length, u32 wanted, u64* peaks, Input input, VALUES values, INDICES indices) {
  let_next_start();
  At at;
  space.locate(STAGE == 2 ? blockIdx.x : thread_index(), at);
  const u32 index = at[last];
  at[last] = 0;
  const Keys keys = {input, input.offset(at), length};
  const auto write = [&](u32 rank, u32 source) {
    at[last] = rank;
    values.store(at, filled<VALUES::Element, 1>(keys.element(source)[0]));
    indices.store(at, filled<i64, 1>(source));
  };
  wait_for_previous();
#if STAGE == 0
  if (thread_index() >= space.count) return;
  const KEY own = keys.value(min(index, length - 1));
  u32 rank = 0;
#pragma unroll(GROUP == 1 ? 8 : 2)
  for (u32 first = 0; first < length; first += GROUP) {
    // What lies past the end beats nothing.
    const u32 place = first + index % GROUP;
    const KEY loaded = place < length ? (KEY)keys.value(place) : 0;
#pragma unroll
    for (int lane = 0; lane < GROUP; ++lane) {
      const KEY value = GROUP == 1 ? loaded : __shfl_sync(~0u, loaded, lane);
      rank += value > own || (value == own && first + lane < index);
    }
  }
  if (index < length && rank < wanted) write(rank, index);
#elif STAGE == 1
  if (thread_index() < space.count) store_peak(keys(index), peaks + thread_index() / 32);
#else
  __shared__ Ranking ranking;
  const u32 groups = (length + 31) / 32;
  u64 bound = ~0ull;
  for (u32 done = 0, count = 1; done < wanted && count > 0; done += count) {
    count = ranking.next(keys, peaks + (u64)blockIdx.x * groups, groups, bound);
    for (u32 i = threadIdx.x; i < min(count, wanted - done); i += ranking_threads)
      write(done + i, place_of(ranking.sorted[i]));
  }
#endif
}
