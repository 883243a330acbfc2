// The product of a recurrence's weights with its state, in FP32 or on the tensor cores. See recurrence.cuh.
#pragma once

#include "warp.cuh"

typedef Vector<float, 4> Four;
constexpr int hidden = Config::hidden, gates = Config::gates, split = Config::split;
constexpr int threads = Config::units * split;
/// A chunk is four weights of each gate for each lane of a unit. A row of the state is padded with zeros to whole
/// chunks.
constexpr int depth = 4 * split * Config::chunks;
static_assert(threads % 32 == 0 && 32 % split == 0, "warps are whole, and hold whole units");
static_assert(Config::register_chunks > 0, "an array of registers cannot be empty");

/// With zeros past the end of the row.
DEVICE Four four_weights(const float* row, int first, bool exists) {
  Four four = {};
  if (hidden % 4 == 0) {
    if (exists && first < hidden) four = *(const Four*)(row + first);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) four.at[i] = exists && first + i < hidden ? row[first + i] : 0.f;
  }
  return four;
}

/// A lane's weights: the first chunks in registers, the next in shared memory, and the rest where they lie.
struct FloatWeights {
  typedef float State;
  static constexpr int pitch = depth, chunk_vectors = gates;

  const float* row;
  bool exists;
  Four* shared;
  Four held[Config::register_chunks][gates];

  DEVICE Four fetch(int chunk, int gate) const {
    return four_weights(row + (i64)gate * hidden * hidden, 4 * (chunk * split + threadIdx.x % split), exists);
  }
  /// Only this thread uses it.
  DEVICE Four& in_shared(int chunk, int gate) const {
    return shared[((chunk - Config::register_chunks) * gates + gate) * threads + threadIdx.x];
  }

  DEVICE void load() {
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
#pragma unroll
      for (int chunk = 0; chunk < Config::register_chunks; ++chunk) held[chunk][gate] = fetch(chunk, gate);
      for (int i = 0; i < Config::shared_chunks; ++i) {
        in_shared(Config::register_chunks + i, gate) = fetch(Config::register_chunks + i, gate);
      }
    }
  }

  static DEVICE void accumulate(float& sum, const Four& weights, const Four& state) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum = fmaf(weights.at[i], state.at[i], sum);
  }

  /// The products of gates [first, last) with each row of `state`. A lane gets those of the row that it owns.
  template <int first, int last>
  DEVICE void multiply(const float* state, int rows, float (&sums)[4]) const {
    constexpr int cached = Config::register_chunks + Config::shared_chunks;
    const int lane = threadIdx.x % split;
#pragma unroll 1
    for (int r = 0; r < rows; ++r) {
      const Four* slice = (const Four*)(state + r * pitch) + lane;
      float accumulators[4] = {};
#pragma unroll
      for (int chunk = 0; chunk < cached; ++chunk) {
        const Four x = slice[chunk * split];
#pragma unroll
        for (int gate = first; gate < last; ++gate) {
          if (chunk < Config::register_chunks) {
            accumulate(accumulators[gate], held[chunk % Config::register_chunks][gate], x);
          } else {
            accumulate(accumulators[gate], Four(in_shared(chunk, gate)), x);
          }
        }
      }
#pragma unroll 1
      for (int chunk = cached; chunk < Config::chunks; ++chunk) {
        const Four x = slice[chunk * split];
#pragma unroll
        for (int gate = first; gate < last; ++gate) accumulate(accumulators[gate], fetch(chunk, gate), x);
      }
#pragma unroll
      for (int gate = first; gate < last; ++gate) {
#pragma unroll
        for (int distance = split / 2; distance > 0; distance /= 2) {
          accumulators[gate] += __shfl_xor_sync(~0u, accumulators[gate], distance);
        }
        if (lane == r) sums[gate] = accumulators[gate];
      }
    }
  }
};

/// The same in FP16, all on the chip. A warp's four units and their gates are the rows of an MMA, and the eight rows of
/// the state are its columns. A lane has two gates, and eight neighbouring weights of each in a chunk.
struct HalfWeights {
  typedef f16 State;
  typedef Vector<u32, 4> Fragment;
  /// The gap keeps the rows that are read together on different banks.
  static constexpr int pitch = depth + 8, chunk_vectors = 2;

  const float* row;
  bool exists;
  Four* shared;
  Fragment held[Config::register_chunks][2];

  DEVICE Fragment fetch(int chunk, int half) const {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int gate = threadIdx.x / 4 % 2 * 2 + i, first = 32 * chunk + threadIdx.x % 4 * 8 + 4 * half;
      const Four four = four_weights(row + (i64)gate * hidden * hidden, first, exists && gate < gates);
      fragment.at[i] = pack_halves(four.at[0], four.at[1]), fragment.at[i + 2] = pack_halves(four.at[2], four.at[3]);
    }
    return fragment;
  }
  DEVICE Fragment& in_shared(int chunk, int half) const {
    return ((Fragment*)shared)[((chunk - Config::register_chunks) * 2 + half) * threads + threadIdx.x];
  }

  DEVICE void load() {
#pragma unroll
    for (int i = 0; i < 2 * Config::register_chunks; ++i) held[i / 2][i % 2] = fetch(i / 2, i % 2);
    for (int i = 2 * Config::register_chunks; i < 2 * Config::chunks; ++i)
      in_shared(i / 2, i % 2) = fetch(i / 2, i % 2);
  }

  template <int first, int last>
  DEVICE void multiply(const f16* state, int rows, float (&sums)[4]) const {
    // Column n is row n % 2 * 4 + n / 2, so that a lane's sums are of its own row and of that of the lane four away.
    const int column = threadIdx.x % 32 / 4, read_row = column % 2 * 4 + column / 2;
    const Fragment* slice = (const Fragment*)(state + min(read_row, rows - 1) * pitch) + threadIdx.x % 4;
    float parts[2][4] = {};
#pragma unroll
    for (int chunk = 0; chunk < Config::chunks; ++chunk) {
      const Fragment x = slice[4 * chunk];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Fragment weights =
            chunk < Config::register_chunks ? held[chunk % Config::register_chunks][half] : in_shared(chunk, half);
        multiply_halves(parts[half], weights.at, x.at[2 * half], x.at[2 * half + 1]);
      }
    }
    const bool is_upper = column % 2 != 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float even = parts[0][2 * i] + parts[1][2 * i], odd = parts[0][2 * i + 1] + parts[1][2 * i + 1];
      const float received = __shfl_xor_sync(~0u, is_upper ? even : odd, 4);
      if (i >= first && i < last) sums[i] = is_upper ? received : even;
      if (i + 2 >= first && i + 2 < last) sums[i + 2] = is_upper ? odd : received;
    }
  }
};
