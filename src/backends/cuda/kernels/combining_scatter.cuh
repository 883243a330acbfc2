// Adds updates to dense data, or takes their maximum or minimum. Integer atomics give the same bits in any order, so
// each element's floats are summed in fixed point, below the largest of them. The output may be the data itself.
//
// A launch does one stage, or all of them if it goes by blocks. Only sums of floats need the one that `measures`.
#include "scatter_rows.cuh"

typedef Value<OUTPUT::Element> Number;
enum Stage { clears = 1, measures = 2, combines = 4, finishes = 8 };
enum Mode { add, maximum, minimum };

constexpr i64 highest = Limits<i64>::most;
constexpr int untouched = -1, infinite = 0x7F800000;

/// What the updates of one element have come to. `peak` is `untouched`, or the bits of their largest magnitude.
struct alignas(16) Total {
  i64 value;
  int peak;

  /// Each update is below 2^`digits` once it is multiplied by this.
  DEVICE double scale(int digits) const {
    return __longlong_as_double((i64)(1023 + digits + 126 - (peak >> 23)) << 52);
  }

  template <class Integer>
  DEVICE void combine(Integer update, int /*digits*/) {
    peak = 0;
    if (MODE == add) atomicAdd((u64*)&value, (u64)update);
    if (MODE == maximum) atomicMax(&value, (i64)update);
    if (MODE == minimum) atomicMin(&value, (i64)update);
  }
  DEVICE void combine(float update, int digits) {
    const int bits = __float_as_int(update);
    if (MODE != add) return combine(update != update ? (MODE == maximum ? 0x7FFFFFFF : -0x7FFFFFFF) : ordered(bits), 0);
    if (peak < infinite) {
      atomicAdd((u64*)&value, (u64)__double2ll_rn(update * scale(digits)));
    } else if ((bits & 0x7FFFFFFF) >= infinite) {
      // A bit for each infinity, and both for a NaN.
      atomicOr((u64*)&value, (u64)(update > 0 ? 1 : update < 0 ? 2 : 3));
    }
  }

  template <class Integer>
  DEVICE Integer with(Integer data, int /*digits*/) const {
    return MODE == add ? (Integer)((u64)data + value) : extreme(data, (Integer)value);
  }
  DEVICE float with(float data, int digits) const {
    if (MODE != add) return extreme(data, __int_as_float(ordered((int)value)));
    if (peak < infinite) return (float)(data + value / scale(digits));
    return data + (value & 1 ? maths::infinity() : 0) - (value & 2 ? maths::infinity() : 0);
  }

 private:
  /// Between a float's bits and an integer with the same order, either way.
  static DEVICE int ordered(int bits) { return bits < 0 ? bits ^ 0x7FFFFFFF : bits; }
  static DEVICE Number extreme(Number a, Number b) { return MODE == maximum ? maths::max(a, b) : maths::min(a, b); }
};

/// Some of the data's elements, and all the updates that go to them.
struct Share {
  u32 first_element, end_element, first_update, end_update;
  /// This thread's number among those that have the share, and their count.
  u32 thread, threads;

  /// If `is_due`, does `work` for this thread's part of [first, end). The whole block calls it.
  template <class Work>
  DEVICE void each(bool is_due, u32 first, u32 end, const Work& work) const {
    for (u32 i = first + thread; is_due && i < end; i += threads) work(i);
    __syncthreads();
  }
};

/// `space` holds the indices. The data has `count` elements, and a row has `width`. Unless `block_elements` is 0, each
/// block does all the stages in shared memory, for so many elements and `block_updates` updates.
extern "C" __global__ void __launch_bounds__(512)
    run(SPACE space, Indexed indexed, Divisor width, u32 count, Status status, Total* scratch, Indices indices,
        DATA data, UPDATES updates, OUTPUT output, u32 block_elements, u32 block_updates, u32 stages) {
  extern __shared__ Total shared[];
  let_next_start();
  Share share = {0, count, 0, space.count * width.value, thread_index(), gridDim.x * blockDim.x};
  if (block_elements != 0) {
    share = {blockIdx.x * block_elements,
             min((blockIdx.x + 1) * block_elements, count),
             blockIdx.x * block_updates,
             min((blockIdx.x + 1) * block_updates, share.end_update),
             threadIdx.x,
             blockDim.x};
  }
  Total* const totals = block_elements != 0 ? shared : scratch;
  const auto total_of = [&](u32 i) -> Total& { return totals[i - share.first_element]; };
  // Null if its index is out of range.
  const auto target_of = [&](u32 update) -> Total* {
    const u32 column = width.peel(update);
    const int row = indexed.row_of(update, space, indices, status);
    return row >= 0 ? &total_of(row * width.value + column) : nullptr;
  };
  // They leave room for every update to meet in one element.
  const int digits = 30 + __clz(space.count);
  wait_for_previous();

  share.each(stages & clears, share.first_element, share.end_element, [&](u32 i) {
    total_of(i) = {MODE == add ? 0 : MODE == maximum ? -highest - 1 : highest, untouched};
  });
  share.each(stages & measures, share.first_update, share.end_update, [&](u32 i) {
    const int magnitude = __float_as_int(value_of(updates.data[i])) & 0x7FFFFFFF;
    if (Total* total = target_of(i)) atomicMax(&total->peak, magnitude);
  });
  share.each(stages & combines, share.first_update, share.end_update, [&](u32 i) {
    const Number update = value_of(updates.data[i]);
    if (Total* total = target_of(i)) total->combine(update, digits);
  });
  share.each(stages & finishes, share.first_element, share.end_element, [&](u32 i) {
    const Total total = total_of(i);
    const Number own = value_of(data.data[i]);
    output.data[i] = convert<OUTPUT::Element>(total.peak == untouched ? own : total.with(own, digits));
  });
}
