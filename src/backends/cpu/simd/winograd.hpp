// One-dimensional Winograd transforms, derived at compile time from their interpolation points.
//
// With Q(x) the product of (x^2 - a^2) over the pairs of points +a and -a, and Qa the same without the pair of a:
// the input's factors for +-a are those of (x +- a) Qa(x), times x if 0 is a point too, and Q gives those for 0 and
// for infinity. The filter is evaluated at each point. All divisions are left to the output's factors.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

constexpr double power(double base, int exponent) { return exponent == 0 ? 1 : base * power(base, exponent - 1); }

/// Positions go +a, -a for each pair, then 0 if `Whole` is even, then infinity. With fewer `Points` it takes only the
/// first pairs, and leaves 0 out if they are odd. Each point keeps its position, and so its transformed filter.
template <int Points, int Whole = Points>
struct Interpolation {
  static_assert(Points % 2 == 1 || Whole % 2 == 0);
  static constexpr int pairs = (Points - 1) / 2;
  static constexpr int zero = 1 - Points % 2;
  static constexpr int at_zero = Whole - 2;
  static constexpr int at_infinity = Whole - 1;
  static constexpr unsigned used = ((1U << 2 * pairs) - 1) | unsigned{zero} << at_zero | 1U << at_infinity;
  static constexpr int most_powers = 8;

  /// Points near 1 and their reciprocals lose the fewest digits.
  static constexpr double point(int pair) {
    return (Whole - 1) / 2 == 2 ? std::array{0.75, 1.5}[pair] : std::array{1.0, 2.0, 0.5}[pair];
  }

  /// The factors of Q in rising powers of x^2, without the pair `skipped`.
  static constexpr std::array<double, 5> factors(int skipped) {
    std::array<double, 5> result{1};
    for (int pair = 0; pair < pairs; ++pair) {
      for (int k = 4; k >= 0 && pair != skipped; --k) {
        result[k] = (k > 0 ? result[k - 1] : 0) - power(point(pair), 2) * result[k];
      }
    }
    return result;
  }

  struct Tables {
    float whole[5];
    float without[3][5];
    float powers[3][most_powers];
    float output[3][most_powers];
  };

  static constexpr Tables tables = [] {
    Tables result{};
    for (int k = 0; k < 5; ++k) result.whole[k] = static_cast<float>(factors(-1)[k]);
    for (int pair = 0; pair < pairs; ++pair) {
      const double a = point(pair);
      double divisor = 0;
      for (int k = 0; k < 5; ++k) {
        result.without[pair][k] = static_cast<float>(factors(pair)[k]);
        divisor += 2 * power(a, 2 * k + 1 + zero) * factors(pair)[k];
      }
      for (int k = 0; k < most_powers; ++k) {
        result.powers[pair][k] = static_cast<float>(power(a, k));
        result.output[pair][k] = static_cast<float>(power(a, k) / divisor);
      }
    }
    return result;
  }();

  /// The sum of `factor[k] * x[2 k]` for k up to `degree`, whose factor is 1.
  static HWY_INLINE Vector monic(const float* factor, int degree, const Vector* x) {
    Vector sum = x[2 * degree];
    FERRULE_UNROLL
    for (int k = 0; k < degree; ++k) sum = scaled_add(factor[k], x[2 * k], sum);
    return sum;
  }

  static HWY_INLINE Vector scaled_add(float factor, Vector x, Vector sum) {
    return factor == 1 ? sum + x : factor == -1 ? sum - x : hn::MulAdd(all(factor), x, sum);
  }
  static HWY_INLINE Vector scaled_subtract(float factor, Vector x, Vector sum) {
    return factor == 1 ? sum - x : hn::NegMulAdd(all(factor), x, sum);
  }

  /// Of the points but infinity, which do not read the last input.
  static HWY_INLINE void finite_input(const Vector* x, float* to, Index step) {
    FERRULE_UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      const Vector low = monic(tables.without[pair], pairs - 1, x + zero);
      const Vector high = monic(tables.without[pair], pairs - 1, x + zero + 1);
      store(scaled_add(tables.powers[pair][1], low, high), to + 2 * pair * step);
      store(scaled_subtract(tables.powers[pair][1], low, high), to + (2 * pair + 1) * step);
    }
    if (zero == 1) store(monic(tables.whole, pairs, x), to + at_zero * step);
  }

  static HWY_INLINE void input(const Vector* x, float* to, Index step) {
    finite_input(x, to, step);
    store(monic(tables.whole, pairs, x + zero), to + at_infinity * step);
  }

  template <int Taps>
  static HWY_INLINE void filter(const Vector* g, float* to, Index step) {
    FERRULE_UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      Vector parts[2] = {g[0], g[1]};
      FERRULE_UNROLL
      for (int k = 2; k < Taps; ++k) parts[k % 2] = scaled_add(tables.powers[pair][k - k % 2], g[k], parts[k % 2]);
      store(scaled_add(tables.powers[pair][1], parts[1], parts[0]), to + 2 * pair * step);
      store(scaled_subtract(tables.powers[pair][1], parts[1], parts[0]), to + (2 * pair + 1) * step);
    }
    if (zero == 1) store(g[0], to + at_zero * step);
    store(g[Taps - 1], to + at_infinity * step);
  }

  template <int Outputs>
  static HWY_INLINE void output(const float* from, Index step, Vector (&y)[Outputs][1]) {
    y[Outputs - 1][0] = load(from + at_infinity * step);
    FERRULE_UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      const Vector plus = load(from + 2 * pair * step);
      const Vector minus = load(from + (2 * pair + 1) * step);
      const Vector parts[2] = {plus - minus, plus + minus};
      FERRULE_UNROLL
      for (int k = 0; k < Outputs; ++k) {
        const Vector factor = all(tables.output[pair][k]);
        const Vector part = parts[(k + zero) % 2];
        y[k][0] = pair == 0 && k < Outputs - 1 ? factor * part : hn::MulAdd(factor, part, y[k][0]);
      }
    }
    if (zero == 1) y[0][0] = scaled_add(1 / tables.whole[0], load(from + at_zero * step), y[0][0]);
  }

  /// What `filter` multiplies tap `k` of `taps` by.
  static constexpr float filter_factor(int position, int k, int taps) {
    if (position == at_infinity) return k == taps - 1 ? 1 : 0;
    if (zero == 1 && position == at_zero) return k == 0 ? 1 : 0;
    return tables.powers[position / 2][k] * (position % 2 == 1 && k % 2 == 1 ? -1.0F : 1.0F);
  }
};

/// The fewest outputs, from `wanted` on, whose points are among those of a tile of `whole` outputs.
constexpr int outputs_within(int wanted, int whole, int taps) {
  return (whole + taps) % 2 == 0 ? wanted + (whole - wanted) % 2 : wanted;
}

/// F(Outputs, Taps) at stride 1, on the points of F(Whole, Taps).
template <int Outputs, int Taps, int Whole = Outputs>
struct Plain {
  static constexpr int outputs = Outputs;
  static constexpr int taps = Taps;
  static constexpr int stride = 1;
  static constexpr int inputs = Outputs + Taps - 1;
  static constexpr int positions = Whole + Taps - 1;
  static constexpr int filters = positions;
  static constexpr int sums = positions;
  using Points = Interpolation<inputs, positions>;
  static constexpr unsigned used = Points::used;
  template <int Wanted>
  using Shortened = Plain<outputs_within(Wanted, Whole, Taps), Taps, Whole>;

  static HWY_INLINE void input(const Vector* x, float* to, Index step) { Points::input(x, to, step); }
  static HWY_INLINE void filter(const Vector* g, float* to, Index step) { Points::template filter<Taps>(g, to, step); }
  static HWY_INLINE void output(const float* from, Index step, Vector (&y)[Outputs][1]) {
    Points::output(from, step, y);
  }
  static constexpr float filter_factor(int position, int k) { return Points::filter_factor(position, k, Taps); }
};

/// Three taps at stride 2: F(Outputs, 2) of the outer taps on the even inputs, then of the middle tap and a zero on
/// the odd ones. That second filter is the middle tap at every finite point, and 0 at infinity.
template <int Outputs, int Whole = Outputs>
struct Halving {
  static constexpr int outputs = Outputs;
  static constexpr int taps = 3;
  static constexpr int stride = 2;
  static constexpr int inputs = 2 * Outputs + 1;
  static constexpr int positions = 2 * Whole + 1;
  static constexpr int evens = Whole + 1;
  static constexpr int filters = evens + 1;
  static constexpr int sums = evens;
  using Points = Interpolation<Outputs + 1, evens>;
  static constexpr unsigned used = Points::used | (Points::used & ~(1U << Points::at_infinity)) << evens;
  template <int Wanted>
  using Shortened = Halving<outputs_within(Wanted, Whole, 2), Whole>;

  static HWY_INLINE void input(const Vector* x, float* to, Index step) {
    Vector phase[Outputs + 1];
    FERRULE_UNROLL
    for (int i = 0; i <= Outputs; ++i) phase[i] = x[2 * i];
    Points::input(phase, to, step);
    FERRULE_UNROLL
    for (int i = 0; i < Outputs; ++i) phase[i] = x[2 * i + 1];
    Points::finite_input(phase, to + evens * step, step);
  }
  static HWY_INLINE void filter(const Vector* g, float* to, Index step) {
    const Vector outer[2] = {g[0], g[2]};
    Points::template filter<2>(outer, to, step);
    store(g[1], to + evens * step);
  }
  static HWY_INLINE void output(const float* from, Index step, Vector (&y)[Outputs][1]) {
    Points::output(from, step, y);
  }
  static constexpr float filter_factor(int position, int k) {
    if (position >= evens) return k == 1 ? 1 : 0;
    return k == 1 ? 0 : Points::filter_factor(position, k / 2, 2);
  }
};

/// For the other axis of a filter such as 1x7.
struct Single {
  static constexpr int outputs = 1;
  static constexpr int taps = 1;
  static constexpr int stride = 1;
  static constexpr int inputs = 1;
  static constexpr int positions = 1;
  static constexpr int filters = 1;
  static constexpr int sums = 1;
  static constexpr unsigned used = 1;
  template <int Wanted>
  using Shortened = Single;

  static HWY_INLINE void input(const Vector* x, float* to, Index /*step*/) { store(x[0], to); }
  static HWY_INLINE void filter(const Vector* g, float* to, Index /*step*/) { store(g[0], to); }
  static HWY_INLINE void output(const float* from, Index /*step*/, Vector (&y)[1][1]) { y[0][0] = load(from); }
  static constexpr float filter_factor(int /*position*/, int /*k*/) { return 1; }
};

template <class Rule, bool Whole>
HWY_INLINE void sweep_input(const Sweep sweep, unsigned present) {
  for (Index group = 0; group < sweep.count; ++group) {
    for (Index column = 0; column < sweep.width; column += lanes) {
      // A last vector that would stick out overlaps the one before.
      const Index at = std::min(column, sweep.width - lanes);
      const Index source = group * sweep.from_next + at;
      Vector x[Rule::inputs];
      FERRULE_UNROLL
      for (int i = 0; i < Rule::inputs; ++i) {
        x[i] = Whole || (present >> i & 1U) != 0 ? load(sweep.from + source + i * sweep.from_point) : hn::Zero(tag);
      }
      Rule::input(x, sweep.to + group * sweep.to_next + at, sweep.to_point);
    }
  }
}

template <class Rule>
void transform_input(const Sweep& sweep, int first, int last) {
  if (first == 0 && last == Rule::inputs) return sweep_input<Rule, true>(sweep, 0);
  sweep_input<Rule, false>(sweep, (1U << last) - (1U << first));
}

/// `Terms` filter rows are summed with their factors; 0 stands for as many as `terms`.
template <class Rule, int Terms>
HWY_INLINE void sweep_filter(const FilterSweep sweep, const Index* rows, const float* factors, int terms) {
  const float* from = sweep.from;
  float* to = sweep.to;
  const Vector third[2] = {all(factors[1]), all(factors[2])};
  for (Index left = sweep.channels; left > 0; left -= FilterSweep::channel_block) {
    const Index width = std::min(left, FilterSweep::channel_block) * panel;
    const Index row_size = Rule::taps * width;
    const float* first = from + rows[0] * row_size;
    for (Index at = 0; at < width; at += lanes) {
      Vector g[Rule::taps];
      // The first factor that is not 0 is always 1.
      FERRULE_UNROLL
      for (int k = 0; k < Rule::taps; ++k) g[k] = load(first + k * width + at);
      for (int term = 1; term < (Terms > 0 ? Terms : terms); ++term) {
        const Vector factor = Terms == 3 ? third[term - 1] : all(factors[term]);
        const float* row = Terms == 3 ? first + term * row_size : from + rows[term] * row_size;
        FERRULE_UNROLL
        for (int k = 0; k < Rule::taps; ++k) g[k] = hn::MulAdd(factor, load(row + k * width + at), g[k]);
      }
      Rule::filter(g, to + at, sweep.to_point);
    }
    from += std::ssize(sweep.row_factors) * row_size;
    to += width;
  }
}

template <class Rule>
void transform_filter(const FilterSweep& sweep) {
  Index rows[most_scheme_taps] = {};
  float factors[most_scheme_taps] = {};
  int terms = 0;
  for (Index row = 0; row < std::ssize(sweep.row_factors); ++row) {
    if (sweep.row_factors[row] == 0) continue;
    rows[terms] = row;
    factors[terms++] = sweep.row_factors[row];
  }
  if constexpr (Rule::taps == 3) {
    if (terms == 3) return sweep_filter<Rule, 3>(sweep, rows, factors, terms);
  }
  sweep_filter<Rule, 0>(sweep, rows, factors, terms);
}

template <class Rule>
void transform_output(const Sweep& given, int kept, const Finish& given_finish, Index addend_next) {
  // Copies, since a store of a vector may alias anything.
  const Sweep sweep = given;
  const Finish finish = given_finish;
  for (Index group = 0; group < sweep.count; ++group) {
    const float* addends[Rule::outputs] = {};
    for (int i = 0; i < Rule::outputs && finish.addend != nullptr; ++i) {
      addends[i] = finish.addend + group * addend_next + std::min(i, kept - 1) * finish.addend_pitch;
    }
    for (Index at = 0; at < sweep.width; at += lanes) {
      Vector y[Rule::outputs][1];
      Rule::output(sweep.from + group * sweep.from_next + at, sweep.from_point, y);
      finish_block(y, finish, addends, {at});
      float* to = sweep.to + group * sweep.to_next + at;
      FERRULE_UNROLL
      for (int i = 0; i < Rule::outputs; ++i) {
        if (i < kept) store(y[i][0], to + i * sweep.to_point);
      }
    }
  }
}

template <class Rule>
constexpr TileForm form_of() {
  return {Rule::outputs, Rule::inputs, Rule::used, transform_input<Rule>, transform_output<Rule>};
}

template <class Rule, int... N>
constexpr auto forms_of(std::integer_sequence<int, N...> /*numbers*/) {
  return std::array<TileForm, most_scheme_outputs>{form_of<typename Rule::template Shortened<N + 1>>()...};
}

template <class Rule>
constexpr Scheme scheme_of() {
  Scheme scheme{.taps = Rule::taps,
                .stride = Rule::stride,
                .outputs = Rule::outputs,
                .positions = Rule::positions,
                .filters = Rule::filters,
                .sums = Rule::sums,
                .transform_filter = transform_filter<Rule>,
                .forms = forms_of<Rule>(std::make_integer_sequence<int, Rule::outputs>())};
  for (int position = 0; position < Rule::filters; ++position) {
    for (int k = 0; k < Rule::taps; ++k) scheme.filter_matrix[position][k] = Rule::filter_factor(position, k);
  }
  return scheme;
}

inline constexpr std::array schemes = {scheme_of<Single>(),      scheme_of<Plain<2, 3>>(), scheme_of<Plain<3, 3>>(),
                                       scheme_of<Plain<4, 3>>(), scheme_of<Plain<5, 3>>(), scheme_of<Plain<6, 3>>(),
                                       scheme_of<Plain<5, 4>>(), scheme_of<Plain<2, 5>>(), scheme_of<Plain<4, 5>>(),
                                       scheme_of<Plain<2, 7>>(), scheme_of<Halving<3>>(),  scheme_of<Halving<4>>(),
                                       scheme_of<Halving<5>>(),  scheme_of<Halving<7>>()};

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
