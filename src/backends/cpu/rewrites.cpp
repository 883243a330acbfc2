#include "backends/cpu/rewrites.hpp"

#include <numeric>
#include <utility>

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/group_norm.hpp"
#include "backends/cpu/kernels/narrow/banded.hpp"
#include "backends/cpu/kernels/separable.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"
#include "graph/open_graph.hpp"
#include "graph/patch.hpp"
#include "ops/pool.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "plan/fusion.hpp"

namespace ferrule::cpu {
namespace {

bool is_float_image(const Graph& graph, ValueId value) {
  const TensorType& type = graph.type(value);
  return type.shape.rank() == 4 && type.shape.count() > 0 && is_float(type.dtype) && type.dtype != DType::f64;
}

/// The node as a two-dimensional Conv with constant weights, if it is one.
std::optional<Parts> conv_parts(const Graph& graph, const Node* node) {
  if (node == nullptr) return std::nullopt;
  Parts parts = parts_of(*node);
  if (!parts.head.is<Conv>() || !graph.constant(parts.input(1))) return std::nullopt;
  if (!is_float_image(graph, parts.input(0)) || !is_float_image(graph, node->output())) return std::nullopt;
  return parts;
}

/// The same, for a Conv whose epilogue reads nothing else and whose result has a single use.
std::optional<Parts> inner_conv_parts(const Graph& graph, ValueId value) {
  std::optional<Parts> parts = conv_parts(graph, graph.producer(value));
  return parts && parts->extras.empty() && graph.use_count(value) == 1 ? parts : std::nullopt;
}

std::vector<WindowAxis> conv_axes(const Graph& graph, const Parts& parts) {
  return parts.head.as<Conv>()->axes(graph.shape(parts.input(0)), graph.shape(parts.input(1)));
}

bool mixes_channels_only(const Graph& graph, const Parts& parts) {
  return parts.head.as<Conv>()->groups == 1 && std::ranges::all_of(conv_axes(graph, parts), [](const WindowAxis& axis) {
           return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
         });
}

/// Worth it where the wide tensors would leave the second cache, and the weights, read again for each row, do not.
bool join_separable(Graph& graph, NodeId id, const Device& device) {
  const std::optional<Parts> project = conv_parts(graph, &graph[id]);
  if (!project || !mixes_channels_only(graph, *project)) return false;
  const std::optional<Parts> depthwise = inner_conv_parts(graph, project->input(0));
  if (!depthwise || !is_depthwise(depthwise->head.as<Conv>()->groups, graph.shape(depthwise->input(1)), *device.simd)) {
    return false;
  }
  const Index cached_floats = device.caches.second / 4;
  const Shape& wide = graph.shape(depthwise->input(0));
  const Index weights = graph.shape(project->input(1)).count();
  const auto is_wide = [](const Shape& shape) { return shape[3] >= 2 * Index{tile_rows}; };
  if (wide.count() < cached_floats || weights > cached_floats / 3 || !guard(graph, graph[id].output(), is_wide))
    return false;

  std::optional<Parts> expand = inner_conv_parts(graph, depthwise->input(0));
  // Threads each expand the rows at the edges of their bands, so a band must be much taller than the filter.
  const WindowAxis down = conv_axes(graph, *depthwise)[0];
  const bool expands = expand && mixes_channels_only(graph, *expand) && down.dilation == 1 &&
                       wide[0] * wide[2] >= device.threads * 4 * (down.kernel - 1) &&
                       weights + graph.shape(expand->input(1)).count() <= cached_floats / 2;
  Patch patch(graph, id);
  if (expands) patch.absorb(*graph.producer(depthwise->input(0)));
  patch.absorb(*graph.producer(project->input(0)));
  const Parts none;
  const Parts& first = expands ? *expand : none;
  Parts whole = *project;
  whole.head = Separable{*depthwise->head.as<Conv>(), first.epilogue, depthwise->epilogue};
  whole.inputs = {expands ? first.input(0) : depthwise->input(0)};
  for (const Parts* stage : {&first, &*depthwise, &*project}) {
    whole.inputs.insert(whole.inputs.end(), {stage->input(1), stage->input(2)});
  }
  return patch.commit({patch.add(whole.op(), whole.operands())});
}

/// A large window that moves in small steps is cheaper as a column and then a row. That holds for averages too,
/// since the cells that one counts are a product of the two axes'.
bool split_pool(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* pool = node.op.as<Pool>();
  if (pool == nullptr || !is_float_image(graph, node.input(0)) || pool->window.rounding != Window::Rounding::down) {
    return false;
  }
  const std::vector<WindowAxis> axes = pool->axes(graph.shape(node.input(0)));
  const auto taps = [&](int axis) { return static_cast<double>(std::min(axes[axis].kernel, axes[axis].input)); };
  constexpr double cost_of_a_pass = 10;
  const double narrowing = static_cast<double>(axes[1].input) / static_cast<double>(axes[1].output);
  if (!(taps(0) * narrowing + taps(1) + cost_of_a_pass < taps(0) * taps(1))) return false;

  // The pads of `same` follow the extents, and here they become given.
  if (pool->window.padding != Window::Padding::given) {
    const auto pads = [op = *pool](std::span<const Shape> shapes) {
      const std::vector<WindowAxis> both = op.axes(shapes[0]);
      return Integers{both[0].pad_begin, both[0].pad_end, both[1].pad_begin, both[1].pad_end};
    };
    derive(graph, {node.input(0)}, pads, Sizes::Kind::fixed);
  }
  Patch patch(graph, id);
  ValueId value = node.input(0);
  for (int axis = 0; axis < 2; ++axis) {
    const auto only = [&](Index setting, Index other) {
      return axis == 0 ? Integers{setting, other} : Integers{other, setting};
    };
    const WindowAxis& along = axes[axis];
    const Window window{only(along.stride, 1), only(along.dilation, 1), only(along.pad_begin, 0),
                        only(along.pad_end, 0)};
    value = patch.add(Pool{pool->mode, only(along.kernel, 1), window}, {value});
  }
  return patch.commit({value});
}

/// A transposed convolution with few filters leaves most of a panel empty. Where its windows tile a line, the outputs
/// of one window are neighbours among the pixels, and so are more filters of a single output.
bool merge_phases(Graph& graph, NodeId id, const Device& device) {
  Parts parts = parts_of(graph[id]);
  const auto* found = parts.head.as<ConvTranspose>();
  if (found == nullptr || found->groups != 1 || !parts.extras.empty() || parts.input(3) != ValueId::none ||
      found->window.padding != Window::Padding::given || !graph.constant(parts.input(1)) ||
      (parts.input(2) != ValueId::none && !graph.constant(parts.input(2))))
    return false;
  const Shape weights = graph.shape(parts.input(1));
  const int rank = weights.rank();
  const Index filters = weights[1];
  const WindowAxis axis = found->axes(graph.shape(parts.input(0)), weights, {}).back();
  if (filters >= device.simd->panel / 2 || axis.stride == 1 || axis.kernel != axis.stride || axis.dilation != 1 ||
      axis.pad_begin != 0 || axis.pad_end != 0 || axis.output != axis.input * axis.stride ||
      graph.shape(graph[id].output()).count() == 0)
    return false;

  ConvTranspose op = *found;
  op.window.strides.back() = 1;
  parts.head = op;
  Patch patch(graph, id);
  const auto rearranged = [&](ValueId value, const Shape& shape, const auto& view) {
    const Constant old = graph.constant(value);
    const DType dtype = old.type().dtype;
    return patch.constant(derived({dtype, shape}, join("phases as filters ", old.type(), shape), {old},
                                  [=] { return view(old.tensor()).as(dtype).reshaped(shape); }));
  };
  // These move the last axis to the second place, and back.
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  Integers to_pixels = order;
  std::rotate(to_pixels.begin() + 1, to_pixels.begin() + 2, to_pixels.end());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  Shape merged = weights;
  merged[1] *= std::exchange(merged[-1], 1);
  parts.inputs[1] = rearranged(parts.input(1), merged, [=](const Tensor& all) { return permuted_view(all, order); });
  if (parts.input(2) != ValueId::none) {
    parts.inputs[2] = rearranged(parts.input(2), {merged[1]},
                                 [=](const Tensor& bias) { return broadcast_view(bias, {axis.stride, filters}); });
  }
  Integers extents(rank - 2, 0);
  extents.insert(extents.end(), {-1, filters});
  const ValueId pixels = patch.add(Transpose{to_pixels}, {patch.add(parts.op(), parts.operands())});
  return patch.commit(
      {patch.add(Transpose{order}, {patch.add(Reshape{}, {pixels, patch.constant(integer_tensor(extents))})})});
}

}  // namespace

void apply_rewrites(Graph& graph, const Device& device) {
  const std::vector<Rule> rules = {[&](Graph& g, NodeId id) { return join_separable(g, id, device); },
                                   [&](Graph& g, NodeId id) { return join_banded(g, id, device); },
                                   [&](Graph& g, NodeId id) { return join_group_norm(g, id, device); },
                                   [&](Graph& g, NodeId id) { return merge_phases(g, id, device); }, split_pool};
  apply_rules(graph, rules);
}

}  // namespace ferrule::cpu
