// Strided tensors as a kernel sees them. `Recipe` on the host chooses the types and fills in the fields.
#pragma once

#include "maths.cuh"

/// i32, unless some tensor of the kernel is too large for that.
typedef OFFSET Offset;

/// Constants, one for each axis.
template <int... values>
struct List {
  static DEVICE constexpr int at(int axis) {
    const int all[] = {values...};
    return all[axis];
  }
};

/// Along the axis of a view's lanes it counts packets.
template <int rank>
struct Position {
  int at[rank];
  DEVICE int& operator[](int axis) { return at[axis]; }
  DEVICE int operator[](int axis) const { return at[axis]; }
};

/// Numbers the positions along `axes`, of which the last changes fastest.
template <int... axes>
struct Space {
  static constexpr int rank = sizeof...(axes);
  Divisor extents[rank];
  u32 count;

  /// Other axes are left as they are.
  template <int all>
  DEVICE void locate(u32 index, Position<all>& at) const {
#pragma unroll
    for (int i = rank - 1; i > 0; --i) at[List<axes...>::at(i)] = extents[i].peel(index);
    at[List<axes...>::at(0)] = index;
  }
};

/// A Space that every other step of a plan numbers backwards, so that it starts on what is still in L2.
template <int... axes>
struct Sweep : Space<axes...> {
  u32 backwards;

  template <int all>
  DEVICE void locate(u32 index, Position<all>& at) const {
    Space<axes...>::locate(backwards ? this->count - 1 - index : index, at);
  }
};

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

/// A positive `width` is the number of neighbouring lanes that move in one access. With 0 all lanes are one
/// element, and with -1 they lie `lane_stride` apart.
template <class T, int axes, int lane_count, int width>
struct View {
  typedef T Element;
  typedef Packet<T, lane_count> Lanes;
  static constexpr int rank = axes, lanes = lane_count;
  T* data;
  i64 strides[axes];
  i64 lane_stride;

  DEVICE Offset stride(int axis) const { return (Offset)strides[axis]; }
  DEVICE Offset offset(const Position<axes>& at) const {
    Offset sum = 0;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) sum += at[axis] * stride(axis);
    return sum;
  }

  DEVICE Lanes load(Offset first) const {
    Lanes packet;
    if (width > 0) {
      packet.template read<(width > 0 ? width : 1)>(data + first);
    } else {
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) packet.set(lane, data[first + (width ? lane * (Offset)lane_stride : 0)]);
    }
    return packet;
  }
  DEVICE Lanes load(const Position<axes>& at) const { return load(offset(at)); }
  /// The choice is between raw bits, so that it does not have to wait for the load.
  DEVICE Lanes load_if(bool wanted, Offset first, Lanes otherwise = Lanes()) const {
    if (wanted) otherwise = load(first);
    return otherwise;
  }

  DEVICE void store(const Position<axes>& at, const Lanes& packet) const {
    T* const target = data + offset(at);
    if (width > 0) {
      packet.template write<(width > 0 ? width : 1)>(target);
    } else {
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) target[lane * (Offset)lane_stride] = packet.element(lane);
    }
  }
};

DEVICE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE bool within(int index, int extent) { return (u32)index < (u32)extent; }
