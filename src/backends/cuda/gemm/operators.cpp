#include "backends/cuda/gemm/operators.hpp"

#include "graph/define_op.hpp"

namespace ferrule {
namespace {

void describe(Fields& field, std::string_view name, std::string text) { field(name, text); }

TensorType infer_conv(const Conv& conv, const Facts& in, std::size_t data, std::size_t weights) {
  const std::array<const Fact*, 3> facts = {&in[data], &in[weights], in.has(weights + 1) ? &in[weights + 1] : nullptr};
  return conv.infer(Facts(facts)).front();
}

Tensor run_conv(const Conv& conv, const Program& activation, const Arguments& in, std::size_t data,
                std::size_t weights) {
  return activation.evaluate(Op(conv).evaluate(std::array{in[data], in[weights], in[weights + 1]}));
}

}  // namespace

void SummedConvs::fields(Fields& field) const {
  describe(field, "main", Op(main).describe());
  describe(field, "shortcut", Op(shortcut).describe());
}

Types SummedConvs::infer(const Facts& in) const { return {infer_conv(main, in, 0, 1)}; }

void SummedConvs::evaluate(const Arguments& in, Results out) const {
  const std::array terms = {run_conv(main, {}, in, 0, 1), run_conv(shortcut, {}, in, 3, 4)};
  out[0] = Op(Elementwise{Function::add}).evaluate(terms).front();
}

void SiblingConvs::fields(Fields& field) const {
  describe(field, "conv", Op(conv).describe());
  describe(field, "activation", activation.describe());
}

Types SiblingConvs::infer(const Facts& in) const {
  Types types;
  for (std::size_t weights = 1; weights < in.size(); weights += 2) types.push_back(infer_conv(conv, in, 0, weights));
  return types;
}

void SiblingConvs::evaluate(const Arguments& in, Results out) const {
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = run_conv(conv, activation, in, 0, 1 + 2 * i);
}

void PreactivatedConv::fields(Fields& field) const { describe(field, "prologue", prologue.describe()); }

Types PreactivatedConv::infer(const Facts& in) const { return {infer_conv({}, in, 0, 1)}; }

void PreactivatedConv::evaluate(const Arguments& in, Results out) const {
  std::vector operands = {in[0]};
  for (std::size_t i = first_constant; i < in.size(); ++i) operands.push_back(in[i]);
  out[0] = Op(Conv{}).evaluate(std::array{prologue.evaluate(operands), in[1], in[2]}).front();
}

void PooledConv::fields(Fields& field) const {
  describe(field, "conv", Op(conv).describe());
  describe(field, "activation", activation.describe());
  describe(field, "pool", join(Op(pool).describe(), keeps_whole ? " and the whole" : ""));
}

Types PooledConv::infer(const Facts& in) const {
  const Fact whole{infer_conv(conv, in, 0, 1)};
  Types types = pool.infer(Facts(std::array{&whole}));
  if (keeps_whole) types.insert(types.begin(), whole.type);
  return types;
}

void PooledConv::evaluate(const Arguments& in, Results out) const {
  out.front() = run_conv(conv, activation, in, 0, 1);
  out.back() = Op(pool).evaluate(out.first(1)).front();
}

FERRULE_DEFINE_PLAN_OP(SummedConvs)
FERRULE_DEFINE_PLAN_OP(SiblingConvs)
FERRULE_DEFINE_PLAN_OP(PreactivatedConv)
FERRULE_DEFINE_PLAN_OP(PooledConv)

}  // namespace ferrule
