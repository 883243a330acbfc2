// Bringing every spelling of a quantised layer to one: a product of two Dequantize nodes.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "ops/matmul.hpp"
#include "ops/reshape.hpp"
#include "passes/codes.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

bool transpose_codes(const Site& site, StoredWeights& weights, const Transpose& transpose) {
  Granularity& granularity = weights.op.granularity;
  if (const int axis = weights.axis(); axis >= 0) {
    granularity.axis = inverse_order(transpose.order)[axis];
    for (Constant* parameter : {&weights.scales, &weights.zeros}) {
      if (granularity.block > 0 && *parameter) *parameter = site.folder.apply(transpose, {*parameter});
    }
  }
  weights.codes = site.folder.apply(transpose, {weights.codes});
  return true;
}

bool reshape_codes(const Site& site, StoredWeights& weights) {
  const Shape shape = site.extents();
  if (!shape.is_concrete() || shape.rank() < 2) return false;
  if (const int axis = weights.axis(); axis >= 0) {
    const auto matches = [&](int other) {
      return shape[other] == weights.shape()[axis] &&
             extent_product(shape, 0, other) == extent_product(weights.shape(), 0, axis);
    };
    int moved = 0;
    while (moved < shape.rank() && !matches(moved)) ++moved;
    if (moved == shape.rank() || weights.op.granularity.block > 0) return false;
    weights.op.granularity.axis = moved;
  }
  weights.codes = site.folder.reshape(weights.codes, shape);
  return true;
}

/// Exporters of FP16 models quantise in FP32, between two casts.
bool absorb_cast(const Site& site) {
  const Node* earlier = site.graph.producer(site.node.input(0));
  if (earlier == nullptr) return false;
  if (site.node.op.is<Cast>() && earlier->op.is<Dequantize>()) {
    Dequantize op = *earlier->op.as<Dequantize>();
    if (op.to != DType::f32 || !is_plain_float(site.dtype())) return false;
    op.to = site.dtype();
    return site.replace(op, earlier->inputs, earlier);
  }
  if (!site.node.op.is<Quantize>() || !earlier->op.is<Cast>() || site.graph.dtype(earlier->output()) != DType::f32 ||
      !is_plain_float(site.graph.dtype(earlier->input(0)))) {
    return false;
  }
  return site.replace(site.node.op, {earlier->input(0), site.node.input(1), site.node.input(2)});
}

/// Pixels that are only cast and scaled are codes already.
bool read_bytes(const Site& site) {
  const std::optional<Encoding> encoding = quantises_to(site.graph, site.node);
  if (!encoding || encoding->dtype != DType::u8 || encoding->zero != 0) return false;
  const Affine affine = affine_of(site.graph, site.node.input(0));
  if (site.graph.producer_as<Cast>(affine.base) == nullptr || affine.shift != 0) return false;
  const ValueId bytes = site.graph.producer(affine.base)->input(0);
  return site.graph.dtype(bytes) == DType::u8 && site.graph.dtype(affine.base) != DType::bf16 &&
         std::abs(affine.scale / encoding->scale - 1) < 1e-4 && site.bypass(bytes);
}

bool drop_zeros(const Site& site) {
  if (!site.node.op.is<Dequantize>() || !site.folder.reads_weights()) return false;
  const Constant& zeros = site.graph.constant(site.node.input(2));
  if (!zeros || !std::ranges::all_of(read_reals(zeros.tensor()), [](double zero) { return zero == 0; })) return false;
  return site.replace(site.node.op, {site.node.input(0), site.node.input(1)});
}

}  // namespace

bool holds_weights(const Graph& graph, const Node& node) {
  if (!stored_weights(graph, &node)) return false;
  const ValueInfo& result = graph[node.output()];
  for (std::size_t i = 0; i < result.readers.size(); ++i) {
    const Op& op = graph[result.readers[i]].op;
    if (reads_codes(op, result.input_indices[i]) || op.is<Transpose>() || op.is<Cast>() || only_reshapes(op))
      return true;
  }
  return result.type.shape.count() > Folder::trifle;
}

bool move_into_codes(const Site& site) {
  const auto* transpose = site.node.op.as<Transpose>();
  if (transpose == nullptr && !only_reshapes(site.node.op)) return false;
  const Node* source = site.graph.producer(site.node.input(0));
  std::optional<StoredWeights> weights = stored_weights(site.graph, source);
  if (!weights || !(transpose != nullptr ? transpose_codes(site, *weights, *transpose) : reshape_codes(site, *weights)))
    return false;
  Patch patch(site.graph, site.id);
  return patch.commit({weights->add_to(patch)});
}

/// Dynamic quantisation is written as a product of whole numbers, times the input's scale times the weights'.
bool fold_into_scales(const Site& site) {
  Graph& graph = site.graph;
  for (std::size_t side = 0; side < 4 && applies(&site.node, Function::mul); ++side) {
    const Node* product = private_producer(graph, site.node.input(side % 2));
    const Node* both = producer_of(graph, site.node.input(1 - side % 2), Function::mul);
    if (product == nullptr || both == nullptr || !is_product(product->op) || product->inputs.size() != 2) continue;
    const Node* x = dequantiser_of(graph, product->input(0));
    const ValueId scale = both->input(side / 2);
    const Constant& factors = graph.constant(both->input(1 - side / 2));
    if (x == nullptr || scalar_of(graph, x->input(1)) != 1 || graph.shape(scale) != Shape() || !factors) continue;
    const Shape& shape = factors.type().shape;
    const int from_end = product->op.is<MatMul>() ? 1 : graph.shape(product->input(1)).rank() - 1;
    const bool is_per_channel = shape.rank() >= from_end && shape[-from_end] == shape.count();
    if (shape.rank() > graph.shape(product->output()).rank() || (shape.count() != 1 && !is_per_channel)) continue;
    const std::optional<StoredWeights> weights = rescaled(graph, *product, read_reals(factors.tensor()));
    if (!weights) continue;
    Patch patch(graph, site.id);
    patch.absorb(*product);
    const ValueIds operands{patch.add(x->op, {x->input(0), scale, x->input(2)}), weights->add_to(patch)};
    const ValueId result = patch.add(product->op, operands);
    // The whole numbers were too large for FP16. These are of ordinary size.
    for (const ValueId value : {operands[0], operands[1], result})
      graph.set_keep_fp32(graph[value].producer, site.node.keep_fp32);
    return patch.commit({result});
  }
  return false;
}

bool simplify_codes(const Site& site) {
  if (site.node.op.is<Quantize>()) {
    const Node* source = dequantiser_of(site.graph, site.node.input(0));
    const std::optional<Encoding> encoding = encoding_of(site.graph, source);
    // BF16 has too few digits to tell all codes apart.
    if (encoding && encoding == encoding_of(site.graph, &site.node) &&
        site.graph.dtype(source->output()) != DType::bf16)
      return site.bypass(source->input(0));
  }
  return absorb_cast(site) || read_bytes(site) || drop_zeros(site);
}

}  // namespace ferrule
