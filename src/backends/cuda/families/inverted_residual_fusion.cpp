// The operator, and the rewrite that finds it.
#include <algorithm>
#include <cmath>

#include "backends/cuda/families/inverted_residual.hpp"
#include "graph/define_op.hpp"
#include "graph/patch.hpp"
#include "plan/fusion.hpp"

namespace ferrule {

void InvertedResidual::fields(Fields& field) {
  depthwise.fields(field);
  std::string programs = join(after_expand.describe(), " ", after_depthwise.describe());
  field("programs", programs);
}

Types InvertedResidual::infer(const Facts& in) const {
  Shape shape{in.shape(0)[0], in.shape(in.has(project_weights) ? project_weights : depthwise_weights)[0]};
  for (const WindowAxis& axis : depthwise.axes(in.shape(0), in.shape(depthwise_weights))) shape.push_back(axis.output);
  return {{in.dtype(0), shape}};
}

void InvertedResidual::evaluate(const Arguments& in, Results out) const {
  Tensor data = in[0];
  const auto apply = [&](const Conv& conv, std::size_t weights, const Program& after) {
    if (in[weights]) data = after.evaluate(Op(conv).evaluate(std::array{data, in[weights], in[weights + 1]}));
  };
  apply({}, expand_weights, after_expand);
  apply(depthwise, depthwise_weights, after_depthwise);
  apply({}, project_weights, {});
  copy_elements(data, out[0]);
}

FERRULE_DEFINE_PLAN_OP(InvertedResidual)

namespace cuda {
namespace {

/// A two-dimensional convolution with constant weights, and channels in eights.
struct Layer {
  const Node* node = nullptr;
  Parts parts;
  Conv conv;
  Shape weights;
  std::vector<WindowAxis> axes;

  bool is_pointwise() const {
    return conv.groups == 1 && std::ranges::all_of(axes, [](const WindowAxis& axis) {
             return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
           });
  }
  bool is_depthwise() const {
    return conv.groups == weights[0] && weights[1] == 1 && is_countable(axes) &&
           std::ranges::all_of(
               axes, [](const WindowAxis& axis) { return axis.kernel <= 7 && axis.stride <= 2 && axis.dilation == 1; });
  }
};

std::optional<Layer> layer_of(const Graph& graph, const Node* node) {
  if (node == nullptr || node->keep_fp32) return std::nullopt;
  const Parts parts = parts_of(*node);
  const auto* conv = parts.head.as<Conv>();
  if (conv == nullptr || parts.head_keeps_fp32 || !graph.constant(parts.input(1))) return std::nullopt;
  if (parts.input(2) != ValueId::none && !graph.constant(parts.input(2))) return std::nullopt;
  const auto& [dtype, input] = graph.type(parts.input(0));
  const Shape& weights = graph.shape(parts.input(1));
  if ((dtype != DType::f32 && dtype != DType::f16) || input.rank() != 4 || input[1] % 8 != 0 || weights[0] % 8 != 0)
    return std::nullopt;
  if (input.count() == 0 || graph.shape(node->output()).count() == 0) return std::nullopt;
  return Layer{node, parts, *conv, weights, conv->axes(input, weights)};
}

/// The layer that feeds `reader` and nothing else. Its epilogue must keep the zeros that pad a slice finite.
std::optional<Layer> layer_before(const Graph& graph, const Layer& reader) {
  const ValueId value = reader.parts.input(0);
  std::optional<Layer> layer = graph.use_count(value) == 1 ? layer_of(graph, graph.producer(value)) : std::nullopt;
  if (!layer || !layer->parts.extras.empty() || graph.dtype(layer->parts.input(0)) != graph.dtype(value))
    return std::nullopt;
  const Tensor at_zero = layer->parts.epilogue.evaluate(std::array{scalar_tensor(DType::f32, 0)});
  return std::abs(read_reals(at_zero)[0]) < 1e4 ? layer : std::nullopt;
}

/// Microseconds for a layer that has a kernel to itself.
double time_alone(const Graph& graph, const Layer& layer, const Properties& properties) {
  const auto outputs = static_cast<double>(graph.shape(layer.node->output()).count());
  const double elements = outputs + static_cast<double>(graph.shape(layer.parts.input(0)).count());
  const double products = outputs * static_cast<double>(extent_product(layer.weights, 1, 4));
  return 2.8 + (elements / 8e3 + products / (layer.conv.groups == 1 ? 2e6 : 2e5)) / properties.multiprocessors;
}

bool fuse_layers(Graph& graph, NodeId id, const std::array<std::optional<Layer>, 3>& layers,
                 const Properties& properties) {
  const auto& [expand, depthwise, project] = layers;
  if (!depthwise || (!expand && !project)) return false;
  const ValueId input = (expand ? expand : depthwise)->parts.input(0);
  const ResidualSizes sizes{graph.shape(input)[0], graph.shape(input)[1],
                            depthwise->weights[0], project ? project->weights[0] : 0,
                            depthwise->axes,       expand.has_value()};
  double apart = 0;
  for (const std::optional<Layer>& layer : layers) apart += layer ? time_alone(graph, *layer, properties) : 0;
  const std::vector<ResidualTiling> tilings = likely_tilings(sizes, properties);
  if (tilings.empty() || tilings[0].cost >= apart) return false;

  Parts fused = (project ? project : depthwise)->parts;
  fused.head = InvertedResidual{depthwise->conv, expand ? expand->parts.epilogue : Program{},
                                project ? depthwise->parts.epilogue : Program{}};
  fused.inputs = {input};
  Patch patch(graph, id);
  for (const std::optional<Layer>& layer : layers) {
    for (const std::size_t index : {1, 2}) fused.inputs.push_back(layer ? layer->parts.input(index) : ValueId::none);
    if (layer && layer->node != &graph[id]) patch.absorb(*layer->node);
  }
  return patch.commit({patch.add(fused.op(), fused.operands())});
}

/// `id` is the projection if there is to be one, and else the depthwise layer.
bool fuse_at(Graph& graph, NodeId id, bool projects, const Properties& properties) {
  const std::optional<Layer> last = layer_of(graph, &graph[id]);
  if (!last || (projects && !last->is_pointwise())) return false;
  const std::optional<Layer> depthwise = projects ? layer_before(graph, *last) : last;
  if (!depthwise || !depthwise->is_depthwise()) return false;
  std::optional<Layer> expand = layer_before(graph, *depthwise);
  if (expand && !expand->is_pointwise()) expand.reset();
  return fuse_layers(graph, id, {expand, depthwise, projects ? last : std::nullopt}, properties);
}

}  // namespace

void fuse_inverted_residuals(Graph& graph, const Properties& properties, Precision precision) {
  if (properties.tier == Tier::plain || precision != Precision::fp16) return;
  for (const bool projects : {true, false}) {
    apply_rules(graph,
                std::array{Rule([&](Graph& edited, NodeId id) { return fuse_at(edited, id, projects, properties); })});
  }
}

}  // namespace cuda
}  // namespace ferrule
