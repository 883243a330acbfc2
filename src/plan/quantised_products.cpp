// Finding the products whose operands are codes.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/hash.hpp"
#include "ops/matmul.hpp"
#include "passes/codes.hpp"
#include "plan/quantised.hpp"
#include "plan/quantised_steps.hpp"

namespace ferrule {
namespace {

/// Sums of more products of two bytes could leave an int32.
constexpr std::int64_t deepest_integer_sum = 32768;

/// Weights of any integer type as int8, which for uint8 is 128 less.
Constant as_signed_bytes(const Constant& codes) {
  const DType dtype = codes.type().dtype;
  if (dtype == DType::i8 || is_float8(dtype)) return codes;
  return Constant::deferred({DType::i8, codes.type().shape}, hash_text("signed bytes", codes.id()), [codes, dtype] {
    const Tensor source = codes.tensor();
    const Tensor result = uninitialised_tensor({DType::i8, source.shape()});
    const auto* bytes = static_cast<const std::uint8_t*>(source.data());
    const unsigned flip = dtype == DType::u8 ? 0x80U : 0U;
    std::transform(bytes, bytes + source.count(), static_cast<std::uint8_t*>(result.data()),
                   [flip](std::uint8_t byte) { return static_cast<std::uint8_t>(byte ^ flip); });
    return result;
  });
}

/// A product's second operand, with a scale and a zero point for each output channel.
struct RightSide {
  ValueId codes = ValueId::none;
  Reals scales;
  Reals zeros;
};

std::optional<RightSide> right_side(Graph& graph, const Node& product) {
  const Node* source = dequantiser_of(graph, product.input(1));
  const Shape shape = graph.extents(product.input(1));
  if (std::optional<StoredWeights> weights = stored_weights(graph, source)) {
    const DType dtype = weights->codes.type().dtype;
    // A matrix of 4-bit weights is better left packed.
    if (product.op.is<MatMul>() && (shape.rank() != 2 || !is_code(dtype))) return std::nullopt;
    weights = weights->per_channel(output_channel_axis(product.op, shape.rank()));
    if (!weights) return std::nullopt;
    RightSide side{graph.add_constant(as_signed_bytes(weights->codes)), read_reals(weights->scales.tensor())};
    side.zeros = weights->zeros ? read_reals(weights->zeros.tensor()) : Reals(side.scales.size());
    for (double& zero : side.zeros) zero -= dtype == DType::u8 ? 128 : 0;
    return side;
  }
  const std::optional<Encoding> encoding = encoding_of(graph, source);
  if (!encoding || !product.op.is<MatMul>() || !is_known(shape[-1]) || !is_known(shape[-2])) return std::nullopt;
  return RightSide{source->input(0), Reals(shape[-1], encoding->scale), Reals(shape[-1], encoding->zero)};
}

bool is_dynamic(const Graph& graph, const Node* dequantiser) {
  return dequantiser != nullptr && graph.dtype(dequantiser->input(0)) == DType::u8 &&
         graph.type(dequantiser->input(1)) == TensorType{DType::f32, {}} && dequantiser->input(2) != ValueId::none &&
         !graph.constant(dequantiser->input(2));
}

bool offer(Patch& patch, const Op& op, const ValueIds& inputs, DType dtype, const Backend& backend) {
  const Graph& graph = patch.graph();
  const ValueId result = patch.add(op, inputs);
  if (!backend.takes_quantised(graph, *graph.producer(result))) return false;
  return patch.commit({graph.dtype(result) == dtype ? result : patch.add(Cast{dtype}, {result})});
}

bool form_product(Graph& graph, NodeId id, const Backend& backend) {
  const Node& node = graph[id];
  const Node* x = dequantiser_of(graph, node.input(0));
  const std::optional<Encoding> encoding = encoding_of(graph, x);
  const Constant& bias = graph.constant(node.input(2));
  if ((!encoding && !is_dynamic(graph, x)) || node.inputs.size() > (bias ? 3 : 2)) return false;
  std::optional<RightSide> right = right_side(graph, node);
  if (!right) return false;
  const Shape channels{std::ssize(right->scales)};
  const Shape& weights = graph.shape(right->codes);
  const std::int64_t depth = node.op.is<MatMul>() ? weights[-2] : weights.count() / channels[0];
  const bool has_zeros = std::ranges::any_of(right->zeros, [](double zero) { return zero != 0; });
  const bool is_fp8 = is_float8(graph.dtype(right->codes));
  if (is_fp8 != is_float8(graph.dtype(x->input(0))) || (is_fp8 ? has_zeros : depth > deepest_integer_sum)) return false;

  for (double& scale : right->scales) scale *= encoding ? encoding->scale : 1;
  Patch patch(graph, id);
  const ValueIds inputs{x->input(0),
                        right->codes,
                        bias ? patch.constant(bias.tensor().as(DType::f32)) : ValueId::none,
                        patch.constant(real_tensor({DType::f32, channels}, right->scales)),
                        has_zeros ? patch.constant(real_tensor({DType::i32, channels}, right->zeros)) : ValueId::none,
                        encoding ? ValueId::none : x->input(1),
                        encoding ? ValueId::none : x->input(2)};
  const QuantisedProduct op{node.op, encoding ? static_cast<std::int64_t>(encoding->zero) : 0};
  return offer(patch, op, inputs, graph.dtype(node.output()), backend);
}

bool form_weight_only(Graph& graph, NodeId id, const Backend& backend) {
  const Node& node = graph[id];
  std::optional<StoredWeights> weights = stored_weights(graph, graph.producer(node.input(1)));
  if (!node.op.is<MatMul>() || !weights || weights->shape().rank() != 2) return false;
  Folder folder(Folder::Purpose::plan);
  WeightOnlyMatMul op{weights->op.granularity.block, weights->op.lets_input_round};
  if (op.block <= 0 || weights->axis() != 0) {
    weights = weights->per_channel(1);
    if (!weights) return false;
    op.block = weights->shape()[0];
    for (Constant* parameter : {&weights->scales, &weights->zeros}) {
      if (*parameter) *parameter = folder.reshape(*parameter, {1, weights->shape()[1]});
    }
  }
  op.block = std::min(op.block, weights->shape()[0]);
  if (weights->scales.type().dtype != DType::f32) weights->scales = folder.apply(Cast{DType::f32}, {weights->scales});
  Patch patch(graph, id);
  const ValueIds inputs{node.input(0), patch.constant(weights->codes), node.input(2), patch.constant(weights->scales),
                        weights->zeros ? patch.constant(weights->zeros) : ValueId::none};
  return offer(patch, op, inputs, graph.dtype(node.output()), backend);
}

}  // namespace

void form_quantised_products(Graph& graph, const Backend& backend) {
  for (const NodeId id : graph.order()) {
    if (!graph.is_alive(id) || !is_product(graph[id].op)) continue;
    const auto is_empty = [&](std::size_t input) { return graph.shape(graph[id].input(input)).count() == 0; };
    if (!is_empty(0) && !is_empty(1) && !form_product(graph, id, backend)) form_weight_only(graph, id, backend);
  }
}

}  // namespace ferrule
