#include "backends/cuda/gemm/operators.hpp"

#include "graph/define_op.hpp"
#include "plan/quantised.hpp"

namespace ferrule {
namespace {

void describe(Fields& field, std::string_view name, std::string text) { field(name, text); }

/// The parameters start at input `first`.
TensorType infer_conv(const Op& conv, const Program& activation, const Fact& data, const Facts& in, std::size_t first) {
  std::vector<const Fact*> facts = {&data};
  for (std::size_t i = first; i < first + parameter_count(conv); ++i) facts.push_back(in.has(i) ? &in[i] : nullptr);
  TensorType type = conv.infer(Facts(facts)).front();
  if (!activation.empty()) type.dtype = activation.instructions.back().dtype;
  return type;
}

Tensor run_conv(const Op& conv, const Program& activation, const Tensor& data, const Arguments& in, std::size_t first) {
  std::vector operands = {data};
  for (std::size_t i = first; i < first + parameter_count(conv); ++i) operands.push_back(in[i]);
  return activation.evaluate(conv.evaluate(operands));
}

}  // namespace

std::size_t parameter_count(const Op& conv) {
  if (const auto* pooled = conv.as<PooledConv>()) return parameter_count(pooled->conv);
  return conv.is<QuantisedProduct>() ? 3 : 2;
}

void SummedConvs::fields(Fields& field) const {
  describe(field, "main", main.describe());
  describe(field, "shortcut", shortcut.describe());
}

Types SummedConvs::infer(const Facts& in) const { return {infer_conv(main, {}, in[0], in, 1)}; }

void SummedConvs::evaluate(const Arguments& in, Results out) const {
  const std::size_t second = shortcut_input();
  const std::array terms = {run_conv(main, {}, in[0], in, 1), run_conv(shortcut, {}, in[second], in, second + 1)};
  out[0] = Op(Elementwise{Function::add}).evaluate(terms).front();
}

void SiblingConvs::fields(Fields& field) const {
  describe(field, "conv", conv.describe());
  describe(field, "activation", activation.describe());
}

Types SiblingConvs::infer(const Facts& in) const {
  Types types;
  for (std::size_t first = 1; first < in.size(); first += parameter_count(conv))
    types.push_back(infer_conv(conv, activation, in[0], in, first));
  return types;
}

void SiblingConvs::evaluate(const Arguments& in, Results out) const {
  for (std::size_t i = 0; i < out.size(); ++i)
    out[i] = run_conv(conv, activation, in[0], in, 1 + parameter_count(conv) * i);
}

void PreactivatedConv::fields(Fields& field) const {
  describe(field, "prologue", prologue.describe());
  if (!conv.is<Conv>()) describe(field, "conv", conv.describe());
}

Types PreactivatedConv::infer(const Facts& in) const {
  return {infer_conv(conv, {}, Fact{{prologue.instructions.back().dtype, in.shape(0)}}, in, 1)};
}

void PreactivatedConv::evaluate(const Arguments& in, Results out) const {
  std::vector operands = {in[0]};
  for (std::size_t i = first_constant(); i < in.size(); ++i) operands.push_back(in[i]);
  out[0] = run_conv(conv, {}, prologue.evaluate(operands), in, 1);
}

void PooledConv::fields(Fields& field) const {
  describe(field, "conv", conv.describe());
  describe(field, "activation", activation.describe());
  describe(field, "pool", join(Op(pool).describe(), keeps_whole ? " and the whole" : ""));
}

Types PooledConv::infer(const Facts& in) const {
  const Fact whole{infer_conv(conv, activation, in[0], in, 1)};
  Types types = pool.infer(Facts(std::array{&whole}));
  if (keeps_whole) types.insert(types.begin(), whole.type);
  return types;
}

void PooledConv::evaluate(const Arguments& in, Results out) const {
  out.front() = run_conv(conv, activation, in[0], in, 1);
  out.back() = Op(pool).evaluate(out.first(1)).front();
}

void ChainedConvs::fields(Fields& field) const {
  describe(field, "first", join(first.describe(), " ", epilogue.describe(), keeps_first ? " kept" : ""));
  describe(field, "second", join(second.describe(), " ", activation.describe()));
}

Types ChainedConvs::infer(const Facts& in) const {
  const auto* sum = first.as<SummedConvs>();
  const Fact middle{infer_conv(sum != nullptr ? sum->main : first, epilogue, in[0], in, 1)};
  Types types{infer_conv(second, activation, middle, in, second_parameters())};
  if (keeps_first) types.insert(types.begin(), middle.type);
  return types;
}

void ChainedConvs::evaluate(const Arguments& in, Results out) const {
  std::vector<Tensor> operands;
  for (std::size_t i = 0; i < first_extra; ++i) operands.push_back(in[i]);
  operands = first.evaluate(operands);
  for (std::size_t i = first_extra; i < second_parameters(); ++i) operands.push_back(in[i]);
  out.front() = epilogue.evaluate(operands);
  out.back() = run_conv(second, activation, out.front(), in, second_parameters());
}

FERRULE_DEFINE_PLAN_OP(ChainedConvs)
FERRULE_DEFINE_PLAN_OP(SummedConvs)
FERRULE_DEFINE_PLAN_OP(SiblingConvs)
FERRULE_DEFINE_PLAN_OP(PreactivatedConv)
FERRULE_DEFINE_PLAN_OP(PooledConv)

}  // namespace ferrule
