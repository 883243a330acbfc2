// Moving elements between any layouts and types.
#pragma once

#include "backends/cpu/kernels/walk.hpp"
#include "base/thread_pool.hpp"

namespace ferrule::cpu {

/// A matrix of elements of any type. Its strides are in elements.
struct TypedGrid {
  Grid<char> grid;
  DType dtype = DType::f32;

  static TypedGrid of(const float* data, Index row, Index column) {
    return {{reinterpret_cast<char*>(const_cast<float*>(data)), row, column}};
  }
  TypedGrid at(Index row, Index column) const {
    const auto size = dtype == DType::f32 ? 4 : static_cast<Index>(size_of(dtype));
    return {{grid.data + (row * grid.row + column * grid.column) * size, grid.row, grid.column}, dtype};
  }
  float* floats() const { return reinterpret_cast<float*>(grid.data); }
};

/// Of neighbouring elements.
void convert(const Routines& simd, const void* from, DType from_type, void* to, DType to_type, Index count);
void copy_grid(const Routines& simd, const TypedGrid& from, const TypedGrid& to, Index rows, Index columns);

class Copy {
 public:
  /// `from` broadcasts to the shape of `to`, which has elements.
  Copy(const Routines& simd, const Layout& from, const Layout& to);
  void run(const void* from, void* to, ThreadPool& pool) const;

 private:
  const Routines* simd_;
  DType from_;
  DType to_;
  Tiling tiling_;
};

/// Puts a tensor at `before` in another of the same rank, crops what sticks out, and fills the rest with one value.
class PaddedCopy {
 public:
  PaddedCopy(const Routines& simd, const Layout& from, const Layout& to, const Shape& before);
  /// `fill` is one element of the target's type.
  void run(const void* from, const void* fill, void* to, ThreadPool& pool) const;

 private:
  struct Part {
    Copy copy;
    bool fills = false;
    Index from_byte = 0;
    Index to_byte = 0;
  };
  std::vector<Part> parts_;
};

}  // namespace ferrule::cpu
