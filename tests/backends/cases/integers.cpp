// Elementwise chains of every type, and the edges of casts and of the elementary functions.
#include <cmath>
#include <limits>

#include "backends/cases/cases.hpp"
#include "ops/reduce.hpp"
#include "ops/select.hpp"
#include "ops/sequence.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

using enum Function;
constexpr double infinity = std::numeric_limits<double>::infinity();

ValueId integer_functions(Sample& s, DType dtype) {
  // Products and sums of bytes wrap round.
  const double low = is_unsigned(dtype) ? 0 : -128;
  const ValueId x = s.input({3, 91}, low, low + 256, dtype);
  const ValueId y = s.input({91}, is_unsigned(dtype) ? 0 : -3, 8, dtype);
  for (const Function function : {add, sub, mul, div, floor_div, mod, fmod, min, max, equal, less, less_equal,
                                  bitwise_and, bitwise_or, bitwise_xor}) {
    s.output(s.apply(function, {x, y}));
  }
  for (const Function function : {abs, neg, sign, bitwise_not}) s.output(s.apply(function, {x}));
  s.output(s.apply(clamp, {x}, 3, 100));
  const ValueId wrapped = s.apply(mul, {x, s.scalar(7, dtype)});
  return s.apply(where, {s.apply(less, {wrapped, y}), wrapped, s.apply(shift_right, {x, s.scalar(2, dtype)})});
}

/// Quantising and dequantising, and a mask that goes through integers.
ValueId mixed_chains(Sample& s) {
  const ValueId x = s.input({5, 300}, -200, 200);
  const ValueId codes = s.add(Cast{DType::u8}, {s.apply(clamp, {s.apply(round, {x})}, 0, 255)});
  s.output(s.apply(sub, {s.add(Cast{DType::f32}, {codes}), s.scalar(128)}));
  const ValueId ids = s.input({5, 1}, 0, 3, DType::i64);
  const ValueId kept = s.apply(logical_not, {s.apply(equal, {ids, s.scalar(0, DType::i64)})});
  const ValueId counted = s.apply(add, {s.add(Cast{DType::i32}, {kept}), s.input({300}, 0, 9, DType::i32)});
  s.output(s.apply(bitwise_xor, {kept, s.add(Cast{DType::boolean}, {counted})}));
  const ValueId wide = s.add(Cast{DType::f64}, {counted});
  return s.apply(sqrt, {s.apply(div, {s.apply(mul, {wide, wide}), s.scalar(3, DType::f64)})});
}

/// Long enough to fill the widest vector.
ValueId repeated(Sample& s, const Reals& values) {
  Reals all;
  while (all.size() < 40) all.insert(all.end(), values.begin(), values.end());
  return s.input(floats({std::ssize(all)}, all));
}

ValueId saturating_casts(Sample& s) {
  const ValueId x = repeated(s, {std::nan(""), infinity, -infinity, 0, -0.75, 127.5, -129, 255.5, 256, 40000, -40000});
  using enum DType;
  for (const DType dtype : {u8, i8, u16, i16, i32, u32, i64}) s.output(s.add(Cast{dtype}, {x}));
  return s.add(Cast{boolean}, {x});
}

ValueId elementary_edges(Sample& s) {
  const ValueId x = repeated(s, {std::nan(""), infinity, -infinity, 0, 1, -1, 0.5, -2.5, 3.5, 50000, -8});
  for (const Function function : {sin, cos, asin, acos, atan, asinh, acosh, atanh, round, sign, is_nan, is_inf}) {
    s.output(s.apply(function, {x}));
  }
  const ValueId bases = repeated(s, {2, 3, 10, 5, 4, 9, 7, 6, 0, -2, -2, 1, infinity});
  return s.apply(pow, {bases, repeated(s, {3, 4, 3, 2, 0.5, 1.5, 0, -1, 0, 3, 0.5, infinity, -1})});
}

ValueId running_totals(Sample& s) {
  using enum Cumulative::Mode;
  s.output(s.add(Cumulative{sum, true, true}, {s.input({7, 77}, -9, 9, DType::i64), s.list({1})}));
  s.output(s.add(Cumulative{sum, true}, {s.input({5, 300}, -9, 9, DType::i32), s.list({0})}));
  return s.add(Cumulative{product, false, true}, {s.input({2, 7, 5}, 0.8, 1.2), s.list({1})});
}

ValueId integer_reductions(Sample& s) {
  using enum Reduce::Mode;
  const ValueId x = s.input({3, 5, 7}, -9, 9, DType::i64);
  s.output(s.add(Reduce{sum, {0, 2}}, {x}));
  s.output(s.add(Reduce{min, {1}, false}, {x}));
  s.output(s.add(Reduce{product, {0}}, {x}));
  return s.add(Reduce{max, {1}}, {s.input({4, 33}, -99, -1, DType::i32)});
}

/// Divisors of one sign, and numbers on both sides of 32 bits.
ValueId integer_ranges(Sample& s) {
  for (const double reach : {2e9, 9e15}) {
    const ValueId x = s.input({300}, -reach, reach, DType::i64);
    const ValueId y = s.input({300}, 1, 70, DType::i64);
    for (const Function function : {div, floor_div, mod, fmod, shift_left, shift_right})
      s.output(s.apply(function, {x, y}));
    s.output(s.apply(clamp, {x}, -infinity, 5));
    s.output(s.add(Cast{DType::f32}, {x}));
  }
  s.output(s.add(Cast{DType::i64}, {s.input({70}, -9e5, 9e5)}));
  const ValueId bytes = s.input({2, 19, 35}, 0, 256, DType::u8);
  s.output(s.transpose(bytes, {0, 2, 1}));
  s.output(s.add(Reduce{Reduce::Mode::min, {1}}, {bytes}));
  s.output(s.add(ArgReduce{.axis = 2, .last_wins = true}, {bytes}));
  return s.apply(fmod, {s.input({300}, -50, 50), s.input({300}, 0.1, 3)});
}

ValueId logic(Sample& s) {
  const auto mask = [&](const Shape& shape) { return s.input(shape, 0, 2, DType::u8); };
  const ValueId x = s.add(Cast{DType::boolean}, {mask({9, 75})});
  const ValueId y = s.add(Cast{DType::boolean}, {mask({75})});
  s.output(x);
  s.output(s.add(Cast{DType::i64}, {x}));
  s.output(s.add(Reduce{Reduce::Mode::max, {0}}, {x}));
  return s.apply(logical_xor, {s.apply(logical_not, {s.apply(logical_and, {x, y})}), s.apply(logical_or, {x, y})});
}

/// A row that is repeated, in blocks that end within a word.
ValueId repeated_rows_of_bytes(Sample& s) {
  const auto input = [&](DType dtype, const Shape& shape) {
    return s.input(random_tensor({DType::i32, shape}, 1, 1, 100).as(dtype));
  };
  for (const std::int64_t width : {43, 49, 57, 61}) {
    s.output(s.apply(Function::logical_and, {input(DType::boolean, {15, 1}), input(DType::boolean, {width})}));
  }
  return s.apply(Function::add, {input(DType::u8, {99, 1}), input(DType::u8, {57})});
}

/// With ties, in lines that are short or that lie across the memory.
ValueId crosswise_arg_reductions(Sample& s) {
  const ValueId x = s.input(random_tensor({DType::i32, {2, 21, 9, 19}}, 1, 0, 9).as(DType::f32));
  for (const std::int64_t axis : {1, 3}) {
    s.output(s.add(ArgReduce{axis}, {x}));
    s.output(s.add(ArgReduce{.axis = axis, .largest = false, .last_wins = true}, {x}));
  }
  return s.add(ArgMaxPool{{3, 2}, {{2, 1}, {1, 2}, {1, 1}, {1, 1}}}, {x});
}

/// Each line has its extremes many times.
ValueId long_arg_reductions(Sample& s) {
  const ValueId x = s.input(random_tensor({DType::i32, {3, 700}}, 1, 0, 200).as(DType::f32));
  s.output(s.add(ArgReduce{1}, {x}));
  return s.add(ArgReduce{.axis = 1, .largest = false, .last_wins = true}, {x});
}

}  // namespace

void add_integer_cases(Cases& cases) {
  using enum DType;
  for (const DType dtype : {u8, i8, i32, i64}) {
    cases.push_back(
        {"pointwise_of_" + std::string(to_string(dtype)), [dtype](Sample& s) { return integer_functions(s, dtype); }});
  }
  cases.insert(cases.end(), {{"pointwise_mixed_chains", mixed_chains},
                             {"pointwise_saturating_casts", saturating_casts},
                             {"pointwise_elementary_edges", elementary_edges},
                             {"running_totals", running_totals},
                             {"reduce_integers", integer_reductions},
                             {"long_arg_reductions", long_arg_reductions}});
  cases.insert(cases.end(),
               {{.name = "pointwise_integer_ranges", .build = integer_ranges, .only_for_cpus = true},
                {.name = "pointwise_logic", .build = logic, .only_for_cpus = true},
                {.name = "pointwise_repeated_rows_of_bytes", .build = repeated_rows_of_bytes, .only_for_cpus = true},
                {.name = "crosswise_arg_reductions", .build = crosswise_arg_reductions, .only_for_cpus = true}});
}

}  // namespace ferrule::testing
