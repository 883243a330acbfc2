// Softmax and layer normalisation. Both find a pivot (the maximum or the mean), then a spread about it, and then
// map each element. A team takes one line, or one packet of lines if the lanes lie ACROSS them. Each line has ABREAST
// lanes of a packet.
//
// A member loads BATCH packets at a time, and if that is all it has (HOLDS), it loads them only once. A long line is
// divided among the rows of the grid, and takes two launches: the first MEASURES the parts, the second MERGES them.
#include "result.cuh"
#include "team.cuh"

typedef INPUT Input;
typedef Team<THREADS, TEAM, ACROSS> Members;
constexpr int lanes = Input::lanes, abreast = ABREAST, lines = lanes / abreast;

using maths::quick_exp;

struct Add {
  DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Larger {
  DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Adds sums in which the sign bit stands for one more 1: that of the largest element, which would swallow the
/// logarithm of a near certainty.
struct AddBesideOne {
  static DEVICE bool has_one(float sum) { return __float_as_uint(sum) >> 31; }
  static DEVICE float with_one(float sum) { return __uint_as_float(__float_as_uint(sum) | 0x80000000u); }
  DEVICE float operator()(float a, float b) const {
    const float sum = fabsf(a) + fabsf(b) + (has_one(a) && has_one(b));
    return has_one(a) || has_one(b) ? with_one(sum) : sum;
  }
};

template <bool logarithm>
struct Softmax {
  typedef Larger Merge;
  typedef Add Total;
  /// Finite, so that a part that is all minus infinity has a spread of 0.
  static DEVICE float start() { return -3.402823466e38f; }
  static DEVICE float pivot(float merged, float) { return merged; }
  static DEVICE float weighted(float pivot, float) { return pivot; }
  static DEVICE float spread(float distance) { return quick_exp(distance); }
  static DEVICE float moved_spread(float spread, float distance, float) { return spread * quick_exp(distance); }
  static DEVICE float factor(float spread, float, float) { return 1 / spread; }
  static DEVICE float map(float distance, float factor) { return quick_exp(distance) * factor; }
};

template <>
struct Softmax<true> : Softmax<false> {
  typedef AddBesideOne Total;
  static DEVICE float spread(float distance) { return distance == 0 ? Total::with_one(0) : quick_exp(distance); }
  static DEVICE float moved_spread(float spread, float distance, float) {
    return distance == 0 ? spread : (fabsf(spread) + Total::has_one(spread)) * quick_exp(distance);
  }
  static DEVICE float factor(float spread, float, float) { return log1pf(fabsf(spread) - !Total::has_one(spread)); }
  static DEVICE float map(float distance, float factor) { return distance - factor; }
};

template <bool centre>
struct Standardise {
  typedef Add Merge;
  typedef Add Total;
  static DEVICE float start() { return 0; }
  static DEVICE float pivot(float sum, float length) { return centre ? __fdividef(sum, length) : 0; }
  static DEVICE float weighted(float pivot, float length) { return pivot * length; }
  static DEVICE float spread(float distance) { return distance * distance; }
  static DEVICE float moved_spread(float spread, float distance, float length) {
    return spread + distance * distance * length;
  }
  static DEVICE float factor(float spread, float length, float epsilon) {
    return rsqrtf(__fdividef(spread, length) + epsilon);
  }
  static DEVICE float map(float distance, float factor) { return distance * factor; }
};

typedef METHOD Method;

struct alignas(lines > 1 ? 16 : 8) Moments {
  float pivot[lines], spread[lines];
};

/// One member's packets of the inner positions [begin, end).
struct Line {
  const INNER& inner;
  const Input& input;
  Result::At at;
  u32 begin, end;
  Input::Lanes packets[BATCH];

  DEVICE const Result::At& seek(u32 index) {
    inner.locate(min(index, end - 1), at);
    return at;
  }
  /// Calls `visit` with the packet's place in the batch and its inner position.
  template <class Visit>
  DEVICE void each(bool loads, Visit visit) {
    u32 first = begin + Members::member();
    do {
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (loads) packets[i] = input.load(seek(first + i * TEAM));
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (first + i * TEAM < end) visit(i, first + i * TEAM);
      }
      first += BATCH * TEAM;
    } while (!HOLDS && first < end);
  }
};

DEVICE float length_of(u32 packets) { return packets * abreast; }

DEVICE void finish_pivots(Moments& moments, float length) {
  Members::combine<true>(moments.pivot, Method::Merge());
#pragma unroll
  for (int i = 0; i < lines; ++i) moments.pivot[i] = Method::pivot(moments.pivot[i], length);
}

DEVICE void measure(Line& line, Moments& moments) {
  line.each(true, [&](int i, u32) {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      moments.pivot[lane / abreast] = Method::Merge()(moments.pivot[lane / abreast], line.packets[i][lane]);
    }
  });
  finish_pivots(moments, length_of(line.end - line.begin));
  line.each(!HOLDS, [&](int i, u32) {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      float& spread = moments.spread[lane / abreast];
      spread = Method::Total()(spread, Method::spread(line.packets[i][lane] - moments.pivot[lane / abreast]));
    }
  });
}

/// The same for sums of squares, reading the line only once. A member measures from its own first element, which at
/// worst costs its sum as many roundings as it has elements.
DEVICE void measure_in_one_pass(Line& line, Moments& moments) {
  float origins[lines] = {}, sums[lines] = {}, squares[lines] = {}, length = 0;
  line.each(true, [&](int i, u32) {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      const int own = lane / abreast;
      if (i == 0 && lane % abreast == 0 && length == 0) origins[own] = Method::pivot(line.packets[i][lane], 1);
      const float distance = line.packets[i][lane] - origins[own];
      sums[own] += distance, squares[own] += distance * distance;
    }
    length += abreast;
  });
#pragma unroll
  for (int i = 0; i < lines; ++i) moments.pivot[i] = origins[i] * length + sums[i];
  finish_pivots(moments, length_of(line.end - line.begin));
#pragma unroll
  for (int i = 0; i < lines; ++i) {
    const float shift = origins[i] - moments.pivot[i];
    moments.spread[i] = squares[i] + (shift == 0 ? 0 : shift * (2 * sums[i] + shift * length));
  }
}

DEVICE void merge(const Moments* parts, u32 share, u32 count, Moments& moments) {
  for (u32 part = Members::member(); part < gridDim.y; part += TEAM) {
    const float length = length_of(min(share, count - part * share));
    const Moments own = parts[part];
#pragma unroll
    for (int i = 0; i < lines; ++i) {
      moments.pivot[i] = Method::Merge()(moments.pivot[i], Method::weighted(own.pivot[i], length));
    }
  }
  finish_pivots(moments, length_of(count));
  for (u32 part = Members::member(); part < gridDim.y; part += TEAM) {
    const float length = length_of(min(share, count - part * share));
    const Moments own = parts[part];
#pragma unroll
    for (int i = 0; i < lines; ++i) {
      const float moved = Method::moved_spread(own.spread[i], own.pivot[i] - moments.pivot[i], length);
      moments.spread[i] = Method::Total()(moments.spread[i], moved);
    }
  }
}

#ifdef CODES
#define CODES_PARAMETER , CODES codes

/// A second output, which QUANTISE makes of the first.
DEVICE void store_codes(const CODES& codes, const Result::At& at, const float (&values)[lanes],
                        const Result::Extras& extras) {
  float real;
  int lane;
  decltype(QUANTISE) results[lanes];
#pragma unroll
  for (lane = 0; lane < lanes; ++lane) {
    const float head = values[lane];
    real = EPILOGUE;
    results[lane] = QUANTISE;
  }
  codes.store(at, CODES::Lanes::of(results));
}
#else
#define CODES_PARAMETER
#endif

/// The scale and the bias are operands of the epilogue. If all of those are CONSTANT, they are fetched early. If
/// they are also FIXED, a member needs the same elements of them throughout.
extern "C" __global__ void __launch_bounds__(THREADS)
    run(OUTER outer, INNER inner, u32 share, float epsilon, Moments* scratch, Input input,
        Result result CODES_PARAMETER) {
  let_next_start();
  const u32 number = min(Members::number(), outer.count - 1);
  // The second launch starts with the parts that the first has left in L2.
  const u32 part = MERGES ? gridDim.y - 1 - blockIdx.y : blockIdx.y;
  Line line = {inner, input, {}, part * share, min(inner.count, (part + 1) * share)};
  outer.locate(number, line.at);
  constexpr bool early = CONSTANT && !MEASURES && (FIXED || (HOLDS && BATCH * lanes <= 24));
  Result::Extras extras[BATCH];
#pragma unroll
  for (int i = 0; i < (!early ? 0 : FIXED ? 1 : BATCH); ++i)
    extras[i] = result.fetch(line.seek(line.begin + Members::member() + i * TEAM));
  Moments moments;
#pragma unroll
  for (int i = 0; i < lines; ++i) moments.pivot[i] = Method::start(), moments.spread[i] = 0;
  wait_for_previous();

  Moments* const parts = scratch + (u64)number * gridDim.y;
  if (MERGES) {
    merge(parts, share, inner.count, moments);
  } else if (ONE_PASS) {
    measure_in_one_pass(line, moments);
  } else {
    measure(line, moments);
  }
  Members::combine<true>(moments.spread, Method::Total());
  if (Members::number() >= outer.count) return;
  if (MEASURES) {
    if (Members::member() == 0) parts[blockIdx.y] = moments;
    return;
  }

  float factors[lines];
#pragma unroll
  for (int i = 0; i < lines; ++i) factors[i] = Method::factor(moments.spread[i], length_of(inner.count), epsilon);
  line.each(!HOLDS || MERGES, [&](int i, u32 index) {
    float values[lanes];
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      values[lane] = Method::map(line.packets[i][lane] - moments.pivot[lane / abreast], factors[lane / abreast]);
    }
    const Result::At at = line.seek(index);
    const Result::Extras own = early ? extras[FIXED ? 0 : i] : result.fetch(at);
    result.store(at, values, own);
#ifdef CODES
    store_codes(codes, at, values, own);
#endif
  });
}
