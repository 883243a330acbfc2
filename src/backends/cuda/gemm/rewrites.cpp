// Rewrites that give an implicit GEMM the work of several layers.
#include <utility>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/operators.hpp"
#include "backends/cuda/kernels/gemm/params.cuh"
#include "graph/open_graph.hpp"
#include "graph/patch.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "passes/match.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

/// Whether `second` is a 1x1 convolution that can fold into the weights of `first`, a stem that it reads.
bool collapses(const Graph& graph, const ConvNode& first, const ConvNode& second) {
  return !first.is_quantised() && !second.is_quantised() && second.is_pointwise() && second.has_stride(1) &&
         second.weights[0] <= 128 && second.data() == first.node->output() && graph.use_count(second.data()) == 1 &&
         first.parts.epilogue.empty() && graph.shape(first.data())[1] <= 4;
}

/// Whether a grouped stem is better dense, with zeros: to collapse, or to run its codes on the tensor cores. The zeros
/// carry a NaN to other groups, which is right only where the next layer mixes them all.
bool is_better_dense(const Graph& graph, const ConvNode& stem, const Properties& device) {
  const auto& [dtype, shape] = graph.type(stem.data());
  if (stem.is_quantised())
    return is_integer(dtype) && shape[1] <= 4 && suits_stem(stem.weights, stem.axes, dtype, device);
  const std::vector<NodeId>& readers = graph[stem.node->output()].readers;
  const std::optional<ConvNode> next = readers.empty() ? std::nullopt : conv_at(graph, &graph[readers[0]]);
  return next && collapses(graph, stem, *next);
}

bool ungroup_stem(Graph& graph, NodeId id, const Properties& device) {
  std::optional<ConvNode> found = conv_at(graph, &graph[id], true);
  if (!found || found->conv.groups == 1 || !is_better_dense(graph, *found, device)) return false;
  const Constant grouped = graph.constant(found->parts.inputs[1]);
  const std::int64_t groups = std::exchange(found->conv.groups, 1);
  TensorType type = grouped.type();
  type.shape[1] *= groups;
  Patch patch(graph, id);
  found->set_conv(Conv(found->conv));
  found->parts.inputs[1] = patch.constant(derived(type, "ungrouped", {grouped}, [=] {
    Tensor dense(type);
    const std::int64_t filters = type.shape[0] / groups;
    const std::int64_t length = grouped.type().shape.count() / type.shape[0];
    const Shape blocks{groups, filters, length};
    copy_elements(grouped.tensor().reshaped(blocks),
                  strided_view(dense, blocks, {(filters * groups + 1) * length, groups * length, 1}));
    return dense;
  }));
  return patch.commit({patch.add(found->parts.op(), found->parts.operands())});
}

/// A 1x1 convolution straight after another, with nothing between, folds into that one's weights. For a stem the
/// extra products cost less than the tensor between them.
bool collapse_stem(Graph& graph, NodeId id) {
  std::optional<ConvNode> second = conv_at(graph, &graph[id]);
  if (!second) return false;
  const std::optional<ConvNode> first = conv_at(graph, graph.producer(second->data()));
  if (!first || !collapses(graph, *first, *second)) return false;

  const DType dtype = graph.dtype(first->data());
  const std::int64_t filters = second->weights[0];
  const std::int64_t middle = first->weights[0];
  const auto product = [&, mix = graph.constant(second->parts.inputs[1])](const Shape& shape, const Constant& right,
                                                                          const Constant& addend) {
    return derived({dtype, shape}, "collapsed", {mix, right, addend}, [=] {
      const Tensor matrix =
          right ? right.tensor().reshaped({middle, shape.count() / filters}) : Tensor(dtype, {middle, 1});
      const Tensor result =
          Op(MatMul{}).evaluate(std::array{mix.tensor().reshaped({filters, middle}), matrix}).front().reshaped(shape);
      return addend ? Op(Elementwise{Function::add}).evaluate(std::array{result, addend.tensor()}).front() : result;
    });
  };
  Patch patch(graph, id);
  patch.absorb(*first->node);
  const ValueId weights = patch.constant(product({filters, first->weights[1], first->weights[2], first->weights[3]},
                                                 graph.constant(first->parts.inputs[1]), {}));
  const ValueId bias =
      patch.constant(product({filters}, graph.constant(first->parts.input(2)), graph.constant(second->parts.input(2))));
  second->parts.head = first->conv;
  second->parts.inputs = {first->data(), weights, bias};
  return patch.commit({patch.add(second->parts.op(), second->parts.operands())});
}

/// Windows that tile an image of few channels, as in a vision transformer, are the rows of a plain matrix.
bool cut_into_patches(Graph& graph, NodeId id) {
  std::optional<ConvNode> found = conv_at(graph, &graph[id]);
  const auto tiles = [](const WindowAxis& axis) {
    return axis.kernel >= 4 && axis.stride == axis.kernel && axis.dilation == 1 && axis.pad_begin == 0 &&
           axis.output * axis.kernel == axis.input;
  };
  if (!found || found->weights[1] > 4 || !std::ranges::all_of(found->axes, tiles)) return false;
  const WindowAxis& y = found->axes[0];
  const WindowAxis& x = found->axes[1];
  const Shape output = graph.extents(graph[id].output());
  const std::int64_t length = found->weights.count() / found->weights[0];
  Patch patch(graph, id);
  // A program that quantises the image goes after the rearranging, and so takes the place of its copy.
  const Node* before = graph.producer(found->data());
  const bool moves = found->is_quantised() && before != nullptr && before->op.is<Pointwise>() &&
                     graph.use_count(found->data()) == 1 &&
                     graph.shape(before->input(0)) == graph.shape(found->data()) &&
                     std::all_of(before->inputs.begin() + 1, before->inputs.end(),
                                 [&](ValueId input) { return is_scalar_constant(graph, input); });
  ValueId data = add_reshape(patch, moves ? before->input(0) : found->data(),
                             {output[0], found->weights[1], output[2], y.kernel, output[3], x.kernel});
  data = patch.add(Transpose{{0, 2, 4, 1, 3, 5}}, {data});
  if (moves) {
    ValueIds inputs = before->inputs;
    inputs[0] = data;
    data = patch.add(before->op, inputs);
  }
  data = add_reshape(patch, data, {-1, length});
  found->parts.inputs[0] =
      patch.add(Transpose{{0, 3, 1, 2}}, {add_reshape(patch, data, {output[0], output[2], output[3], length})});
  const Constant weights = graph.constant(found->parts.inputs[1]);
  const TensorType flat{weights.type().dtype, {found->weights[0], length, 1, 1}};
  found->parts.inputs[1] =
      patch.constant(derived(flat, "flattened", {weights}, [=] { return weights.tensor().reshaped(flat.shape); }));
  found->set_conv(Conv{});
  return patch.commit({patch.add(found->parts.op(), found->parts.operands())});
}

/// Whether one kernel's MMAs serve both, and their accumulators start alike.
bool have_one_type(const Graph& graph, const ConvNode& one, const ConvNode& other) {
  const auto types = [&](const ConvNode& conv) {
    return std::pair(graph.dtype(conv.data()), graph.dtype(conv.parts.input(1)));
  };
  const auto has_zero_point = [](const ConvNode& conv) {
    return conv.is_quantised() && conv.parts.head.as<QuantisedProduct>()->input_zero != 0;
  };
  return types(one) == types(other) && !has_zero_point(one) && !has_zero_point(other);
}

/// A projection shortcut becomes more of the same GEMM's K loop, and its tensor is never stored.
bool sum_convolutions(Graph& graph, NodeId id) {
  std::optional<ConvNode> main = conv_at(graph, &graph[id]);
  const std::optional<Program> rest = main ? without_leading_sum(main->parts.epilogue) : std::nullopt;
  if (!main || !rest) return false;
  const ValueId addend = main->parts.extras[0];
  const ValueIds extras(main->parts.extras.begin() + 1, main->parts.extras.end());
  std::optional<ConvNode> other = conv_at(graph, graph.producer(addend));
  if (!other || !other->parts.epilogue.empty() || graph.use_count(addend) != 1 ||
      graph.shape(addend) != graph.shape(graph[id].output()) || !have_one_type(graph, *main, *other))
    return false;
  const Node& absorbed = *other->node;
  const auto can_be_second = [&](const ConvNode& one) {
    const std::int64_t vector = one.is_quantised() ? 16 : 8;
    return one.is_pointwise() && (one.has_stride(1) || one.has_stride(2)) && one.weights[1] % vector == 0;
  };
  if (!can_be_second(*other)) std::swap(*main, *other);
  if (!can_be_second(*other) || main->weights[1] <= 4) return false;
  Parts parts{SummedConvs{main->parts.head, other->parts.head}, main->operands(), *rest, extras};
  for (const ValueId input : other->operands()) parts.inputs.push_back(input);
  if (parts.inputs.back() == ValueId::none) parts.inputs.pop_back();
  Patch patch(graph, id);
  patch.absorb(absorbed);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

bool pool_in_epilogue(Graph& graph, NodeId id, const Properties& device, Precision precision) {
  const Node& node = graph[id];
  const auto* pool = node.op.as<Pool>();
  if (pool == nullptr || pool->mode != Pool::Mode::max || node.keep_fp32) return false;
  const std::optional<ConvNode> found = conv_at(graph, graph.producer(node.input(0)));
  const std::optional<Program> activation = found ? activation_of(graph, found->parts) : std::nullopt;
  if (!activation || graph.shape(node.output()).count() == 0) return false;
  const DType operands = operand_type(graph.dtype(found->data()), precision);
  if (size_of(operands) > 2 || size_of(operand_type(graph.dtype(node.output()), precision)) > 2) return false;
  const std::vector<WindowAxis> axes = pool->axes(graph.shape(node.input(0)));
  const bool keeps_whole = graph.use_count(node.input(0)) > 1;
  const auto is_small = [&](const WindowAxis& axis) {
    return axis.kernel <= 3 && axis.dilation == 1 && axis.stride == axes[0].stride && axis.stride >= 2 &&
           axis.stride <= 3;
  };
  const auto is_halving = [](const WindowAxis& axis) {
    return axis.kernel == 2 && axis.stride == 2 && axis.dilation == 1 && axis.pad_begin == 0 &&
           axis.output == axis.input / 2;
  };
  const bool by_stem =
      suits_stem(found->weights, found->axes, operands, device) && !keeps_whole && std::ranges::all_of(axes, is_small);
  const auto halves = [is_halving, op = *pool](const Shape& shape) {
    return std::ranges::all_of(op.axes(shape), is_halving);
  };
  const bool by_patches = device.tier == Tier::hopper && found->weights[1] > 4 &&
                          suits_patches(found->axes[0], found->axes[1]) &&
                          (found->weights[1] <= 128 || axes[0].input >= 64) && guard(graph, node.input(0), halves);
  if (!by_stem && !by_patches) return false;
  return replace_together(graph, {found->node, &node}, PooledConv{found->parts.head, *activation, *pool, keeps_whole},
                          found->is_quantised() ? found->operands() : found->parts.inputs);
}

/// Whether two pointwise convolutions of one tensor read it alike.
bool have_one_head(const Graph& graph, const ConvNode& one, ConvNode other) {
  other.set_conv(one.conv);
  return one.parts.head.describe() == other.parts.head.describe() &&
         graph.dtype(one.parts.input(1)) == graph.dtype(other.parts.input(1));
}

/// The branches of an inception module read their input once, in one launch.
bool merge_siblings(Graph& graph, NodeId id) {
  const auto sibling_at = [&](NodeId reader) {
    std::optional<ConvNode> found = conv_at(graph, &graph[reader]);
    const bool stays_inside = found && found->parts.extras.empty() && !graph.is_output(found->node->output());
    return stays_inside && found->weights[1] > 4 && found->weights[0] % 8 == 0 && found->is_pointwise() ? found
                                                                                                        : std::nullopt;
  };
  const std::optional<ConvNode> first = sibling_at(id);
  if (!first || graph[first->data()].readers.size() > 64) return false;
  std::vector<const Node*> nodes;
  ValueIds inputs = {first->data()};
  for (const NodeId reader : graph[first->data()].readers) {
    const std::optional<ConvNode> other = sibling_at(reader);
    if (!other || other->data() != first->data() || nodes.size() == most_gemm_outputs) continue;
    if (other->axes[0].stride != first->axes[0].stride || other->axes[1].stride != first->axes[1].stride) continue;
    if (other->parts.epilogue.describe() != first->parts.epilogue.describe()) continue;
    if (!have_one_head(graph, *first, *other)) continue;
    nodes.push_back(other->node);
    const ValueIds operands = other->operands();
    inputs.insert(inputs.end(), operands.begin() + 1, operands.end());
  }
  return nodes.size() > 1 &&
         replace_together(graph, nodes, SiblingConvs{first->parts.head, first->parts.epilogue}, std::move(inputs));
}

/// The caller's tensors and layers kept in FP32 may hold numbers that only their first program brings into range.
bool is_stored_in_halves(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (node == nullptr || node->keep_fp32) return false;
  if (node->op.is<Concat>()) {
    return std::ranges::none_of(
        node->inputs, [&](ValueId part) { return graph.producer(part) != nullptr && graph.producer(part)->keep_fp32; });
  }
  const Op head = parts_of(*node).head;
  return head.is<Conv>() || head.is<Pool>() || head.is<PooledConv>() || head.is<SummedConvs>() ||
         head.is<PreactivatedConv>();
}

/// A normalisation and activation that no earlier kernel could take happen as a 1x1 convolution reads their input.
bool absorb_prologue(Graph& graph, NodeId id) {
  std::optional<ConvNode> found = conv_at(graph, &graph[id]);
  if (!found || found->is_quantised() || !found->is_pointwise() || !found->has_stride(1)) return false;
  if (graph.use_count(found->data()) != 1) return false;
  // Each tile of filters repeats the work, and the constants must fit in shared memory.
  const std::int64_t channels = found->weights[1];
  if (channels % 8 != 0 || channels > 4096 || found->weights[0] > 512) return false;
  const Node* before = graph.producer(found->data());
  if (before == nullptr || before->keep_fp32 || before->inputs.size() > 3 || !is_single_program(graph, *before))
    return false;
  const auto data = std::ranges::find_if(before->inputs, [&](ValueId input) { return !graph.constant(input); });
  if (data == before->inputs.end() || graph.type(*data) != graph.type(found->data()) ||
      !is_stored_in_halves(graph, *data))
    return false;

  Parts& parts = found->parts;
  parts.inputs = {*data, parts.input(1), parts.input(2)};
  for (const ValueId input : before->inputs) {
    if (input == *data) continue;
    if (!is_channel_constant(graph, input, channels)) return false;
    parts.inputs.push_back(input);
  }
  parts.head =
      PreactivatedConv{led_by(before->op.as<Pointwise>()->program, static_cast<int>(data - before->inputs.begin()))};
  Patch patch(graph, id);
  patch.absorb(*before);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

}  // namespace

void rewrite_for_gemms(Graph& graph, const Rewriting& rewriting) {
  const Properties& device = rewriting.device;
  const Precision precision = rewriting.precision;
  const std::vector<Rule> reshaping = {[&](Graph& g, NodeId id) { return ungroup_stem(g, id, device); }, collapse_stem,
                                       cut_into_patches, absorb_upsampling, sum_convolutions};
  apply_rules(graph, reshaping);
  const std::vector<Rule> merging = {[&](Graph& g, NodeId id) { return pool_in_epilogue(g, id, device, precision); },
                                     merge_siblings};
  apply_rules(graph, merging);
  apply_rules(graph,
              std::array{Rule([&](Graph& g, NodeId id) { return normalise_in_stem(g, id, device, precision); })});
  keep_addends_exact(graph);
  if (device.tier == Tier::plain) return;
  apply_rules(graph, std::array{Rule([&](Graph& g, NodeId id) { return fold_norm(g, id, precision); })});
  if (device.tier != Tier::hopper) return;
  if (precision == Precision::fp16 || precision == Precision::bf16)
    apply_rules(graph, std::array{Rule(absorb_prologue)});
  apply_rules(graph,
              std::array{Rule([&](Graph& g, NodeId id) { return chain_convolutions(g, id, device, precision); })});
}

}  // namespace ferrule::cuda
