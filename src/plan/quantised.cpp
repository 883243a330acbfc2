#include "plan/quantised.hpp"

#include "graph/define_op.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/quantise.hpp"

namespace ferrule {
namespace {

/// The type of `product` for operands of these shapes.
Types infer_in(DType dtype, const Op& product, const Facts& in) {
  const Fact x{.type = {dtype, in.shape(0)}};
  const Fact weights{.type = {dtype, in.shape(1)}};
  const std::array facts = {&x, &weights};
  return product.infer(Facts(facts));
}

/// Codes less their zero points, in doubles, whose sums of products are exact.
Tensor centred(const Tensor& codes, const Tensor& zero) {
  return dequantised(codes, scalar_tensor(DType::f64, 1), zero, DType::f64);
}

}  // namespace

void QuantisedProduct::fields(Fields& field) const {
  std::string text = join(product.describe(), " ", input_zero);
  field("product", text);
}

Types QuantisedProduct::infer(const Facts& in) const { return infer_in(DType::f32, product, in); }

void QuantisedProduct::evaluate(const Arguments& in, Results out) const {
  const Granularity of_weights{product.is<MatMul>() ? -1 : product.is<Conv>() ? 0 : 1};
  const Granularity of_sums{product.is<MatMul>() ? -1 : 1};
  const Shape& shape = out[0].shape();
  const std::array operands = {
      centred(in[x], in[dynamic_zero] ? in[dynamic_zero] : scalar_tensor(DType::i64, static_cast<double>(input_zero))),
      centred(in[weights], of_weights.spread(in[weight_zeros], in[weights].shape()))};
  const Tensor sums = product.evaluate(operands)[0];
  Reals y = read_reals(dequantised(sums, of_sums.spread(in[scales], shape), {}, DType::f64));
  const double factor = in[dynamic_scale] ? read_reals(in[dynamic_scale])[0] : 1;
  const Reals shifts = in[bias] ? read_reals(broadcast_view(of_sums.spread(in[bias], shape), shape)) : Reals(y.size());
  for (std::size_t i = 0; i < y.size(); ++i) y[i] = y[i] * factor + shifts[i];
  write_reals(y, out[0]);
}

FERRULE_DEFINE_PLAN_OP(QuantisedProduct)

void WeightOnlyMatMul::fields(Fields& field) {
  field("block", block);
  field("may_round_input", may_round_input);
}

Types WeightOnlyMatMul::infer(const Facts& in) const { return infer_in(in.dtype(x), MatMul{}, in); }

void WeightOnlyMatMul::evaluate(const Arguments& in, Results out) const {
  const std::array stored = {in[codes], in[scales], in[zeros]};
  const Tensor weights = Op(Dequantize{{0, block}}).evaluate(stored)[0];
  const std::array operands = {in[x], weights.as(in[x].dtype()), in[bias]};
  out[0] = Op(MatMul{}).evaluate(operands)[0];
}

FERRULE_DEFINE_PLAN_OP(WeightOnlyMatMul)

}  // namespace ferrule
