#include "ops/normalise.hpp"

#include <algorithm>
#include <cmath>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {

void Softmax::fields(Fields& field) {
  field("axis", axis);
  field("logarithm", logarithm);
}

Types Softmax::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  in.expect_float(0, "input");
  normalise_axis(axis, in.shape(0).rank());
  return {in.type(0)};
}

void Softmax::evaluate(const Arguments& in, Results out) const {
  const int along = normalise_axis(axis, in[0].shape().rank());
  const std::size_t length = in[0].shape()[along];
  Reals x = read_reals(with_axis_last(in[0], along));
  for (std::size_t first = 0; first < x.size(); first += length) softmax_in_place({&x[first], length}, logarithm);
  write_reals(x, with_axis_last(out[0], along));
}

FERRULE_DEFINE_OP(Softmax)

void LayerNorm::fields(Fields& field) {
  field("axis", axis);
  field("epsilon", epsilon);
  field("centre", centre);
}

Types LayerNorm::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  in.expect_float(0, "input");
  normalise_axis(axis, in.shape(0).rank());
  expect_broadcasts_to(in, 1, in.shape(0), "scale");
  expect_broadcasts_to(in, 2, in.shape(0), "bias");
  return {in.type(0)};
}

void LayerNorm::evaluate(const Arguments& in, Results out) const {
  const Shape& shape = in[0].shape();
  const std::size_t length = extent_product(shape, normalise_axis(axis, shape.rank()), shape.rank());
  Reals x = read_reals(in[0]);
  for (std::size_t first = 0; first < x.size(); first += length) {
    const std::span row(&x[first], length);
    double sum = 0;
    for (const double element : row) sum += element;
    const double mean = centre ? sum / static_cast<double>(length) : 0;
    double squares = 0;
    for (const double element : row) squares += (element - mean) * (element - mean);
    const double deviation = std::sqrt(squares / static_cast<double>(length) + epsilon);
    for (double& element : row) element = (element - mean) / deviation;
  }
  if (in[1]) std::ranges::transform(x, read_reals(broadcast_view(in[1], shape)), x.begin(), std::multiplies());
  if (in[2]) std::ranges::transform(x, read_reals(broadcast_view(in[2], shape)), x.begin(), std::plus());
  write_reals(x, out[0]);
}

FERRULE_DEFINE_OP(LayerNorm)

void LocalResponseNorm::fields(Fields& field) {
  field("size", size);
  field("alpha", alpha);
  field("beta", beta);
  field("bias", bias);
}

Types LocalResponseNorm::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  in.expect_float(0, "input");
  in.expect_rank_at_least(0, 2, "input");
  constexpr std::int64_t most = 1 << 30;
  if (size < 1 || size > most) {
    fail(ErrorCode::invalid_model, join("the window covers ", size, " channels"), join("use from 1 to ", most));
  }
  return {in.type(0)};
}

void LocalResponseNorm::evaluate(const Arguments& in, Results out) const {
  const std::int64_t channels = in[0].shape()[1];
  const Reals x = read_reals(with_axis_last(in[0], 1));
  Reals y(x.size());
  for (std::int64_t pixel = 0; pixel < std::ssize(x); pixel += channels) {
    for (std::int64_t c = 0; c < channels; ++c) {
      const std::int64_t last = std::min(c + size / 2, channels - 1);
      double squares = 0;
      for (auto i = std::max<std::int64_t>(c - (size - 1) / 2, 0); i <= last; ++i)
        squares += x[pixel + i] * x[pixel + i];
      y[pixel + c] = x[pixel + c] / std::pow(bias + alpha / static_cast<double>(size) * squares, beta);
    }
  }
  write_reals(y, with_axis_last(out[0], 1));
}

FERRULE_DEFINE_OP(LocalResponseNorm)

}  // namespace ferrule
