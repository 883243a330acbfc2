#include "backends/cpu/kernels/copy.hpp"

#include <cstring>
#include <utility>

#include "base/elements.hpp"

namespace ferrule::cpu {
namespace {

template <Index Size>
void copy_spaced(const char* from, Index from_step, char* to, Index to_step, Index count) {
#pragma GCC unroll 8
  for (Index i = 0; i < count; ++i) std::memcpy(to + i * to_step * Size, from + i * from_step * Size, Size);
}

void copy_line(const char* from, Index from_step, char* to, Index to_step, Index count, std::size_t size) {
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  if (from_step == 0 && to_step == 1 && size == 1) {
    std::memset(to, *from, count);
    return;
  }
  const auto copy = size == 1   ? copy_spaced<1>
                    : size == 2 ? copy_spaced<2>
                    : size == 4 ? copy_spaced<4>
                                : copy_spaced<8>;
  copy(from, from_step, to, to_step, count);
}

void convert_line(const Routines& simd, const TypedGrid& from, const TypedGrid& to, Index count) {
  if (from.grid.column == 1 && to.grid.column == 1) {
    return convert(simd, from.grid.data, from.dtype, to.grid.data, to.dtype, count);
  }
  constexpr Index chunk = 256;
  alignas(8) char before[chunk * 8];
  alignas(8) char after[chunk * 8];
  for (Index first = 0; first < count; first += chunk) {
    const Index length = std::min(chunk, count - first);
    copy_line(from.at(0, first).grid.data, from.grid.column, before, 1, length, size_of(from.dtype));
    convert(simd, before, from.dtype, after, to.dtype, length);
    copy_line(after, 1, to.at(0, first).grid.data, to.grid.column, length, size_of(to.dtype));
  }
}

TypedGrid turned(const TypedGrid& matrix) {
  return {{matrix.grid.data, matrix.grid.column, matrix.grid.row}, matrix.dtype};
}

}  // namespace

void convert(const Routines& simd, const void* from, DType from_type, void* to, DType to_type, Index count) {
  const Conversion conversion = simd.conversion_for(from_type, to_type);
  const Index whole = conversion != nullptr ? count & -simd.lanes : 0;
  if (whole > 0) conversion(from, to, whole);
  if (whole == count) return;
  convert_elements(static_cast<const char*>(from) + whole * size_of(from_type), from_type,
                   static_cast<char*>(to) + whole * size_of(to_type), to_type, count - whole);
}

void copy_grid(const Routines& simd, const TypedGrid& from, const TypedGrid& to, Index rows, Index columns) {
  if (from.dtype == to.dtype && (from.dtype == DType::f32 || size_of(from.dtype) == 4)) {
    return simd.copy({from.floats(), from.grid.row, from.grid.column}, {to.floats(), to.grid.row, to.grid.column}, rows,
                     columns);
  }
  if (to.grid.row == 1 && to.grid.column > 1 && rows > 1)
    return copy_grid(simd, turned(from), turned(to), columns, rows);
  const bool interleaves = (columns == 2 || columns == 3) && to.grid.row == columns;
  if (from.dtype == to.dtype && size_of(to.dtype) == 1 && from.grid.row == 1 && to.grid.column == 1 && rows >= 16 &&
      (columns >= 16 || interleaves)) {
    return simd.transpose_bytes(from.grid.data, from.grid.column, to.grid.data, to.grid.row, rows, columns);
  }
  const auto is_dense = [&](const TypedGrid& matrix) { return matrix.grid.column == 1 && matrix.grid.row == columns; };
  if (is_dense(from) && is_dense(to)) columns *= std::exchange(rows, 1);
  const bool turns = columns < 8 && rows > columns;
  if (turns) std::swap(rows, columns);
  for (Index row = 0; row < rows; ++row) {
    const TypedGrid source = (turns ? turned(from) : from).at(row, 0);
    const TypedGrid target = (turns ? turned(to) : to).at(row, 0);
    if (from.dtype == to.dtype) {
      copy_line(source.grid.data, source.grid.column, target.grid.data, target.grid.column, columns, size_of(to.dtype));
    } else {
      convert_line(simd, source, target, columns);
    }
  }
}

Copy::Copy(const Routines& simd, const Layout& from, const Layout& to)
    : simd_(&simd), from_(from.dtype), to_(to.dtype), tiling_({to, broadcast(from, to.shape)}) {}

void Copy::run(const void* from, void* to, ThreadPool& pool) const {
  pool.split(tiling_.count(), tiling_.tile_elements(), [&](Index first, Index last, int /*thread*/) {
    for (Index number = first; number < last; ++number) {
      const Tiling::Tile tile = tiling_.tile(number);
      copy_grid(*simd_, {tiling_.grid(1, const_cast<void*>(from), tile), from_}, {tiling_.grid(0, to, tile), to_},
                tile.rows, tile.columns);
    }
  });
}

PaddedCopy::PaddedCopy(const Routines& simd, const Layout& from, const Layout& to, const Shape& before) {
  const auto from_size = static_cast<Index>(size_of(from.dtype));
  const auto to_size = static_cast<Index>(size_of(to.dtype));
  // Each axis in turn gives up its two borders, and the target shrinks to what lies between them.
  Layout source = from;
  Layout target = to;
  source.offset = target.offset = 0;
  for (int axis = 0; axis < to.shape.rank(); ++axis) {
    const Index extent = to.shape[axis];
    const Index low = std::clamp<Index>(before[axis], 0, extent);
    const Index high = std::clamp(before[axis] + from.shape[axis], low, extent);
    for (const auto& [start, length] : {std::pair<Index, Index>{0, low}, {high, extent - high}}) {
      target.shape[axis] = length;
      if (target.shape.count() == 0) continue;
      parts_.push_back({Copy(simd, dense_layout({to.dtype, {}}), target), true, 0,
                        (target.offset + start * to.strides[axis]) * to_size});
    }
    source.shape[axis] = target.shape[axis] = high - low;
    source.offset += (low - before[axis]) * from.strides[axis];
    target.offset += low * to.strides[axis];
  }
  if (target.shape.count() == 0) return;
  parts_.push_back({Copy(simd, source, target), false, source.offset * from_size, target.offset * to_size});
}

void PaddedCopy::run(const void* from, const void* fill, void* to, ThreadPool& pool) const {
  for (const Part& part : parts_) {
    part.copy.run(part.fills ? fill : static_cast<const char*>(from) + part.from_byte,
                  static_cast<char*>(to) + part.to_byte, pool);
  }
}

}  // namespace ferrule::cpu
