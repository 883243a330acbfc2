// The rewrite that makes ChainedConvs.
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/operators.hpp"
#include "graph/open_graph.hpp"

namespace ferrule::cuda {
namespace {

/// The convolution of a node, or the main one of a SummedConvs.
std::optional<ConvNode> leading_conv(const Graph& graph, const Node& node, const Parts& parts) {
  const auto* sum = parts.head.as<SummedConvs>();
  if (sum == nullptr) return conv_at(graph, &node);
  if (node.keep_fp32) return std::nullopt;
  const auto end = parts.inputs.begin() + static_cast<std::ptrdiff_t>(sum->shortcut_input());
  const Node main{.op = sum->main, .inputs = {parts.inputs.begin(), end}, .outputs = node.outputs};
  std::optional<ConvNode> found = conv_at(graph, &main);
  if (found) found->node = &node;
  return found;
}

/// Whether the second's MMAs take the first's fragments as they are, and its sums and weights fit on the chip.
bool fit_together(const Graph& graph, const ConvNode& first, const ConvNode& second, Precision precision) {
  const DType operands = operand_type(graph.dtype(first.data()), precision);
  const DType middle = operand_type(graph.dtype(second.data()), precision);
  const bool are_alike =
      is_code(operands) ? is_integer(operands) && is_integer(middle) : size_of(operands) == 2 && middle == operands;
  const std::int64_t width = first.weights[0];
  const auto is_usual = [](const WindowAxis& axis) {
    return axis.kernel <= 5 && axis.stride <= 2 && axis.dilation == 1 && axis.pad_begin >= 0 && axis.pad_end >= 0 &&
           axis.pad_begin + axis.pad_end < axis.kernel;
  };
  return are_alike && (width == 64 || width == 128 || width == 256 || width == 512) &&
         second.weights[0] <= std::min<std::int64_t>(width, 128) && first.weights[1] >= 32 &&
         std::ranges::all_of(first.axes, is_usual);
}

/// Rows whose accumulators take several tiles read A again for each, which only pays if it is short.
bool reads_little_again(const Graph& graph, const ConvNode& first, const Parts& parts) {
  const auto* sum = parts.head.as<SummedConvs>();
  const std::int64_t sets = sum != nullptr && first.is_quantised() ? 2 : 1;
  const std::int64_t shortcut = sum != nullptr ? graph.shape(parts.input(sum->shortcut_input()))[1] : 0;
  return sets * first.weights[0] <= 256 || first.weights.count() / first.weights[0] + shortcut <= 128;
}

/// With fewer pixels the tensor between the two stays in L2, and narrower tiles fill the GPU better.
bool has_many_pixels(const Graph& graph, ValueId middle, const Properties& device) {
  constexpr std::int64_t least_for_each = 256;
  const Shape& shape = graph.shape(middle);
  return !is_open(graph, middle) && shape.count() / shape[1] >= least_for_each * device.multiprocessors;
}

}  // namespace

bool chain_convolutions(Graph& graph, NodeId id, const Properties& device, Precision precision) {
  const std::optional<ConvNode> second = conv_at(graph, &graph[id]);
  if (!second || !second->is_pointwise() || !second->has_stride(1)) return false;
  const ValueId middle = second->data();
  const Node* producer = graph.producer(middle);
  const std::optional<Program> activation = activation_of(graph, second->parts);
  if (producer == nullptr || !activation || graph.is_output(middle) || !has_many_pixels(graph, middle, device))
    return false;
  const Parts parts = parts_of(*producer);
  const std::optional<ConvNode> first = leading_conv(graph, *producer, parts);
  const auto is_loaded = [&](ValueId extra) { return !is_scalar_constant(graph, extra); };
  if (!first || !fit_together(graph, *first, *second, precision) || !reads_little_again(graph, *first, parts) ||
      std::ranges::count_if(parts.extras, is_loaded) > 1)
    return false;
  ValueIds inputs = parts.operands();
  const ValueIds parameters = second->operands();
  inputs.insert(inputs.end(), parameters.begin() + 1, parameters.end());
  if (inputs.back() == ValueId::none) inputs.pop_back();
  const ChainedConvs chain{parts.head,         parts.inputs.size(), parts.epilogue,
                           second->parts.head, *activation,         graph.use_count(middle) > 1};
  return replace_together(graph, {producer, second->node}, chain, std::move(inputs));
}

}  // namespace ferrule::cuda
