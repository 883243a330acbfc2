// A few neighbouring elements in registers, and their moves to and from memory.
#pragma once

#include "maths.cuh"

/// The elements that one thread takes together, in registers.
template <class T, int lanes>
struct Packet {
  T at[lanes];

  DEVICE T element(int lane) const { return at[lane]; }
  DEVICE void set(int lane, T element) { at[lane] = element; }
  DEVICE Value<T> operator[](int lane) const { return value_of(at[lane]); }
  template <class V>
  static DEVICE Packet of(const V (&values)[lanes]) {
    Packet packet;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) packet.at[lane] = convert<T>(values[lane]);
    return packet;
  }
  template <int width>
  DEVICE void read(const T* source) {
#pragma unroll
    for (int first = 0; first < lanes; first += width) {
      const Vector<T, width> part = *(const Vector<T, width>*)(source + first);
#pragma unroll
      for (int i = 0; i < width; ++i) at[first + i] = part.at[i];
    }
  }
  template <int width>
  DEVICE void write(T* target) const {
#pragma unroll
    for (int first = 0; first < lanes; first += width) {
      Vector<T, width> part;
#pragma unroll
      for (int i = 0; i < width; ++i) part.at[i] = at[first + i];
      *(Vector<T, width>*)(target + first) = part;
    }
  }
};

/// Halves stay in pairs, as the tensor cores and the conversions want them.
template <int lanes>
struct Packet<f16, lanes> {
  u32 pairs[(lanes + 1) / 2];

  DEVICE f16 element(int lane) const { return f16{(u16)(pairs[lane / 2] >> lane % 2 * 16)}; }
  /// Lanes must be set in rising order.
  DEVICE void set(int lane, f16 element) {
    pairs[lane / 2] = lane % 2 ? pairs[lane / 2] | (u32)element.bits << 16 : element.bits;
  }
  DEVICE float operator[](int lane) const { return to_float(element(lane)); }
  template <class V>
  static DEVICE Packet of(const V (&values)[lanes]) {
    Packet packet;
#pragma unroll
    for (int lane = 0; lane < lanes; lane += 2) {
      packet.pairs[lane / 2] = pack_halves(values[lane], values[lane + 1 < lanes ? lane + 1 : lane]);
    }
    return packet;
  }
  template <int width>
  DEVICE void read(const f16* source) {
    typedef Vector<u32, (width + 1) / 2> Words;
#pragma unroll
    for (int first = 0; first < lanes; first += width) {
      if (width == 1) {
        set(first, source[first]);
      } else {
        const Words part = *(const Words*)(source + first);
#pragma unroll
        for (int i = 0; 2 * i < width; ++i) pairs[first / 2 + i] = part.at[i];
      }
    }
  }
  template <int width>
  DEVICE void write(f16* target) const {
    typedef Vector<u32, (width + 1) / 2> Words;
#pragma unroll
    for (int first = 0; first < lanes; first += width) {
      if (width == 1) {
        target[first] = element(first);
      } else {
        Words part;
#pragma unroll
        for (int i = 0; 2 * i < width; ++i) part.at[i] = pairs[first / 2 + i];
        *(Words*)(target + first) = part;
      }
    }
  }
};

template <class T, int lanes, class V>
DEVICE Packet<T, lanes> filled(V value) {
  V values[lanes];
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) values[lane] = value;
  return Packet<T, lanes>::of(values);
}

/// For each lane the larger element, or a NaN from either side.
template <class T, int lanes>
DEVICE void take_larger(Packet<T, lanes>& best, const Packet<T, lanes>& other) {
  Value<T> larger[lanes];
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) larger[lane] = maths::max(best[lane], other[lane]);
  best = Packet<T, lanes>::of(larger);
}
#if __CUDA_ARCH__ >= 800
template <int lanes>
DEVICE void take_larger(Packet<f16, lanes>& best, const Packet<f16, lanes>& other) {
#pragma unroll
  for (int i = 0; 2 * i < lanes; ++i) best.pairs[i] = maths::max_of_pairs(best.pairs[i], other.pairs[i]);
}
#endif
