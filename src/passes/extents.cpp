// Rules for nodes whose extents are all known.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "graph/open_graph.hpp"
#include "ops/convolution.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/views.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// Whether the node leaves every element where it is, given that it keeps the shape.
bool keeps_places(const Site& site) {
  const Op& op = site.node.op;
  if (only_reshapes(op) || op.is<Expand>()) return true;
  if (op.is<Split>()) return site.node.outputs.size() == 1;
  if (const auto* resize = op.as<Resize>()) {
    return resize->coordinates != Resize::Coordinates::crop && resize->aspect == Resize::Aspect::stretch &&
           is_integer(site.graph.dtype(site.node.input(1)));
  }
  if (const auto* pool = op.as<Pool>()) {
    return std::ranges::all_of(pool->axes(site.input_shape()), [](const WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0;
    });
  }
  if (!op.is<Slice>()) return false;
  if (site.node.input(4) == ValueId::none) return true;
  const std::optional<Integers> steps = integers_of(site.graph, site.node.input(4));
  return steps && std::ranges::all_of(*steps, [](std::int64_t step) { return step > 0; });
}

bool drop_empty_parts(const Site& site) {
  ValueIds parts = site.node.inputs;
  std::erase_if(parts, [&](ValueId part) { return site.graph.shape(part).count() == 0; });
  return !parts.empty() && parts.size() < site.node.inputs.size() && site.replace(site.node.op, parts);
}

/// Exporters swap the last two of many axes by merging the others, transposing, and parting them again.
bool merge_matrix_transpose(const Site& site, const Node& transpose) {
  const Node* merge = site.graph.producer(transpose.input(0));
  if (merge == nullptr || !only_reshapes(merge->op) || transpose.op.as<Transpose>()->order != Integers{0, 2, 1}) {
    return false;
  }
  Shape source = site.graph.shape(merge->input(0));
  const Shape& merged = site.graph.shape(merge->output());
  if (source.rank() < 3 || source[-1] != merged[2] || source[-2] != merged[1]) return false;
  std::swap(source[-1], source[-2]);
  if (source != site.shape()) return false;
  return site.replace(matrix_transpose(source.rank()), {merge->input(0)});
}

void prepend(Integers& list, std::int64_t setting) {
  if (!list.empty()) list.insert(list.begin(), setting);
}

Window with_extra_axis(Window window) {
  prepend(window.strides, 1);
  prepend(window.dilations, 1);
  prepend(window.pads_begin, 0);
  prepend(window.pads_end, 0);
  return window;
}

/// The operator for inputs of height 1; it tests false for one that has no window.
Op with_extra_axis(const Op& op) {
  if (const auto* conv = op.as<Conv>()) return Conv{with_extra_axis(conv->window), conv->groups};
  if (const auto* pool = op.as<Pool>()) return Pool{pool->mode, {1, pool->kernel[0]}, with_extra_axis(pool->window)};
  const auto* transposed = op.as<ConvTranspose>();
  if (transposed == nullptr) return {};
  ConvTranspose result{with_extra_axis(transposed->window), transposed->groups, transposed->output_padding};
  prepend(result.output_padding, 0);
  return result;
}

}  // namespace

bool drop_idle_movement(const Site& site) {
  if (site.node.op.is<Concat>()) return drop_empty_parts(site);
  if (site.node.op.is<ScatterElements>() || site.node.op.is<ScatterND>())
    return site.graph.shape(site.node.input(2)).count() == 0 && site.bypass(site.node.input(0));
  if (site.node.input(0) == ValueId::none || site.input_shape() != site.shape()) return false;
  return keeps_places(site) && site.bypass(site.node.input(0));
}

/// Ones and zeros for each channel, as PyTorch gives the instance norm inside a group norm.
bool drop_idle_step(const Site& site) {
  const std::optional<ConstantStep> step = constant_step(site.graph, &site.node);
  return step && site.graph.shape(step->operand) == site.shape() &&
         uniform_value(site.graph.constant(step->constant)) == (step->scales() ? 1 : 0) && site.bypass(step->operand);
}

bool merge_reshapes(const Site& site) {
  const Node* earlier = only_reshapes(site.node.op) ? site.graph.producer(site.node.input(0)) : nullptr;
  if (earlier == nullptr) return false;
  if (earlier->op.is<Transpose>()) return merge_matrix_transpose(site, *earlier);
  if (!only_reshapes(earlier->op)) return false;
  Patch patch(site.graph, site.id);
  return patch.commit({add_reshape(patch, earlier->input(0), site.extents())});
}

/// Constant positions along several axes are positions along one, where they often turn out to be evenly spaced.
bool flatten_gather(const Site& site) {
  const auto* gather = site.node.op.as<GatherND>();
  if (gather == nullptr || gather->batch_axes != 0 || site.input_shape(1).count() == 0) return false;
  const std::optional<Integers> positions = integers_of(site.graph, site.node.input(1));
  if (!positions || is_open(site.graph, site.node.input(0))) return false;
  const Shape& data = site.input_shape();
  const auto depth = static_cast<int>(site.input_shape(1)[-1]);
  Integers rows(positions->size() / depth);
  for (std::size_t i = 0; i < positions->size(); ++i) {
    const std::int64_t extent = data[static_cast<int>(i % depth)];
    const std::int64_t position = (*positions)[i];
    if (position < -extent || position >= extent) return false;
    rows[i / depth] = rows[i / depth] * extent + (position < 0 ? position + extent : position);
  }
  Patch patch(site.graph, site.id);
  const ValueId table = add_reshape(patch, site.node.input(0),
                                    {extent_product(data, 0, depth), extent_product(data, depth, data.rank())});
  return patch.commit(
      {add_reshape(patch, patch.add(Gather{}, {table, patch.constant(integer_tensor(rows))}), site.shape())});
}

bool gather_to_slice(const Site& site) {
  const auto* gather = site.node.op.as<Gather>();
  std::optional<Integers> indices = gather != nullptr ? integers_of(site.graph, site.node.input(1)) : std::nullopt;
  if (!indices || indices->empty()) return false;
  const std::int64_t extent = site.input_shape()[static_cast<int>(gather->axis)];
  // Along an open axis, an index that counts from the end goes on doing so.
  const bool from_end = !is_known(site.graph.extents(site.node.input(0))[static_cast<int>(gather->axis)]) &&
                        std::ranges::min(*indices) < 0;
  if (from_end && indices->size() > 1) return false;
  for (std::int64_t& index : *indices) {
    if (index < -extent || index >= extent) return false;
    if (index < 0 && !from_end) index += extent;
  }
  const std::int64_t step = indices->size() > 1 ? (*indices)[1] - (*indices)[0] : 1;
  const auto breaks_step = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
  if (step == 0 || std::ranges::adjacent_find(*indices, breaks_step) != indices->end()) return false;
  const std::int64_t past = indices->back() + step;
  const std::int64_t end = from_end ? (past == 0 ? INT64_MAX : past) : (past < 0 ? -INT64_MAX : past);
  Patch patch(site.graph, site.id);
  ValueIds inputs{site.node.input(0)};
  for (const std::int64_t bound : {indices->front(), end, gather->axis, step}) {
    inputs.push_back(patch.constant(integer_tensor({bound})));
  }
  return patch.commit({add_reshape(patch, patch.add(Slice{}, inputs), site.extents())});
}

bool pool_to_reduce(const Site& site) {
  const auto* pool = site.node.op.as<Pool>();
  if (pool == nullptr) return false;
  Reduce reduce{.mode = pool->mode == Pool::Mode::max ? Reduce::Mode::max : Reduce::Mode::mean};
  const auto covers_image = [op = *pool](const Shape& shape) {
    return std::ranges::all_of(op.axes(shape), [](const WindowAxis& axis) {
      return axis.output == 1 && axis.kernel == axis.input && axis.dilation == 1 && axis.pad_begin == 0;
    });
  };
  if (!guard(site.graph, site.node.input(0), covers_image)) return false;
  for (int axis = 2; axis < site.shape().rank(); ++axis) reduce.axes.push_back(axis);
  return site.replace(reduce, site.node.inputs);
}

bool add_spatial_axis(const Site& site) {
  const Op op = site.shape().rank() == 3 ? with_extra_axis(site.node.op) : Op();
  if (!op) return false;
  Patch patch(site.graph, site.id);
  ValueIds inputs = site.node.inputs;
  for (std::size_t i = 0; i < std::min<std::size_t>(inputs.size(), 2); ++i) {
    const Shape old = site.graph.extents(inputs[i]);
    const Shape shape{old[0], old[1], 1, old[2]};
    const Constant& constant = site.graph.constant(inputs[i]);
    inputs[i] = constant ? patch.constant(site.folder.reshape(constant, shape)) : add_reshape(patch, inputs[i], shape);
  }
  if (inputs.size() > 3) inputs[3] = add_sizes(site.graph, sizes_of({1, site.extents()[2]}));
  return patch.commit({add_reshape(patch, patch.add(op, inputs), site.extents())});
}

/// PyTorch exports a group norm over [N, groups, all the rest], which is no view of a channels-last image.
bool keep_axes_of_groups(const Site& site) {
  const auto* norm = site.node.op.as<LayerNorm>();
  const Node* merge = norm != nullptr ? site.graph.producer(site.node.input(0)) : nullptr;
  if (merge == nullptr || !only_reshapes(merge->op) || site.node.inputs.size() != 1) return false;
  const Shape image = site.graph.extents(merge->input(0));
  const Shape merged = site.extents();
  if (merged.rank() != 3 || normalise_axis(norm->axis, 3) != 2 || site.shape().count() == 0) return false;
  if (image.rank() < 3 || image.rank() > 5 || image[0] != merged[0]) return false;
  if (!is_known(image[1]) || !is_known(merged[1]) || image[1] % merged[1] != 0) return false;
  Shape groups{image[0], merged[1], image[1] / merged[1]};
  for (int axis = 2; axis < image.rank(); ++axis) groups.push_back(image[axis]);
  Patch patch(site.graph, site.id);
  const ValueId result =
      patch.add(LayerNorm{2, norm->epsilon, norm->centre}, {add_reshape(patch, merge->input(0), groups)});
  return patch.commit({add_reshape(patch, result, merged)});
}

bool multiply_by_reciprocal(const Site& site) {
  if (!applies(&site.node, Function::div) || site.dtype() != DType::f32) return false;
  const Constant& divisor = site.graph.constant(site.node.input(1));
  if (!divisor || divisor.type().shape.count() > Folder::trifle) return false;
  Reals factors = read_reals(divisor.tensor());
  for (double& factor : factors) {
    // Any other reciprocal is rounded, and 41 / 41 would come out below 1.
    if (!is_power_of_two(factor) || !std::isnormal(static_cast<float>(1 / factor))) return false;
    factor = 1 / factor;
  }
  return site.replace(Elementwise{Function::mul},
                      {site.node.input(0), site.graph.add_constant(real_tensor(divisor.type(), factors))});
}

}  // namespace ferrule
