// The operator, and the rewrite that finds it.
#include <algorithm>
#include <cmath>
#include <set>

#include "backends/cuda/families/inverted_residual.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "base/hash.hpp"
#include "graph/define_op.hpp"
#include "graph/patch.hpp"
#include "plan/quantised.hpp"

namespace ferrule {

std::vector<WindowAxis> InvertedResidual::axes(const Shape& data, const Shape& depthwise_weights) const {
  const auto* quantised = layers[depthwise].as<QuantisedProduct>();
  return (quantised != nullptr ? quantised->product : layers[depthwise]).as<Conv>()->axes(data, depthwise_weights);
}

std::int64_t InvertedResidual::zero_point(Layer layer) const {
  const auto* quantised = layers[layer].as<QuantisedProduct>();
  return quantised != nullptr ? quantised->input_zero : 0;
}

void InvertedResidual::fields(Fields& field) const {
  std::string text = join(layers[expand].describe(), " ", after_expand.describe(), " ", layers[depthwise].describe(),
                          " ", after_depthwise.describe(), " ", layers[project].describe());
  field("layers", text);
}

Types InvertedResidual::infer(const Facts& in) const {
  Shape shape{in.shape(0)[0], in.shape(weights_of(in.has(weights_of(project)) ? project : depthwise))[0]};
  for (const WindowAxis& axis : axes(in.shape(0), in.shape(weights_of(depthwise)))) shape.push_back(axis.output);
  return {{is_code(in.dtype(0)) ? DType::f32 : in.dtype(0), shape}};
}

void InvertedResidual::evaluate(const Arguments& in, Results out) const {
  Tensor data = in[0];
  const auto apply = [&](Layer layer, const Program& after) {
    const std::size_t first = weights_of(layer);
    if (!in[first]) return;
    std::vector operands = {data, in[first], in[first + 1]};
    if (in[first + 2]) operands.push_back(in[first + 2]);
    data = after.evaluate(layers[layer].evaluate(operands));
  };
  apply(expand, after_expand);
  apply(depthwise, after_depthwise);
  apply(project, {});
  copy_elements(data, out[0]);
}

FERRULE_DEFINE_PLAN_OP(InvertedResidual)

namespace cuda {
namespace {

using Layer = std::optional<ConvNode>;

bool only_mixes_channels(const ConvNode& layer) {
  return layer.conv.groups == 1 && layer.is_pointwise() && layer.has_stride(1);
}

bool is_depthwise(const ConvNode& layer) {
  const auto is_small = [](const WindowAxis& axis) {
    return axis.kernel <= 7 && axis.stride <= 2 && axis.dilation == 1;
  };
  return layer.conv.groups == layer.weights[0] && layer.weights[1] == 1 && is_countable(layer.axes) &&
         std::ranges::all_of(layer.axes, is_small);
}

class Matcher {
 public:
  Matcher(Graph& graph, const Rewriting& rewriting)
      : graph_(graph), properties_(rewriting.device), precision_(rewriting.precision), choices_(rewriting.choices) {}

  /// `id` is the projection if there is to be one, and else the depthwise layer.
  bool fuse_at(NodeId id, bool projects) {
    const Layer last = layer_of(&graph_[id]);
    if (!last || (projects && !only_mixes_channels(*last))) return false;
    const Layer depthwise = projects ? layer_before(*last) : last;
    if (!depthwise || !is_depthwise(*depthwise) || left_apart_.contains(depthwise->node->output())) return false;
    Layer expand = layer_before(*depthwise);
    if (expand && !only_mixes_channels(*expand)) expand.reset();
    return (expand || projects) && fuse(id, {expand, depthwise, projects ? last : std::nullopt});
  }

 private:
  /// One with channels in eights, in a type that the kernel has.
  Layer layer_of(const Node* node) const {
    Layer layer = conv_at(graph_, node, true);
    if (!layer) return std::nullopt;
    const auto& [dtype, input] = graph_.type(layer->data());
    const bool has_kernel = layer->is_quantised() ? is_integer(dtype) : precision_ == Precision::fp16;
    return has_kernel && input[1] % 8 == 0 && layer->weights[0] % 8 == 0 ? layer : std::nullopt;
  }

  /// The layer that feeds `reader` and nothing else, with its activation as its epilogue. In FP16 that must keep the
  /// zeros that pad a slice finite.
  Layer layer_before(const ConvNode& reader) const {
    Layer layer = graph_.use_count(reader.data()) == 1 ? layer_of(graph_.producer(reader.data())) : std::nullopt;
    const std::optional<Program> activation = layer ? activation_of(graph_, layer->parts) : std::nullopt;
    if (!activation || layer->is_quantised() != reader.is_quantised()) return std::nullopt;
    layer->parts.epilogue = *activation;
    if (layer->is_quantised()) return layer;
    const Tensor at_zero = activation->evaluate(std::array{scalar_tensor(DType::f32, 0)});
    return std::abs(read_reals(at_zero)[0]) < 1e4 ? layer : std::nullopt;
  }

  /// Microseconds for a layer that has a kernel to itself.
  double time_alone(const ConvNode& layer) const {
    const auto outputs = static_cast<double>(graph_.shape(layer.node->output()).count());
    const double elements = outputs + static_cast<double>(graph_.shape(layer.data()).count());
    const double products = outputs * static_cast<double>(extent_product(layer.weights, 1, 4));
    const bool is_dense = layer.conv.groups == 1;
    if (!layer.is_quantised())
      return 2.8 + (elements / 8e3 + products / (is_dense ? 2e6 : 2e5)) / properties_.multiprocessors;
    // Codes often stay in L2, which has about this many bytes for each multiprocessor.
    const double moving = elements / (elements < 230e3 * properties_.multiprocessors ? 45e3 : 17e3);
    return 2.4 + std::max(moving, products / (is_dense ? 5e6 : 7e4)) / properties_.multiprocessors;
  }

  std::uint64_t key_of(const std::array<Layer, 3>& layers) const {
    std::string text(InvertedResidual::name);
    for (const Layer& layer : layers) {
      if (layer) text += join(layer->node->op.describe(), graph_.type(layer->data()), layer->weights);
      text += "|";
    }
    return hash_text(text);
  }

  bool fuse(NodeId id, const std::array<Layer, 3>& layers) {
    const auto& [expand, depthwise, project] = layers;
    const ValueId input = (expand ? expand : depthwise)->data();
    const ResidualSizes sizes{
        graph_.shape(input)[0], graph_.shape(input)[1], depthwise->weights[0],    project ? project->weights[0] : 0,
        depthwise->axes,        expand.has_value(),     depthwise->is_quantised()};
    double apart = 0;
    for (const Layer& layer : layers) apart += layer ? time_alone(*layer) : 0;
    const std::vector<ResidualTiling> tilings = likely_tilings(sizes, properties_);
    if (tilings.empty() || tilings[0].cost >= apart) return false;
    if (!choices_.allows(key_of(layers), tilings[0].cost, apart)) {
      left_apart_.insert(depthwise->node->output());
      return false;
    }

    InvertedResidual op{.after_expand = expand ? expand->parts.epilogue : Program{},
                        .after_depthwise = project ? depthwise->parts.epilogue : Program{}};
    Parts fused = (project ? project : depthwise)->parts;
    fused.inputs = {input};
    Patch patch(graph_, id);
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const Layer& layer = layers[i];
      for (const std::size_t index : {1, 2, 3})
        fused.inputs.push_back(layer ? layer->parts.input(index) : ValueId::none);
      if (layer) op.layers[i] = layer->parts.head;
      if (layer && layer->node != &graph_[id]) patch.absorb(*layer->node);
    }
    fused.head = op;
    return patch.commit({patch.add(fused.op(), fused.operands())});
  }

  Graph& graph_;
  const Properties& properties_;
  Precision precision_;
  FusionChoices& choices_;
  /// The results of depthwise layers that timed better by themselves.
  std::set<ValueId> left_apart_;
};

}  // namespace

void fuse_inverted_residuals(Graph& graph, const Rewriting& rewriting) {
  if (rewriting.device.tier == Tier::plain) return;
  Matcher matcher(graph, rewriting);
  for (const bool projects : {true, false})
    apply_rules(graph, std::array{Rule([&](Graph& /*graph*/, NodeId id) { return matcher.fuse_at(id, projects); })});
}

}  // namespace cuda
}  // namespace ferrule
