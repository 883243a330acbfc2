#include "ops/sequence.hpp"

#include <algorithm>
#include <cmath>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

[[noreturn]] void refuse_range(double start, double limit, double step) {
  fail(ErrorCode::invalid_shape,
       join("the range from ", start, " to ", limit, " in steps of ", step, " has no end in reach"),
       "use finite bounds and a step that is not zero");
}

constexpr std::int64_t longest_range = std::int64_t{1} << 40;

std::int64_t range_length(std::int64_t start, std::int64_t limit, std::int64_t step) {
  if (step != 0 && (step > 0 ? limit <= start : limit >= start)) return 0;
  const auto size = [&](std::uint64_t value) { return step > 0 ? value : 0 - value; };
  const std::uint64_t span = size(static_cast<std::uint64_t>(limit) - static_cast<std::uint64_t>(start));
  const std::uint64_t last = step != 0 ? (span - 1) / size(static_cast<std::uint64_t>(step)) : longest_range;
  if (last < longest_range) return static_cast<std::int64_t>(last) + 1;
  refuse_range(static_cast<double>(start), static_cast<double>(limit), static_cast<double>(step));
}

std::int64_t range_length(double start, double limit, double step) {
  const double length = std::ceil((limit - start) / step);
  if (step == 0 || std::isnan(length) || length > static_cast<double>(longest_range)) refuse_range(start, limit, step);
  return static_cast<std::int64_t>(std::max(length, 0.0));
}

template <class T, class Combine>
void accumulate(const Cumulative& op, std::vector<T>& x, std::int64_t length, T start, const Combine& combine) {
  for (std::int64_t first = 0; first < std::ssize(x); first += length) {
    T total = start;
    for (std::int64_t i = 0; i < length; ++i) {
      T& element = x[first + (op.reverse ? length - 1 - i : i)];
      const T before = total;
      total = combine(total, element);
      element = op.exclusive ? before : total;
    }
  }
}

double log_sum_exp(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  const double larger = std::max(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(std::min(a, b) - larger));
}

}  // namespace

Types Range::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  const DType dtype = in.dtype(0);
  if (!is_integer(dtype)) in.expect_float(0, "start");
  for (std::size_t i = 0; i < 3; ++i) {
    in.expect_dtype(i, dtype, "limit and the step");
    expect_same_extent(in.shape(i).count(), 1, "number of values in a bound and the number allowed");
  }
  const auto length = [&](const auto& start, const auto& limit, const auto& step) {
    return start && limit && step ? range_length(start->front(), limit->front(), step->front()) : unknown_extent;
  };
  if (is_float(dtype)) return {{dtype, {length(in.reals(0), in.reals(1), in.reals(2))}}};
  return {{dtype, {length(in.integers(0), in.integers(1), in.integers(2))}}};
}

std::optional<Partial> Range::propagate(const Facts& in) const {
  const std::optional<Integers> start = in.integers(0);
  const std::optional<Integers> step = in.integers(2);
  if (!start || !step) return std::nullopt;
  Partial elements(infer(in)[0].shape.count());
  for (std::size_t i = 0; i < elements.size(); ++i) {
    elements[i] = {true, i == 0 ? start->front() : elements[i - 1].value + step->front()};
  }
  return elements;
}

void Range::evaluate(const Arguments& in, Results out) const {
  if (is_float(out[0].dtype())) {
    Reals values(out[0].count(), read_reals(in[0])[0]);
    const double step = read_reals(in[2])[0];
    for (std::size_t i = 1; i < values.size(); ++i) values[i] += static_cast<double>(i) * step;
    write_reals(values, out[0]);
    return;
  }
  Integers values(out[0].count(), read_integers(in[0])[0]);
  const std::int64_t step = read_integers(in[2])[0];
  for (std::size_t i = 1; i < values.size(); ++i) values[i] = values[i - 1] + step;
  write_integers(values, out[0]);
}

FERRULE_DEFINE_OP(Range)

void Cumulative::fields(Fields& field) {
  field("mode", mode, {"sum", "product", "log_sum_exp"});
  field("exclusive", exclusive);
  field("reverse", reverse);
}

Types Cumulative::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  if (!is_integer(in.dtype(0)) || mode == Mode::log_sum_exp) in.expect_float(0, "input");
  expect_same_extent(list_length(in, 1, "axis"), 1, "number of axes given and the number allowed");
  const std::optional<Integers> axis = in.integers(1);
  normalise_axis(axis ? axis->front() : 0, in.shape(0).rank());
  return {in.type(0)};
}

void Cumulative::evaluate(const Arguments& in, Results out) const {
  const int axis = normalise_axis(read_integers(in[1])[0], in[0].shape().rank());
  const std::int64_t length = in[0].shape()[axis];
  const bool adds = mode == Mode::sum;
  if (!is_float(in[0].dtype())) {
    Integers x = read_integers(with_axis_last(in[0], axis));
    // Unsigned arithmetic wraps round where signed would be undefined.
    accumulate<std::int64_t>(*this, x, length, adds ? 0 : 1, [&](std::uint64_t a, std::uint64_t b) {
      return static_cast<std::int64_t>(adds ? a + b : a * b);
    });
    write_integers(x, with_axis_last(out[0], axis));
    return;
  }
  Reals x = read_reals(with_axis_last(in[0], axis));
  if (mode == Mode::log_sum_exp) {
    accumulate<double>(*this, x, length, -HUGE_VAL, log_sum_exp);
  } else {
    accumulate<double>(*this, x, length, adds ? 0 : 1, [&](double a, double b) { return adds ? a + b : a * b; });
  }
  write_reals(x, with_axis_last(out[0], axis));
}

FERRULE_DEFINE_OP(Cumulative)

Reduce ReduceOver::fixed(Integers axes, int rank) const {
  if (axes.empty() && none_means_all) {
    for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  }
  return {mode, std::move(axes), keep_axes};
}

void ReduceOver::fields(Fields& field) {
  field("mode", mode, {"sum", "mean", "max", "min", "product"});
  field("keep_axes", keep_axes);
  field("none_means_all", none_means_all);
}

Types ReduceOver::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  const int rank = in.shape(0).rank();
  const std::int64_t count = list_length(in, 1, "axes");
  if (const std::optional<Integers> axes = in.integers(1)) {
    if (!keep_axes) distinct_axes(*axes, rank);
    const Fact* data = &in[0];
    return fixed(*axes, rank).infer(Facts({&data, 1}));
  }
  if (keep_axes) return {{in.dtype(0), Shape::filled(rank, unknown_extent)}};
  if (!is_known(count) || count > rank) return {{in.dtype(0), Shape::unranked()}};
  return {{in.dtype(0), Shape::filled(rank - static_cast<int>(count), unknown_extent)}};
}

void ReduceOver::evaluate(const Arguments& in, Results out) const {
  fixed(read_integers(in[1]), in[0].shape().rank()).evaluate(in, out);
}

FERRULE_DEFINE_OP(ReduceOver)

}  // namespace ferrule
