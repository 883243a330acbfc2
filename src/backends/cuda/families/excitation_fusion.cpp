// The operator, and the rewrite that finds it.
#include <algorithm>

#include "backends/cuda/families/excitation.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "graph/define_op.hpp"
#include "graph/patch.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/quantise.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "plan/quantised.hpp"

namespace ferrule {

void Excitation::fields(Fields& field) const {
  std::string text = join(zero_point, " ", after_mean.describe(), " ", hidden.describe(), " ", after_hidden.describe(),
                          " ", gate.describe(), " ", after_gate.describe());
  field("layers", text);
}

Types Excitation::infer(const Facts& in) const {
  const DType real = is_code(in.dtype(0)) ? DType::f32 : in.dtype(0);
  return {{after_gate.empty() ? real : after_gate.instructions.back().dtype, in.shape(0)}};
}

void Excitation::evaluate(const Arguments& in, Results out) const {
  const std::int64_t images = in[0].shape()[0];
  const Tensor zero = scalar_tensor(DType::f32, static_cast<double>(zero_point));
  Tensor data = is_code(in[0].dtype()) ? dequantised(in[0], scalar_tensor(DType::f32, 1), zero, DType::f32) : in[0];
  data = after_mean.evaluate(Op(Reduce{Reduce::Mode::mean, {2, 3}}).evaluate(std::array{data}));
  const auto apply = [&](const Op& layer, std::size_t weights, const Program& after) {
    const bool is_matrix = in[weights].shape().rank() == 2;
    std::vector operands = {is_matrix ? data.reshaped({images, data.count() / images}) : data, in[weights],
                            in[weights + 1]};
    if (in[weights + 2]) operands.push_back(in[weights + 2]);
    data = after.evaluate(layer.evaluate(operands));
    data = data.reshaped({images, data.count() / images, 1, 1});
  };
  apply(hidden, hidden_weights, after_hidden);
  apply(gate, gate_weights, after_gate);
  copy_elements(strided_view(data, out[0].shape(), {data.shape()[1], 1, 0, 0}), out[0]);
}

FERRULE_DEFINE_PLAN_OP(Excitation)

namespace cuda {
namespace {

/// Whether the kernels can hold it in FP32.
bool is_held(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || (is_code(dtype) && is_integer(dtype));
}

/// The node that makes `value` for one reader alone, looking through reshapes.
const Node* source_of(const Graph& graph, ValueId value) {
  constexpr int most_reshapes = 4;
  for (int depth = 0; depth <= most_reshapes && graph.use_count(value) == 1; ++depth) {
    const Node* node = graph.producer(value);
    if (node == nullptr || node->keep_fp32 || !is_held(graph.dtype(value))) return nullptr;
    if (!only_reshapes(node->op)) return node;
    value = node->input(0);
  }
  return nullptr;
}

/// A node's parts, if its epilogue reads only scalar constants, which become literals.
std::optional<Parts> activated(const Graph& graph, const Node* node) {
  if (node == nullptr) return std::nullopt;
  Parts parts = parts_of(*node);
  const std::optional<Program> activation = activation_of(graph, parts);
  if (!activation || parts.head_keeps_fp32) return std::nullopt;
  parts.epilogue = *activation;
  return parts;
}

/// The parts of a dense layer with constant weights, which has one row for each image.
std::optional<Parts> dense_layer(const Graph& graph, const Node* node, std::int64_t images) {
  const std::optional<Parts> found = activated(graph, node);
  if (!found || found->input(QuantisedProduct::dynamic_scale) != ValueId::none) return std::nullopt;
  const Parts& parts = *found;
  const Op& product = parts.head.is<QuantisedProduct>() ? parts.head.as<QuantisedProduct>()->product : parts.head;
  const auto* conv = product.as<Conv>();
  if (conv == nullptr && !product.is<MatMul>()) return std::nullopt;
  if (!graph.constant(parts.input(1)) || (parts.input(2) != ValueId::none && !graph.constant(parts.input(2))))
    return std::nullopt;
  const Shape& input = graph.shape(parts.input(0));
  const Shape& weights = graph.shape(parts.input(1));
  if (weights.rank() != (conv != nullptr ? 4 : 2) || weights.count() == 0) return std::nullopt;
  if (conv == nullptr) return input.count() == images * weights[0] ? std::optional(parts) : std::nullopt;
  if (input != Shape{images, weights[1], 1, 1}) return std::nullopt;
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.pad_begin == 0 && axis.output == 1;
  };
  return std::ranges::all_of(conv->axes(input, weights), is_plain) ? std::optional(parts) : std::nullopt;
}

/// Fusing saves two launches. It loses on large tensors, which the separate kernels stream faster, and on large
/// batches, since each image's blocks read the weights again.
bool gains(const ExcitationSizes& sizes, const Properties& properties) {
  const double bytes = static_cast<double>(sizes.images * sizes.channels) *
                       static_cast<double>(sizes.pixels + 2 * sizes.hidden) *
                       static_cast<double>(size_of(sizes.stored));
  return bytes < 50e3 * properties.multiprocessors && !likely_tilings(sizes, properties).empty();
}

/// `id` is elementwise, and its input number `gate` may be the gates.
bool fuse_at(Graph& graph, NodeId id, int gate, const Properties& properties, Precision precision) {
  const Node& node = graph[id];
  const Shape& shape = graph.shape(node.output());
  if (graph.shape(node.input(gate)) != Shape{shape[0], shape[1], 1, 1}) return false;
  const Node* second = source_of(graph, node.input(gate));
  const std::optional<Parts> gates = dense_layer(graph, second, shape[0]);
  const Node* first = gates ? source_of(graph, gates->input(0)) : nullptr;
  const std::optional<Parts> hidden = dense_layer(graph, first, shape[0]);
  const Node* pool = hidden ? source_of(graph, hidden->input(0)) : nullptr;
  const std::optional<Parts> means = activated(graph, pool);
  const auto* mean = means ? means->head.as<Reduce>() : nullptr;
  if (!gates || !hidden || mean == nullptr || mean->mode != Reduce::Mode::mean ||
      graph.shape(pool->input(0)) != shape || mean->reduced(4) != std::vector{false, false, true, true})
    return false;
  const CentredCodes data = centred_codes(graph, pool->input(0)).value_or(CentredCodes{pool->input(0)});
  const Excitation op{data.zero_point, means->epilogue, hidden->head, hidden->epilogue, gates->head, gates->epilogue};
  if (!gains({shape, graph.shape(hidden->input(1)), precision, op}, properties)) return false;

  Parts fused{.head = op,
              .inputs = {data.codes, hidden->input(1), hidden->input(2), hidden->input(3), gates->input(1),
                         gates->input(2), gates->input(3)},
              .epilogue = led_by(node.op.as<Pointwise>()->program, gate),
              .extras = node.inputs};
  fused.extras.erase(fused.extras.begin() + gate);
  Patch patch(graph, id);
  for (const Node* earlier : {pool, first, second}) patch.absorb(*earlier);
  return patch.commit({patch.add(fused.op(), fused.operands())});
}

bool may_apply_gates(const Graph& graph, const Node& node) {
  const auto* pointwise = node.op.as<Pointwise>();
  if (node.keep_fp32 || pointwise == nullptr) return false;
  const Shape& shape = graph.shape(node.output());
  return std::ranges::all_of(node.inputs, [&](ValueId input) { return is_held(graph.dtype(input)); }) &&
         std::ranges::all_of(pointwise->program.instructions, is_held, &Instruction::dtype) && shape.rank() == 4 &&
         shape.count() > 0 && shape.count() < 1 << 30;
}

}  // namespace

void fuse_excitations(Graph& graph, const Rewriting& rewriting) {
  const Rule rule = [&](Graph& edited, NodeId id) {
    if (!may_apply_gates(edited, edited[id])) return false;
    for (int gate = 0; gate < std::ssize(edited[id].inputs); ++gate) {
      if (fuse_at(edited, id, gate, rewriting.device, rewriting.precision)) return true;
    }
    return false;
  };
  apply_rules(graph, std::array{rule});
}

}  // namespace cuda
}  // namespace ferrule
