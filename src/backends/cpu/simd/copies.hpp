// Copies of matrices between layouts, and resampling along a line.
#pragma once

#include <cstring>

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

inline void copy_singly(Grid<const float> from, Grid<float> to, Index rows, Index columns) {
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(from.row, from.column);
    std::swap(to.row, to.column);
  }
  for (Index r = 0; r < rows; ++r) {
    const float* source = from.data + r * from.row;
    float* target = to.data + r * to.row;
    Index c = 0;
    if (from.column == 2 && to.column == 1 && columns > lanes) {
      // The last vector overlaps the one before, and leaves the last element, after which nothing may be read.
      for (Index next = 0; c < columns - 1; next += lanes) {
        const Index at = std::min(next, columns - 1 - lanes);
        store(hn::ConcatEven(tag, load(source + 2 * at + lanes), load(source + 2 * at)), target + at);
        c = at + lanes;
      }
    }
#pragma GCC unroll 4
    for (; c < columns; ++c) std::memcpy(target + c * to.column, source + c * from.column, sizeof(float));
  }
}

/// Four neighbours in each block of four lanes, with `apart` floats between those of one block and the next.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D type, const float* from, Index apart) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(type, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(type, load_quads(half, from + hn::MaxLanes(half) / 4 * apart, apart),
                       load_quads(half, from, apart));
  }
}

/// Four rows of `Columns` elements.
template <int Columns>
HWY_INLINE void transpose_block(const float* from, Index from_column, float* to, Index to_row) {
  const hn::FixedTag<float, Columns> wide;
  const auto read = [&](Index i) { return load_quads(wide, from + i * from_column, 4 * from_column); };
  const auto low02 = hn::InterleaveLower(wide, read(0), read(2));
  const auto low13 = hn::InterleaveLower(wide, read(1), read(3));
  const auto high02 = hn::InterleaveUpper(wide, read(0), read(2));
  const auto high13 = hn::InterleaveUpper(wide, read(1), read(3));
  hn::StoreU(hn::InterleaveLower(wide, low02, low13), wide, to);
  hn::StoreU(hn::InterleaveUpper(wide, low02, low13), wide, to + to_row);
  hn::StoreU(hn::InterleaveLower(wide, high02, high13), wide, to + 2 * to_row);
  hn::StoreU(hn::InterleaveUpper(wide, high02, high13), wide, to + 3 * to_row);
}

/// Rows or columns that lie far apart may share a few sets of the cache, so whole lines of the side that lies further
/// apart are finished before others are begun. The blocks at the edges overlap their neighbours.
template <int Columns>
void transpose(const float* from, Index from_column, float* to, Index to_row, Index rows, Index columns) {
  const auto block = [&](Index row, Index column) __attribute__((always_inline)) {
    const Index r = std::min(row, rows - 4);
    const Index c = std::min(column, columns - Columns);
    transpose_block<Columns>(from + c * from_column + r, from_column, to + r * to_row + c, to_row);
  };
  if (std::abs(from_column) > std::abs(to_row)) {
    for (Index column = 0; column < columns; column += Columns) {
      for (Index row = 0; row < rows; row += 4) block(row, column);
    }
    return;
  }
  for (Index row = 0; row < rows; row += 4) {
    for (Index column = 0; column < columns; column += Columns) block(row, column);
  }
}

/// Two or three lines as the columns of one matrix, as in a channel shuffle, a DepthToSpace or an image's colours.
template <class D, class T>
void interleave(D type, const T* from, Index from_line, Index lines, T* to, Index count) {
  const auto width = static_cast<Index>(hn::Lanes(type));
  for (Index i = 0; i < count; i += width) {
    const Index at = std::min(i, count - width);
    const auto read = [&](Index line) { return hn::LoadU(type, from + line * from_line + at); };
    lines == 2 ? hn::StoreInterleaved2(read(0), read(1), type, to + 2 * at)
               : hn::StoreInterleaved3(read(0), read(1), read(2), type, to + 3 * at);
  }
}

template <int Columns>
void copy_lines(Grid<const float> from, Grid<float> to, Index rows, Index columns) {
  const hn::FixedTag<float, Columns> wide;
  for (Index r = 0; r < rows; ++r) {
    const float* source = from.data + r * from.row;
    float* target = to.data + r * to.row;
    // The C library writes long runs without reading their cache lines first.
    if (from.column == 1 && columns >= 1024) {
      std::memcpy(target, source, columns * sizeof(float));
      continue;
    }
    const auto read = [&](Index at) {
      return from.column == 0 ? hn::Set(wide, *source) : hn::LoadU(wide, source + at);
    };
    for (Index at = 0; at + Columns < columns; at += Columns) hn::StoreU(read(at), wide, target + at);
    hn::StoreU(read(columns - Columns), wide, target + columns - Columns);
  }
}

inline void copy_matrix(Grid<const float> from, Grid<float> to, Index rows, Index columns) {
  constexpr int middling = std::min<Index>(lanes, 8);
  if (to.row == 1 && to.column != 1 && rows > 1) {
    std::swap(rows, columns);
    std::swap(from.row, from.column);
    std::swap(to.row, to.column);
  }
  if (to.column == 1 && (from.column == 1 || from.column == 0) && columns >= 4) {
    (columns >= lanes      ? copy_lines<lanes>
     : columns >= middling ? copy_lines<middling>
                           : copy_lines<4>)(from, to, rows, columns);
  } else if (to.column == 1 && from.row == 1 && rows >= 4 && columns >= 4) {
    (columns >= lanes      ? transpose<lanes>
     : columns >= middling ? transpose<middling>
                           : transpose<4>)(from.data, from.column, to.data, to.row, rows, columns);
  } else if (to.column == 1 && from.row == 1 && rows >= lanes && (columns == 2 || columns == 3) && to.row == columns) {
    interleave(tag, from.data, from.column, columns, to.data, rows);
  } else {
    copy_singly(from, to, rows, columns);
  }
}

inline void accumulate(Grid<const float> from, Grid<float> to, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    const float* source = from.data + r * from.row;
    float* target = to.data + r * to.row;
    Index c = 0;
    if (to.column == 1) {
      for (; c + lanes <= columns; c += lanes) store(load(target + c) + load(source + c), target + c);
      const Index rest = columns - c;
      if (rest > 0) store_first(load_first(target + c, rest) + load_first(source + c, rest), target + c, rest);
      continue;
    }
    for (; c < columns; ++c) target[c * to.column] += source[c];
  }
}

inline void transpose_bytes(const char* from, Index from_column, char* to, Index to_row, Index rows, Index columns) {
  constexpr int side = 16;
  const hn::FixedTag<std::uint8_t, side> bytes;
  if (columns < side) {
    return interleave(bytes, reinterpret_cast<const std::uint8_t*>(from), from_column, columns,
                      reinterpret_cast<std::uint8_t*>(to), rows);
  }
  for (Index column = 0; column < columns; column += side) {
    for (Index row = 0; row < rows; row += side) {
      const Index r = std::min(row, rows - side);
      const Index c = std::min(column, columns - side);
      hn::Vec<decltype(bytes)> lines[2][side];
      FERRULE_UNROLL
      for (int i = 0; i < side; ++i) {
        lines[0][i] = hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(from + (c + i) * from_column + r));
      }
      FERRULE_UNROLL
      for (int round = 0; round < 4; ++round) {
        const auto& before = lines[round % 2];
        FERRULE_UNROLL
        for (int i = 0; i < side / 2; ++i) {
          lines[1 - round % 2][2 * i] = hn::InterleaveLower(bytes, before[i], before[i + side / 2]);
          lines[1 - round % 2][2 * i + 1] = hn::InterleaveUpper(bytes, before[i], before[i + side / 2]);
        }
      }
      FERRULE_UNROLL
      for (int i = 0; i < side; ++i)
        hn::StoreU(lines[0][i], bytes, reinterpret_cast<std::uint8_t*>(to + (r + i) * to_row + c));
    }
  }
}

inline void resample_line(const float* from, float* to, const LineTaps& given) {
  const LineTaps line = given;
  const std::int32_t* places = line.places;
  const float* weights = line.weights;
  for (Index i = 0; i < line.outputs; i += lanes) {
    const Vector window = load(from + line.starts[i / lanes]);
    const auto read = [&] { return hn::TableLookupLanes(window, hn::SetTableIndices(tag, places)); };
    Vector sum = read() * load(weights);
    for (Index tap = 1; places += lanes, weights += lanes, tap < line.taps; ++tap) {
      sum = hn::MulAdd(read(), load(weights), sum);
    }
    store(sum, to + std::min(i, line.outputs - lanes));
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
