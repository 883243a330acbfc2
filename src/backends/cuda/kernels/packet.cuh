// A few neighbouring elements in registers, and their moves to and from memory. Elements of one or two bytes stay
// packed in words, as the tensor cores and the conversions want them.
//
// `of` converts values of any type. `nearest` is for floats, and rounds them even to integer codes.
#pragma once

#include "maths.cuh"

/// The elements that one thread takes together.
template <class T, int lanes>
struct Packet {
  T at[lanes];

  DEVICE T element(int lane) const { return at[lane]; }
  DEVICE void set(int lane, T element) { at[lane] = element; }
  DEVICE Value<T> operator[](int lane) const { return value_of(at[lane]); }
  DEVICE float real(int lane) const { return (*this)[lane]; }
  template <class V>
  static DEVICE Packet of(const V (&values)[lanes]) {
    Packet packet;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) packet.at[lane] = convert<T>(values[lane]);
    return packet;
  }
  static DEVICE Packet nearest(const float (&values)[lanes]) { return of(values); }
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

/// `Bits` is the unsigned type of T's size.
template <class T, class Bits, int lanes>
struct PackedWords {
  static constexpr int per_word = 4 / sizeof(T), count = (lanes + per_word - 1) / per_word;
  u32 words[count];

  DEVICE T element(int lane) const { return bit_cast<T>((Bits)(words[lane / per_word] >> shift(lane))); }
  /// Lanes must be set in rising order.
  DEVICE void set(int lane, T element) {
    const u32 bits = bit_cast<Bits>(element);
    words[lane / per_word] = lane % per_word ? words[lane / per_word] | bits << shift(lane) : bits;
  }
  template <int width>
  DEVICE void read(const T* source) {
    typedef Vector<u32, (width + per_word - 1) / per_word> Part;
#pragma unroll
    for (int first = 0; first < lanes; first += width < per_word ? 1 : width) {
      if (width < per_word) {
        set(first, source[first]);
      } else {
        const Part part = *(const Part*)(source + first);
#pragma unroll
        for (int i = 0; per_word * i < width; ++i) words[first / per_word + i] = part.at[i];
      }
    }
  }
  template <int width>
  DEVICE void write(T* target) const {
    typedef Vector<u32, (width + per_word - 1) / per_word> Part;
#pragma unroll
    for (int first = 0; first < lanes; first += width < per_word ? 1 : width) {
      if (width < per_word) {
        target[first] = element(first);
      } else {
        Part part;
#pragma unroll
        for (int i = 0; per_word * i < width; ++i) part.at[i] = words[first / per_word + i];
        *(Part*)(target + first) = part;
      }
    }
  }

 private:
  static DEVICE int shift(int lane) { return lane % per_word * 8 * sizeof(T); }
};

DEVICE u32 pack_pair(f16, float low, float high) { return pack_halves(low, high); }
DEVICE u32 pack_pair(bf16, float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return convert<bf16>(low).bits | (u32)convert<bf16>(high).bits << 16;
#endif
}

template <class T, int lanes>
struct HalfPacket : PackedWords<T, u16, lanes> {
  DEVICE float operator[](int lane) const { return to_float(this->element(lane)); }
  DEVICE float real(int lane) const { return (*this)[lane]; }
  template <class V>
  static DEVICE Packet<T, lanes> of(const V (&values)[lanes]) {
    Packet<T, lanes> packet;
#pragma unroll
    for (int lane = 0; lane < lanes; lane += 2)
      packet.words[lane / 2] = pack_pair(T(), values[lane], values[lane + 1 < lanes ? lane + 1 : lane]);
    return packet;
  }
  static DEVICE Packet<T, lanes> nearest(const float (&values)[lanes]) { return of(values); }
};

template <class T, int lanes>
struct CodePacket : PackedWords<T, u8, lanes> {
  DEVICE Value<T> operator[](int lane) const { return value_of(this->element(lane)); }
  DEVICE float real(int lane) const { return Code<T>::real(this->words[lane / 4], lane % 4); }
  template <class V>
  static DEVICE Packet<T, lanes> of(const V (&values)[lanes]) {
    Packet<T, lanes> packet;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) packet.set(lane, convert<T>(values[lane]));
    return packet;
  }
  static DEVICE Packet<T, lanes> of(const Unrounded<T> (&values)[lanes]) { return nearest(values); }
  template <class Real>
  static DEVICE Packet<T, lanes> nearest(const Real (&values)[lanes]) {
    const auto at = [&](int lane) { return lane < lanes ? unrounded(values[lane < lanes ? lane : 0]) : 0.f; };
    Packet<T, lanes> packet;
#pragma unroll
    for (int lane = 0; lane < lanes; lane += 4)
      packet.words[lane / 4] = Code<T>::pack(at(lane), at(lane + 1), at(lane + 2), at(lane + 3));
    return packet;
  }
};

template <int lanes>
struct Packet<f16, lanes> : HalfPacket<f16, lanes> {};
template <int lanes>
struct Packet<bf16, lanes> : HalfPacket<bf16, lanes> {};
template <int lanes>
struct Packet<i8, lanes> : CodePacket<i8, lanes> {};
template <int lanes>
struct Packet<u8, lanes> : CodePacket<u8, lanes> {};
template <int lanes>
struct Packet<e4m3, lanes> : CodePacket<e4m3, lanes> {};
template <int lanes>
struct Packet<e5m2, lanes> : CodePacket<e5m2, lanes> {};

template <class T, int lanes, class V>
DEVICE Packet<T, lanes> filled(V value) {
  V values[lanes];
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) values[lane] = value;
  return Packet<T, lanes>::of(values);
}

/// The running maximum of packets, lane by lane. It passes on a NaN.
template <class T, int lanes>
struct PacketMaximum {
  Packet<T, lanes> best;

  static DEVICE PacketMaximum of(const Packet<T, lanes>& packet) { return {packet}; }
  DEVICE void add(const PacketMaximum& other) {
    Value<T> larger[lanes];
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) larger[lane] = maths::max(best[lane], other.best[lane]);
    best = Packet<T, lanes>::of(larger);
  }
  DEVICE Packet<T, lanes> result() const { return best; }
};

#if __CUDA_ARCH__ >= 800
template <int lanes>
struct PacketMaximum<f16, lanes> {
  Packet<f16, lanes> best;

  static DEVICE PacketMaximum of(const Packet<f16, lanes>& packet) { return {packet}; }
  DEVICE void add(const PacketMaximum& other) {
#pragma unroll
    for (int i = 0; 2 * i < lanes; ++i) best.words[i] = maths::max_of_pairs(best.words[i], other.best.words[i]);
  }
  DEVICE Packet<f16, lanes> result() const { return best; }
};
#endif

/// No card compares bytes four at a time. But a pair of halves has the order of their high bytes, so the odd and the
/// even lanes take turns in that place. Flipping `sign` orders signed codes like unsigned ones.
template <class T, int lanes, u32 sign>
struct ByteMaximum {
  static constexpr int count = (lanes + 3) / 4;
  u32 odd[count], even[count];

  static DEVICE PacketMaximum<T, lanes> of(const Packet<T, lanes>& packet) {
    PacketMaximum<T, lanes> maximum;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      maximum.odd[i] = packet.words[i] ^ sign;
      maximum.even[i] = maximum.odd[i] << 8;
    }
    return maximum;
  }
  DEVICE void add(const ByteMaximum& other) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      odd[i] = __vmaxu2(odd[i], other.odd[i]);
      even[i] = __vmaxu2(even[i], other.even[i]);
    }
  }
  DEVICE Packet<T, lanes> result() const {
    Packet<T, lanes> packet;
#pragma unroll
    for (int i = 0; i < count; ++i) packet.words[i] = __byte_perm(even[i], odd[i], 0x7351) ^ sign;
    return packet;
  }
};
template <int lanes>
struct PacketMaximum<u8, lanes> : ByteMaximum<u8, lanes, 0> {};
template <int lanes>
struct PacketMaximum<i8, lanes> : ByteMaximum<i8, lanes, 0x80808080> {};
