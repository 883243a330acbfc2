// The rewrite that lets a stem read the caller's pixels.
#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/operators.hpp"
#include "base/arithmetic.hpp"
#include "graph/patch.hpp"
#include "ops/views.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

bool runs_as_stem(const Graph& graph, const Node& node, const Parts& parts, const Properties& device,
                  Precision precision) {
  const auto* pooled = parts.head.as<PooledConv>();
  if (node.outputs.size() != 1 || (pooled == nullptr && !conv_at(graph, &node))) return false;
  const Op& head = pooled != nullptr ? pooled->conv : parts.head;
  const auto* quantised = head.as<QuantisedProduct>();
  const Conv& conv = *(quantised != nullptr ? quantised->product : head).as<Conv>();
  const auto& [dtype, shape] = graph.type(parts.inputs[0]);
  const Shape& weights = graph.shape(parts.inputs[1]);
  return suits_stem(weights, conv.axes(shape, weights), operand_type(dtype, precision), device);
}

/// Whether it is a constant with one value, or one for each position along `axis` of an image.
bool is_constant_along(const Graph& graph, ValueId value, int axis) {
  const Shape& shape = graph.shape(value);
  const bool follows_axis = shape.rank() >= 4 - axis && shape[axis - 4] == shape.count();
  return graph.constant(value) && is_single(graph.dtype(value)) && (shape.count() == 1 || follows_axis);
}

}  // namespace

bool normalise_in_stem(Graph& graph, NodeId id, const Properties& device, Precision precision) {
  Parts parts = parts_of(graph[id]);
  if (!runs_as_stem(graph, graph[id], parts, device, precision) || graph.use_count(parts.inputs[0]) != 1) return false;
  // The program may work on the pixels as the caller has them, before they are turned.
  const auto* turn = graph.producer_as<Transpose>(parts.inputs[0]);
  const ValueId image = turn != nullptr ? graph.producer(parts.inputs[0])->input(0) : parts.inputs[0];
  const int channel_axis = turn != nullptr ? normalise_axis(turn->order[1], 4) : 1;
  const auto* pointwise = graph.producer_as<Pointwise>(image);
  if (pointwise == nullptr || pointwise->program.empty() || graph.use_count(image) != 1) return false;
  const Node& before = *graph.producer(image);
  const Program& program = pointwise->program;
  if (is_code(graph.dtype(image)) && program.instructions.back().operation.function != Function::quantize) return false;
  const auto data = std::ranges::find_if(before.inputs, [&](ValueId input) { return !graph.constant(input); });
  if (data == before.inputs.end() || graph.shape(*data) != graph.shape(image) || size_of(graph.dtype(*data)) > 4 ||
      graph.dtype(*data) == DType::bf16)
    return false;
  const auto fits = [&](ValueId input) { return input == *data || is_constant_along(graph, input, channel_axis); };
  if (!std::ranges::all_of(before.inputs, fits)) return false;

  Patch patch(graph, id);
  patch.absorb(before);
  parts.inputs.resize(1 + parameter_count(parts.head), ValueId::none);
  parts.inputs[0] = turn != nullptr ? patch.add(Transpose(*turn), {*data}) : *data;
  for (const ValueId input : before.inputs) {
    if (input == *data) continue;
    const Constant constant = graph.constant(input);
    const TensorType type{constant.type().dtype, {constant.type().shape.count(), 1, 1}};
    parts.inputs.push_back(patch.constant(
        derived(type, "by channel", {constant}, [=] { return constant.tensor().reshaped(type.shape); })));
  }
  parts.head = PreactivatedConv{led_by(program, static_cast<int>(data - before.inputs.begin())), parts.head};
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

}  // namespace ferrule::cuda
