#include "backends/cpu/rewrites.hpp"

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/separable.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "graph/patch.hpp"
#include "ops/movement.hpp"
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
  if (!depthwise || !is_depthwise(*depthwise->head.as<Conv>(), graph.shape(depthwise->input(1)), *device.simd)) {
    return false;
  }
  const Index cached_floats = device.caches.second / 4;
  const Shape& wide = graph.shape(depthwise->input(0));
  const Shape& output = graph.shape(graph[id].output());
  const Index weights = graph.shape(project->input(1)).count();
  if (wide.count() < cached_floats || weights > cached_floats / 3 || output[3] < 2 * Index{tile_rows}) return false;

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

/// [N, C, H, W] as [N, s * s * C, H / s, W / s] takes these steps, for images and filters alike.
Integers cells_shape(const Shape& shape, Index s) { return {shape[0], shape[1], shape[2] / s, s, shape[3] / s, s}; }
Integers cells_order() { return {0, 3, 5, 1, 2, 4}; }
Integers folded_shape(const Shape& shape, Index s) { return {shape[0], shape[1] * s * s, shape[2] / s, shape[3] / s}; }

/// Deferred, so that a plan which finds them packed does not read them.
Constant folded_filters(const Constant& filters, const Shape& padded, Index stride) {
  const TensorType type{filters.type().dtype, Shape(folded_shape(padded, stride))};
  return Constant::deferred(type, hash_text(join("folded", padded, stride), filters.id()), [=] {
    const Tensor whole(type.dtype, padded);
    copy_elements(filters.tensor(), strided_view(whole, filters.type().shape, whole.strides()));
    const Tensor cells = permuted_view(whole.reshaped(Shape(cells_shape(padded, stride))), cells_order());
    return cells.as(type.dtype).reshaped(type.shape);
  });
}

/// A large filter at stride s is a small one at stride 1 on an image whose s x s cells have become channels, and
/// Winograd's transforms then save more multiplications than the filter's padding adds.
bool fold_stride(Graph& graph, NodeId id, const Device& device) {
  std::optional<Parts> conv = conv_parts(graph, &graph[id]);
  if (!conv || conv->head.as<Conv>()->groups != 1) return false;
  const std::vector<WindowAxis> axes = conv_axes(graph, *conv);
  const Index stride = axes[0].stride;
  const Index taps = divide_up(axes[0].kernel, stride);
  const Shape& filters = graph.shape(conv->input(1));
  const bool suits = std::ranges::all_of(axes, [&](const WindowAxis& axis) {
    return axis.stride == stride && axis.kernel == axes[0].kernel && axis.dilation == 1 &&
           axis.pad_begin < axis.kernel && axis.pad_end < axis.kernel;
  });
  if (!suits || stride == 1 || taps < 3 || taps > 5 || filters[0] < 32 || filters[1] < 3) return false;

  const Index channels = std::max(filters[1], divide_up(device.simd->lanes, stride * stride));
  const auto after = [&](const WindowAxis& axis) {
    return (axis.output + taps - 1) * stride - axis.input - axis.pad_begin;
  };
  Patch patch(graph, id);
  const auto list = [&](const Integers& values) { return patch.constant(integer_tensor(values)); };
  const ValueId padded =
      patch.add(Pad{}, {conv->input(0), list({0, 0, axes[0].pad_begin, axes[1].pad_begin, 0, channels - filters[1],
                                              after(axes[0]), after(axes[1])})});
  const ValueId cells = patch.add(Reshape{}, {padded, list(cells_shape(graph.shape(padded), stride))});
  const ValueId ordered = patch.add(Transpose{cells_order()}, {cells});
  conv->inputs[0] = patch.add(Reshape{}, {ordered, list(folded_shape(graph.shape(padded), stride))});
  conv->inputs[1] = patch.constant(
      folded_filters(graph.constant(conv->input(1)), {filters[0], channels, taps * stride, taps * stride}, stride));
  conv->head = Conv{};
  return patch.commit({patch.add(conv->op(), conv->operands())});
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

}  // namespace

void apply_rewrites(Graph& graph, const Device& device) {
  const std::vector<Rule> rules = {[&](Graph& g, NodeId id) { return join_separable(g, id, device); },
                                   [&](Graph& g, NodeId id) { return fold_stride(g, id, device); }, split_pool};
  apply_rules(graph, rules);
}

}  // namespace ferrule::cpu
