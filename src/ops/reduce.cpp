#include "ops/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/define_op.hpp"
#include "ops/element_functions.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The function that takes in one more element, and what it starts from.
std::pair<Elementwise, double> step_of(Reduce::Mode mode) {
  if (mode == Reduce::Mode::max) return {{Function::max}, -infinity};
  if (mode == Reduce::Mode::min) return {{Function::min}, infinity};
  if (mode == Reduce::Mode::product) return {{Function::mul}, 1};
  return {{Function::add}, 0};
}

/// `rows` holds `length` elements for each result.
void reduce_reals(Reduce::Mode mode, const Tensor& rows, std::int64_t length, const Tensor& result) {
  const auto [step, start] = step_of(mode);
  const Reals x = read_reals(rows);
  Reals y(result.count(), start);
  for (std::size_t row = 0; row < y.size(); ++row) {
    for (std::int64_t i = 0; i < length; ++i) apply_to_reals(step, {&y[row], 1}, {&x[row * length + i], 1});
    if (mode == Reduce::Mode::mean) y[row] /= static_cast<double>(length);
  }
  write_reals(y, result);
}

void reduce_integers(Reduce::Mode mode, const Tensor& rows, std::int64_t length, const Tensor& result) {
  const DType dtype = result.dtype();
  const auto [step, start] = step_of(mode);
  const Integers x = read_integers(rows);
  // Infinities saturate into the ends of the type's range.
  Integers y(result.count(), read_integers(scalar_tensor(dtype, dtype == DType::boolean && start < 0 ? 0 : start))[0]);
  for (std::size_t row = 0; row < y.size(); ++row) {
    for (std::int64_t i = 0; i < length; ++i) {
      y[row] = apply_to_integers(step, dtype, y[row], x[row * length + i]).value_or(0);
    }
    if (mode == Reduce::Mode::mean) y[row] = apply_to_integers({Function::div}, dtype, y[row], length).value_or(0);
  }
  write_integers(y, result);
}

/// NaN beats every number, as in NumPy.
template <class T>
Integers best_positions(const ArgReduce& op, const std::vector<T>& x, std::int64_t length) {
  const auto beats = [&](T a, T b) { return (op.largest ? a > b : a < b) || (std::isnan(a) && !std::isnan(b)); };
  Integers positions;
  for (const T* row = x.data(); row != x.data() + x.size(); row += length) {
    std::int64_t best = 0;
    for (std::int64_t i = 1; i < length; ++i) {
      if (op.last_wins ? !beats(row[best], row[i]) : beats(row[i], row[best])) best = i;
    }
    positions.push_back(best);
  }
  return positions;
}

Shape reduced_shape(const Shape& input, const std::vector<bool>& reduced, bool keep_axes) {
  Shape shape;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!reduced[axis] || keep_axes) shape.push_back(reduced[axis] ? 1 : input[axis]);
  }
  return shape;
}

}  // namespace

std::vector<bool> Reduce::reduced(int rank) const {
  std::vector<bool> marked(rank);
  for (const std::int64_t axis : axes) marked[normalise_axis(axis, rank)] = true;
  return marked;
}

void Reduce::fields(Fields& field) {
  field("mode", mode, {"sum", "mean", "max", "min", "product"});
  field("axes", axes);
  field("keep_axes", keep_axes);
}

Types Reduce::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  if (in.dtype(0) == DType::boolean && mode != Mode::max && mode != Mode::min) {
    fail(ErrorCode::invalid_type, "truth values have only a maximum and a minimum", "cast the input to a number");
  }
  return {{in.dtype(0), reduced_shape(in.shape(0), reduced(in.shape(0).rank()), keep_axes)}};
}

void Reduce::evaluate(const Arguments& in, Results out) const {
  const Tensor rows = with_axes_last(in[0], reduced(in[0].shape().rank()));
  const auto reduce = is_float(in[0].dtype()) ? reduce_reals : reduce_integers;
  reduce(mode, rows, in[0].count() / out[0].count(), out[0]);
}

FERRULE_DEFINE_OP(Reduce)

void ArgReduce::fields(Fields& field) {
  field("axis", axis);
  field("largest", largest);
  field("keep_axis", keep_axis);
  field("last_wins", last_wins);
}

Types ArgReduce::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  const Shape& input = in.shape(0);
  if (!input.has_rank()) return {{DType::i64, input}};
  const Shape shape = reduced_shape(input, Reduce{.axes = {axis}}.reduced(input.rank()), keep_axis);
  if (input[static_cast<int>(axis)] == 0 && shape.count() > 0) {
    fail(ErrorCode::invalid_shape, join("axis ", axis, " is empty, so it has no largest or smallest element"),
         "check the shapes of the network's inputs");
  }
  return {{DType::i64, shape}};
}

void ArgReduce::evaluate(const Arguments& in, Results out) const {
  const int along = normalise_axis(axis, in[0].shape().rank());
  const Tensor rows = with_axis_last(in[0], along);
  const std::int64_t length = in[0].shape()[along];
  if (is_float(rows.dtype())) return write_integers(best_positions(*this, read_reals(rows), length), out[0]);
  Integers x = read_integers(rows);
  if (rows.dtype() == DType::u64) {  // flipping the top bit makes the signed order the unsigned one
    for (std::int64_t& element : x) element ^= std::numeric_limits<std::int64_t>::min();
  }
  write_integers(best_positions(*this, x, length), out[0]);
}

FERRULE_DEFINE_OP(ArgReduce)

}  // namespace ferrule
