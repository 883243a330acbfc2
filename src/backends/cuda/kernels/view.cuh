// Strided tensors as a kernel sees them. `Recipe` on the host chooses the types and fills in the fields.
#pragma once

#include "packet.cuh"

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
