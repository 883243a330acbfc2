#include "passes/codes.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"

namespace ferrule {

std::optional<Encoding> encoding_of(const Graph& graph, const Node* node) {
  if (node == nullptr || !(node->op.is<Quantize>() || node->op.is<Dequantize>())) return std::nullopt;
  const bool encodes = node->op.is<Quantize>();
  const DType dtype = graph.dtype(encodes ? node->output() : node->input(0));
  const DType real = graph.dtype(encodes ? node->input(0) : node->output());
  const auto scale = static_cast<float>(scalar_of(graph, node->input(1)).value_or(0));
  const std::optional<double> zero = node->input(2) == ValueId::none ? 0 : scalar_of(graph, node->input(2));
  if (!is_code(dtype) || real == DType::f64 || !zero || (is_float8(dtype) && *zero != 0)) return std::nullopt;
  if (!(scale > 0) || !std::isnormal(scale) || !std::isnormal(1 / scale)) return std::nullopt;
  return Encoding{dtype, scale, *zero};
}

std::optional<Encoding> quantises_to(const Graph& graph, const Node& node) {
  return encoding_of(graph, node.op.is<Quantize>() ? &node : nullptr);
}

ValueIds with_encoding(Graph& graph, ValueId value, const Encoding& encoding) {
  return {value, graph.add_constant(scalar_tensor(DType::f32, encoding.scale)),
          encoding.zero != 0 ? graph.add_constant(scalar_tensor(encoding.dtype, encoding.zero)) : ValueId::none};
}

const Node* dequantiser_of(const Graph& graph, ValueId value) {
  return graph.producer_as<Dequantize>(value) != nullptr ? graph.producer(value) : nullptr;
}

int StoredWeights::axis() const {
  return scales.type().shape.rank() == 0 ? -1 : normalise_axis(op.granularity.axis, shape().rank());
}

std::optional<StoredWeights> StoredWeights::per_channel(int channels) const {
  if (channels < 0 || (axis() >= 0 && (axis() != channels || op.granularity.block > 0))) return std::nullopt;
  StoredWeights result = *this;
  result.op.granularity = {channels};
  result.scales = Constant(broadcast_view(scales.tensor(), {shape()[channels]}).as(DType::f32));
  if (zeros) result.zeros = Constant(broadcast_view(zeros.tensor(), {shape()[channels]}));
  return result;
}

ValueId StoredWeights::add_to(Patch& patch) const {
  return patch.add(op, {patch.constant(codes), patch.constant(scales), zeros ? patch.constant(zeros) : ValueId::none});
}

std::optional<StoredWeights> stored_weights(const Graph& graph, const Node* node) {
  const auto* op = node != nullptr ? node->op.as<Dequantize>() : nullptr;
  if (op == nullptr) return std::nullopt;
  StoredWeights weights{*op, graph.constant(node->input(0)), graph.constant(node->input(1)),
                        graph.constant(node->input(2))};
  if (!weights.codes || !weights.scales || (!weights.zeros && node->input(2) != ValueId::none)) return std::nullopt;
  const TensorType& type = weights.codes.type();
  if (traits_of(type.dtype).bits > 8 || type.shape.rank() < 2 || type.shape.count() == 0 || op->to == DType::f64)
    return std::nullopt;
  return weights;
}

std::size_t moved_inputs(const Graph& graph, const Node& node) {
  const Op& op = node.op;
  if (op.is<Concat>()) return node.inputs.size();
  if (const auto* pool = op.as<Pool>()) return pool->mode == Pool::Mode::max ? 1 : 0;
  if (const auto* resize = op.as<Resize>())
    return resize->mode == Resize::Mode::nearest && resize->coordinates != Resize::Coordinates::crop ? 1 : 0;
  if (op.is<Pad>()) return node.input(2) == ValueId::none || scalar_of(graph, node.input(2)) == 0 ? 1 : 0;
  return only_reshapes(op) || op.is<Transpose>() || op.is<Slice>() || op.is<Split>() || op.is<Gather>() ? 1 : 0;
}

bool is_product(const Op& op) { return op.is<MatMul>() || op.is<Conv>() || op.is<ConvTranspose>(); }

int output_channel_axis(const Op& product, int weights_rank) {
  if (const auto* transposed = product.as<ConvTranspose>()) return transposed->groups == 1 ? 1 : -1;
  return product.is<Conv>() ? 0 : weights_rank - 1;
}

bool reads_codes(const Op& op, std::size_t input) {
  return input == 0 ? op.is<Gather>() : input == 1 && is_product(op);
}

std::optional<StoredWeights> rescaled(const Graph& graph, const Node& product, const Reals& factors) {
  std::optional<StoredWeights> weights = stored_weights(graph, graph.producer(product.input(1)));
  if (weights) weights = weights->per_channel(output_channel_axis(product.op, weights->shape().rank()));
  if (!weights) return std::nullopt;
  Reals scales = read_reals(weights->scales.tensor());
  if (factors.size() != 1 && factors.size() != scales.size()) return std::nullopt;
  for (std::size_t i = 0; i < scales.size(); ++i) scales[i] *= factors[i % factors.size()];
  weights->scales = Constant(real_tensor(weights->scales.type(), scales));
  return weights;
}

std::optional<StoredWeights> side_by_side(std::vector<StoredWeights> parts, Folder& folder) {
  const bool has_zeros = std::ranges::any_of(parts, [](const StoredWeights& part) { return bool{part.zeros}; });
  std::vector<Constant> codes;
  std::vector<Constant> scales;
  std::vector<Constant> zeros;
  for (StoredWeights& part : parts) {
    const bool has_blocks = part.op.granularity.block > 0 && part.axis() == 0;
    const std::optional<StoredWeights> by_column = has_blocks ? part : part.per_channel(1);
    if (!by_column) return std::nullopt;
    part = *by_column;
    const DType dtype = part.codes.type().dtype;
    if (Op(part.op).describe() != Op(parts[0].op).describe() || dtype != parts[0].codes.type().dtype ||
        part.scales.type().dtype != parts[0].scales.type().dtype) {
      return std::nullopt;
    }
    codes.push_back(part.codes);
    scales.push_back(part.scales);
    zeros.push_back(part.zeros ? part.zeros : Constant(Tensor(dtype, part.scales.type().shape)));
  }
  return StoredWeights{parts[0].op, folder.apply(Concat{-1}, codes), folder.apply(Concat{-1}, scales),
                       has_zeros ? folder.apply(Concat{-1}, zeros) : Constant()};
}

}  // namespace ferrule
