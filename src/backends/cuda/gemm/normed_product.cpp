#include "backends/cuda/gemm/normed_product.hpp"

#include <cmath>

#include "base/elements.hpp"
#include "graph/define_op.hpp"
#include "ops/matmul.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t span = NormedProduct::moment_span;

std::string text_of(const std::optional<RowNorm>& norm) {
  return norm ? join(norm->centre ? "centred " : "plain ", norm->epsilon) : "none";
}

Tensor normalised(const Tensor& x, const RowNorm& norm, const Tensor& moments, const Tensor& gain) {
  const Reals gains = read_reals(gain);
  const std::int64_t length = x.shape()[-1];
  const Reals parts = read_reals(moments);
  Reals values = read_reals(x);
  for (std::int64_t row = 0; row * length < x.count(); ++row) {
    std::array<double, 2> means{};
    for (std::int64_t i = 0; i < 2 * length / span; ++i)
      means[i % 2] += parts[row * 2 * length / span + i] / static_cast<double>(length);
    const double mean = norm.centre ? means[0] : 0;
    const double scale = 1 / std::sqrt(std::max(means[1] - mean * mean, 0.0) + norm.epsilon);
    for (std::int64_t i = 0; i < length; ++i) {
      double& value = values[row * length + i];
      value = (value - mean) * scale * gains[i % std::ssize(gains)];
    }
  }
  return real_tensor(x.type(), values);
}

}  // namespace

void NormedProduct::fields(Fields& field) const {
  std::string text =
      join(text_of(data_norm), " ", text_of(residual_norm), " ", epilogue.describe(), gives_moments ? " moments" : "");
  field("norms", text);
}

Types NormedProduct::infer(const Facts& in) const {
  const TensorType result = MatMul{}.infer(Facts(std::array{&in[data], &in[weights]})).front();
  if (!gives_moments) return {result};
  Shape moments = result.shape;
  moments[-1] = 2 * moments[-1] / span;
  return {result, {DType::f32, moments}};
}

void NormedProduct::evaluate(const Arguments& in, Results out) const {
  const Tensor rows = data_norm ? normalised(in[data], *data_norm, in[data_moments], in[data_gain]) : in[data];
  std::vector operands = Op(MatMul{}).evaluate(std::array{rows, in[weights], in[bias]});
  for (std::size_t i = first_extra; i < in.size(); ++i) operands.push_back(in[i]);
  if (residual_norm) operands[1] = normalised(operands[1], *residual_norm, in[residual_moments], in[residual_gains]);
  out[0] = epilogue.evaluate(operands);
  if (!gives_moments) return;
  const Reals values = read_reals(out[0]);
  Reals moments(static_cast<std::size_t>(out[1].count()));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    moments[i / span * 2] += values[i];
    moments[i / span * 2 + 1] += values[i] * values[i];
  }
  write_reals(moments, out[1]);
}

FERRULE_DEFINE_PLAN_OP(NormedProduct)

}  // namespace ferrule
