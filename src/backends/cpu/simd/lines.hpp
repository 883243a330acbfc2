// Routines that work along one line of neighbouring floats, and the copy of a matrix.
#pragma once

#include <cstring>

#include "backends/cpu/simd/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <Fold fold>
inline constexpr float neutral = fold == Fold::sum       ? 0
                                 : fold == Fold::product ? 1
                                 : fold == Fold::max     ? -infinity
                                                         : infinity;

template <Fold fold>
HWY_INLINE float fold_lanes(Vector value) {
  if constexpr (fold == Fold::sum) return hn::GetLane(hn::SumOfLanes(tag, value));
  if constexpr (fold == Fold::product) {
    HWY_ALIGN float spilled[lanes];
    store(value, spilled);
    float product = 1;
    for (const float factor : spilled) product *= factor;
    return product;
  }
  if (!hn::AllFalse(tag, hn::IsNaN(value))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(fold == Fold::max ? hn::MaxOfLanes(tag, value) : hn::MinOfLanes(tag, value));
}

/// Folds `term(x)` over a line. Blocks are folded apart, so that a long sum keeps its digits.
template <Fold fold, class Term>
HWY_INLINE float fold_terms(const float* from, Index count, const Term& term) {
  constexpr Index block = 512 * lanes;
  const Vector nothing = all(neutral<fold>);
  Vector total = nothing;
  Index i = 0;
  while (i + 4 * lanes <= count) {
    Vector parts[4] = {nothing, nothing, nothing, nothing};
    for (const Index end = std::min(i + block, count); i + 4 * lanes <= end; i += 4 * lanes) {
      FERRULE_UNROLL
      for (int v = 0; v < 4; ++v) parts[v] = folded<fold>(parts[v], term(load(from + i + v * lanes)));
    }
    total = folded<fold>(total, folded<fold>(folded<fold>(parts[0], parts[1]), folded<fold>(parts[2], parts[3])));
  }
  for (; i + lanes <= count; i += lanes) total = folded<fold>(total, term(load(from + i)));
  if (count < lanes) {
    total = hn::IfThenElse(hn::FirstN(tag, count), term(load_first(from, count)), nothing);
  } else if (i < count) {
    const Vector last = term(load(from + count - lanes));
    total = folded<fold>(total, hn::IfThenElse(hn::FirstN(tag, i + lanes - count), nothing, last));
  }
  return fold_lanes<fold>(total);
}

inline float fold_line(Fold fold, const float* from, Index count) {
  const auto itself = [](Vector x) { return x; };
  if (fold == Fold::sum) return fold_terms<Fold::sum>(from, count, itself);
  if (fold == Fold::max) return fold_terms<Fold::max>(from, count, itself);
  if (fold == Fold::min) return fold_terms<Fold::min>(from, count, itself);
  return fold_terms<Fold::product>(from, count, itself);
}

inline void dot_rows(const float* line, Grid<const float> matrix, Index rows, Index depth, float* to) {
  const Index whole = depth / lanes * lanes;
  const Vector tail = load_first(line + whole, depth - whole);
  for (Index r = 0; r < rows; ++r) {
    const float* row = matrix.data + r * matrix.row;
    Vector sum = whole < depth ? tail * load_first(row + whole, depth - whole) : all(0);
    for (Index i = 0; i < whole; i += lanes) sum = hn::MulAdd(load(line + i), load(row + i), sum);
    to[r] = fold_lanes<Fold::sum>(sum);
  }
}

/// Stores `make(read)` along a line, where `read(pointer)` gives the same place of any other line.
template <class Make>
HWY_INLINE void fill_line(float* to, Index count, const Make& make) {
  if (count < lanes) return store_first(make([&](const float* from) { return load_first(from, count); }), to, count);
  // The last vector may overlap the one before, so it is made before anything is overwritten.
  const Vector last = make([&](const float* from) { return load(from + count - lanes); });
  for (Index i = 0; i + lanes < count; i += lanes)
    store(make([i](const float* from) { return load(from + i); }), to + i);
  store(last, to + count - lanes);
}

/// It may pass over a NaN.
HWY_INLINE Vector largest_of(const float* from, Index count) {
  Vector largest[2] = {count < lanes ? load_first(from, count, -infinity) : load(from + count - lanes)};
  largest[1] = largest[0];
  Index i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    for (int v = 0; v < 2; ++v) largest[v] = hn::Max(largest[v], load(from + i + v * lanes));
  }
  if (i + lanes <= count) largest[0] = hn::Max(largest[0], load(from + i));
  return hn::MaxOfLanes(tag, hn::Max(largest[0], largest[1]));
}

inline void softmax(const float* from, float* to, Index count, float scale, const float* mask, bool logarithm) {
  if (mask != nullptr || !(scale > 0)) {
    fill_line(to, count, [&](auto read) { return hn::MulAdd(read(from), all(scale), mask ? read(mask) : all(0)); });
    from = to;
    scale = 1;
  }
  const Vector largest = largest_of(from, count);
  const Vector factor = all(scale);
  if (logarithm) {
    // The largest elements are counted apart, since their 1 would swallow the logarithm of a near certainty.
    const float ties =
        fold_terms<Fold::sum>(from, count, [&](Vector x) { return hn::IfThenElseZero(x == largest, all(1)); });
    const float rest = fold_terms<Fold::sum>(from, count, [&](Vector x) {
      return hn::IfThenZeroElse(x - largest == all(0), exponential((x - largest) * factor));
    });
    const Vector shift = all(std::log1p(rest + (ties - 1)));
    return fill_line(to, count, [&](auto read) { return (read(from) - largest) * factor - shift; });
  }
  fill_line(to, count, [&](auto read) { return decay((read(from) - largest) * factor); });
  const Vector inverse = all(1 / fold_terms<Fold::sum>(to, count, [](Vector x) { return x; }));
  fill_line(to, count, [&](auto read) { return read(to) * inverse; });
}

inline void normalise(const float* from, float* to, const Normalise& given) {
  const Normalise job = given;
  const auto count = static_cast<float>(job.count);
  const Vector mean = all(job.centre ? fold_line(Fold::sum, from, job.count) / count : 0);
  const float squares = fold_terms<Fold::sum>(from, job.count, [&](Vector x) { return (x - mean) * (x - mean); });
  const Vector inverse = all(1 / std::sqrt(squares / count + job.epsilon));
  fill_line(to, job.count, [&](auto read) {
    Vector y = (read(from) - mean) * inverse;
    if (job.scale != nullptr) y = y * (job.scale_step == 0 ? all(*job.scale) : read(job.scale));
    if (job.bias != nullptr) y = y + (job.bias_step == 0 ? all(*job.bias) : read(job.bias));
    return y;
  });
}

inline void copy_singly(Grid<const float> from, Grid<float> to, Index rows, Index columns) {
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(from.row, from.column);
    std::swap(to.row, to.column);
  }
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < columns; ++c) {
      std::memcpy(to.data + r * to.row + c * to.column, from.data + r * from.row + c * from.column, sizeof(float));
    }
  }
}

/// In blocks of 4x4; those at the edges overlap their neighbours.
inline void transpose(const float* from, Index from_column, float* to, Index to_row, Index rows, Index columns) {
  const hn::FixedTag<float, 4> four;
  for (Index row = 0; row < rows; row += 4) {
    const Index r = std::min(row, rows - 4);
    for (Index column = 0; column < columns; column += 4) {
      const Index c = std::min(column, columns - 4);
      const auto read = [&](Index i) { return hn::LoadU(four, from + (c + i) * from_column + r); };
      const auto low02 = hn::InterleaveLower(four, read(0), read(2));
      const auto low13 = hn::InterleaveLower(four, read(1), read(3));
      const auto high02 = hn::InterleaveUpper(four, read(0), read(2));
      const auto high13 = hn::InterleaveUpper(four, read(1), read(3));
      float* target = to + r * to_row + c;
      hn::StoreU(hn::InterleaveLower(four, low02, low13), four, target);
      hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, target + to_row);
      hn::StoreU(hn::InterleaveLower(four, high02, high13), four, target + 2 * to_row);
      hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, target + 3 * to_row);
    }
  }
}

inline void copy_matrix(Grid<const float> from, Grid<float> to, Index rows, Index columns) {
  if (to.column == 1 && (from.column == 1 || from.column == 0) && columns >= lanes) {
    for (Index r = 0; r < rows; ++r) {
      const float* source = from.data + r * from.row;
      for (Index column = 0; column < columns; column += lanes) {
        const Index at = std::min(column, columns - lanes);
        store(from.column == 0 ? all(*source) : load(source + at), to.data + r * to.row + at);
      }
    }
  } else if (to.column == 1 && from.row == 1 && rows >= 4 && columns >= 4) {
    transpose(from.data, from.column, to.data, to.row, rows, columns);
  } else {
    copy_singly(from, to, rows, columns);
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
