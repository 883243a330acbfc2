// Routines that work along one line of neighbouring floats.
#pragma once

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

template <Fold fold>
void fold_each_row(Grid<const float> from, Index rows, Index columns, Grid<float> to) {
  for (Index r = 0; r < rows; ++r) {
    to.data[r * to.row] = fold_terms<fold>(from.data + r * from.row, columns, [](Vector x) { return x; });
  }
}

inline void fold_rows(Fold fold, Grid<const float> from, Index rows, Index columns, Grid<float> to) {
  (fold == Fold::sum   ? fold_each_row<Fold::sum>
   : fold == Fold::max ? fold_each_row<Fold::max>
   : fold == Fold::min ? fold_each_row<Fold::min>
                       : fold_each_row<Fold::product>)(from, rows, columns, to);
}

inline float fold_line(Fold fold, const float* from, Index count) {
  float result = 0;
  fold_rows(fold, {from}, 1, count, {&result});
  return result;
}

/// Four rows go together, so that no sum waits for itself. The last row stands in for those past the end.
inline void dot_rows(const float* line, Grid<const float> matrix, Index rows, Index depth, float* to) {
  const Index whole = depth / lanes * lanes;
  const Vector tail = load_first(line + whole, depth - whole);
  for (Index first = 0; first < rows; first += 4) {
    const float* row[4];
    Vector sums[4];
    FERRULE_UNROLL
    for (int r = 0; r < 4; ++r) {
      row[r] = matrix.data + std::min(first + r, rows - 1) * matrix.row;
      sums[r] = whole < depth ? tail * load_first(row[r] + whole, depth - whole) : all(0);
    }
    for (Index i = 0; i < whole; i += lanes) {
      FERRULE_UNROLL
      for (int r = 0; r < 4; ++r) sums[r] = hn::MulAdd(load(line + i), load(row[r] + i), sums[r]);
    }
    FERRULE_UNROLL
    for (int r = 0; r < 4; ++r) to[std::min(first + r, rows - 1)] = fold_lanes<Fold::sum>(sums[r]);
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

/// Short rows go through each pass several at a time, so that one's latencies hide behind another's work.
HWY_INLINE Index rows_together(Index columns) { return columns > 1024 ? 1 : columns > 256 ? 4 : 8; }

/// Stores exp((x - largest) * scale) along a line, and gives the sum.
HWY_INLINE float store_decays(const float* from, float* to, Index count, Vector largest, float scale) {
  const auto term = [&](Vector x) { return decay((x - largest) * all(scale)); };
  if (count < lanes) {
    const Vector terms = term(load_first(from, count));
    store_first(terms, to, count);
    return fold_lanes<Fold::sum>(hn::IfThenElseZero(hn::FirstN(tag, count), terms));
  }
  const Index whole = count & -lanes;
  const Vector last = whole < count ? term(load(from + count - lanes)) : all(0);
  Vector total = hn::IfThenZeroElse(hn::FirstN(tag, whole + lanes - count), last);
  // Blocks are summed apart, so that a long sum keeps its digits.
  for (Index first = 0; first < whole; first += 256 * lanes) {
    Vector sum = all(0);
    const auto body = [&]<class Several>(Index i, std::type_identity<Several>) __attribute__((always_inline)) {
      const Several x = Several::of([&](int v) { return (load(from + first + i + v * lanes) - largest) * all(scale); });
      const Several powers = power_of_two(x, log2_e);
      const Several terms = Several::of([&](int v) { return hn::IfThenZeroElse(x[v] < all(-87), powers[v]); });
      terms.store_at(to + first + i);
      FERRULE_UNROLL
      for (const Vector one : terms.each) sum = sum + one;
    };
    for_batches(std::min(256 * lanes, whole - first), body);
    total = total + sum;
  }
  if (whole < count) store(last, to + count - lanes);
  return fold_lanes<Fold::sum>(total);
}

/// The sum of the same terms, less 1. In a near certainty the largest are counted apart, since their 1 would swallow
/// the logarithm.
HWY_INLINE float sum_of_other_decays(const float* from, Index count, Vector largest, float scale) {
  const float total = fold_terms<Fold::sum>(from, count, [&](Vector x) { return decay((x - largest) * all(scale)); });
  if (total > 1.25F) return total - 1;
  const float ties =
      fold_terms<Fold::sum>(from, count, [&](Vector x) { return hn::IfThenElseZero(x == largest, all(1)); });
  const float rest = fold_terms<Fold::sum>(from, count, [&](Vector x) {
    return hn::IfThenZeroElse(x - largest == all(0), decay((x - largest) * all(scale)));
  });
  return rest + (ties - 1);
}

inline void softmax_few(Grid<const float> from, Grid<float> to, Index rows, SoftmaxRows job) {
  const auto source = [&](Index r) { return from.data + r * from.row; };
  const auto target = [&](Index r) { return to.data + r * to.row; };
  if (job.mask.data != nullptr || !(job.scale > 0)) {
    for (Index r = 0; r < rows; ++r) {
      const float* mask = job.mask.data != nullptr ? job.mask.data + r * job.mask.row : nullptr;
      fill_line(target(r), job.count,
                [&](auto read) { return hn::MulAdd(read(source(r)), all(job.scale), mask ? read(mask) : all(0)); });
    }
    from = {to.data, to.row};
    job.scale = 1;
  }
  float largest[8];
  HWY_ALIGN float sums[std::max<Index>(8, lanes)] = {};
  for (Index r = 0; r < rows; ++r) largest[r] = hn::GetLane(largest_of(source(r), job.count));
  if (!job.logarithm) {
    for (Index r = 0; r < rows; ++r)
      sums[r] = 1 / store_decays(source(r), target(r), job.count, all(largest[r]), job.scale);
    for (Index r = 0; r < rows; ++r) {
      fill_line(target(r), job.count, [&, inverse = all(sums[r])](auto read) { return read(target(r)) * inverse; });
    }
    return;
  }
  for (Index r = 0; r < rows; ++r) sums[r] = sum_of_other_decays(source(r), job.count, all(largest[r]), job.scale);
  for (Index r = 0; r < rows; r += lanes) {
    const Vector rest = load(sums + r);
    store(hn::IfThenElse(rest < all(1), log_near_one(rest), logarithm(rest + all(1))), sums + r);
  }
  for (Index r = 0; r < rows; ++r) {
    fill_line(target(r), job.count, [&, top = all(largest[r]), shift = all(sums[r])](auto read) {
      return (read(source(r)) - top) * all(job.scale) - shift;
    });
  }
}

inline void softmax(Grid<const float> from, Grid<float> to, Index rows, const SoftmaxRows& given) {
  SoftmaxRows job = given;
  const Index together = rows_together(job.count);
  for (Index r = 0; r < rows; r += together) {
    if (job.mask.data != nullptr) job.mask.data = given.mask.data + r * job.mask.row;
    softmax_few({from.data + r * from.row, from.row}, {to.data + r * to.row, to.row}, std::min(together, rows - r),
                job);
  }
}

HWY_INLINE void store_normalised(const float* from, float* to, const Normalise& job, Index row, float mean,
                                 float inverse) {
  const auto plain = [&](auto read) { return (read(from) - all(mean)) * all(inverse); };
  if (job.scale.data == nullptr && job.bias.data == nullptr) return fill_line(to, job.count, plain);
  const float* scale = job.scale.data != nullptr ? job.scale.data + row * job.scale.row : nullptr;
  const float* bias = job.bias.data != nullptr ? job.bias.data + row * job.bias.row : nullptr;
  if (scale != nullptr && bias != nullptr && job.scale.column == 1 && job.bias.column == 1) {
    return fill_line(to, job.count, [&](auto read) { return plain(read) * read(scale) + read(bias); });
  }
  fill_line(to, job.count, [&](auto read) {
    Vector y = plain(read);
    if (scale != nullptr) y = y * (job.scale.column == 0 ? all(*scale) : read(scale));
    if (bias != nullptr) y = y + (job.bias.column == 0 ? all(*bias) : read(bias));
    return y;
  });
}

inline void normalise(Grid<const float> from, Grid<float> to, Index rows, const Normalise& given) {
  const Normalise job = given;
  const Index together = rows_together(job.count);
  const Vector count = all(static_cast<float>(job.count));
  for (Index first = 0; first < rows; first += together) {
    const Index few = std::min(together, rows - first);
    const float* source = from.data + first * from.row;
    HWY_ALIGN float means[std::max<Index>(8, lanes)] = {};
    HWY_ALIGN float spreads[std::max<Index>(8, lanes)] = {};
    if (job.centre) fold_each_row<Fold::sum>({source, from.row}, few, job.count, {means, 1});
    for (Index r = 0; r < few; r += lanes) store(load(means + r) / count, means + r);
    for (Index r = 0; r < few; ++r) {
      const Vector mean = all(means[r]);
      spreads[r] =
          fold_terms<Fold::sum>(source + r * from.row, job.count, [&](Vector x) { return (x - mean) * (x - mean); });
    }
    for (Index r = 0; r < few; r += lanes)
      store(all(1) / hn::Sqrt(load(spreads + r) / count + all(job.epsilon)), spreads + r);
    for (Index r = 0; r < few; ++r) {
      store_normalised(source + r * from.row, to.data + (first + r) * to.row, job, first + r, means[r], spreads[r]);
    }
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
