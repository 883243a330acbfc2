// Layers that make or use indices, which Caffe holds as floats.
#include "import/caffe/layer.hpp"
#include "import/caffe/pooling_mask.hpp"
#include "import/detection/boxes.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/select.hpp"
#include "ops/views.hpp"

namespace ferrule::caffe {
namespace {

ValueId as_floats(Builder& b, ValueId indices) {
  const std::size_t first_node = b.graph().node_capacity();
  const ValueId floats = b.cast(indices, DType::f32);
  keep_fp32_from(b, first_node);
  return floats;
}

ValueId as_indices(Builder& b, ValueId floats) {
  const std::size_t first_node = b.graph().node_capacity();
  const ValueId indices = b.cast(floats, DType::i32);
  keep_fp32_from(b, first_node);
  return indices;
}

/// The largest values along `axis`, and their indices as floats. Of equal values, Caffe takes the last.
ValueIds largest(Builder& b, ValueId x, int axis, std::int64_t count) {
  if (count == 1) {
    return {b.reduce(Reduce::Mode::max, x, {axis}, true),
            as_floats(b, b.add(ArgReduce{.axis = axis, .last_wins = true}, {x}))};
  }
  const ValueIds found = b.add_all(TopK{.axis = axis}, {b.slice(x, axis, -1, -to_the_end, -1), b.integers({count})});
  const ValueId last = b.binary(Function::sub, b.extent(x, axis), 1.0);
  return {found[0], as_floats(b, b.binary(Function::sub, last, found[1]))};
}

ValueIds arg_max(Layer& layer) {
  Builder& b = layer.b;
  const std::int64_t count = layer.param.integer("top_k", 1);
  const bool wants_values = layer.param.boolean("out_max_val");
  if (layer.param.has("axis")) return {largest(b, layer.x(), layer.axis("axis", 0), count)[wants_values ? 0 : 1]};
  const std::size_t first_node = b.graph().node_capacity();
  const ValueIds found = largest(b, b.unsqueeze(b.add(MergeAxes{}, {layer.x()}), {1}), 2, count);
  const ValueId top =
      b.unsqueeze(wants_values ? b.concat({found[1], found[0]}, 1) : found[1], axis_range(3, layer.rank()));
  keep_fp32_from(b, first_node);
  return {top};
}

ValueIds embed(Layer& layer) {
  Builder& b = layer.b;
  const std::int64_t outputs = layer.positive("num_output");
  const ValueId table = layer.blob({.role = "weights", .shape = {layer.positive("input_dim"), outputs}, .spread = 1});
  const ValueId rows = b.gather(table, as_indices(b, layer.x()));
  if (!layer.param.boolean("bias_term", true)) return {rows};
  return {b.binary(Function::add, rows, layer.blob({.role = "bias", .shape = {outputs}}))};
}

ValueIds batch_reindex(Layer& layer) { return {layer.b.gather(layer.x(), as_indices(layer.b, layer.bottoms[1]))}; }

/// With a pooling mask it puts each value back where it came from; without one it repeats pixels.
ValueIds upsample(Layer& layer) {
  Builder& b = layer.b;
  const TextField& param = layer.param;
  const auto side = [&](std::int64_t axis, std::string_view suffix) {
    if (param.has(join("upsample", suffix))) return b.integers({layer.positive(join("upsample", suffix))});
    const std::int64_t scale = param.integer(join("scale", suffix), param.integer("scale", param.integer("stride", 2)));
    if (scale < 1) param.refuse(join("the scale is ", scale), "use a whole number above 0");
    const ValueId grown = b.binary(Function::mul, b.extent(layer.x(), axis), static_cast<double>(scale));
    return b.binary(Function::sub, grown, param.boolean(join("pad_out", suffix)) ? 1.0 : 0.0);
  };
  const ValueId sides = b.concat({side(2, "_h"), side(3, "_w")});
  if (layer.bottoms.size() == 1) {
    const Resize resize{
        .coordinates = Resize::Coordinates::asymmetric, .nearest = Resize::Nearest::floor, .axes = {2, 3}};
    return {b.add(resize, {layer.x(), sides})};
  }
  const ValueId shape = b.concat({b.shape_of(layer.x(), 0, 2), sides});
  const auto planes = [&](ValueId x) { return b.add(MergeAxes{.first = 2}, {x}); };
  const ValueId zeros = planes(b.expand(b.scalar(DType::f32, 0), shape));
  const ValueIds inputs = {zeros, planes(as_indices(b, layer.bottoms[1])), planes(layer.x())};
  return {b.reshape_to(b.add(ScatterElements{.axis = 2}, inputs), shape)};
}

constexpr auto types = std::to_array<LayerType>({
    {"ArgMax", "argmax_param", arg_max},
    {"BatchReindex", "", batch_reindex, 2, 2},
    {"Embed", "embed_param", embed},
    {"Upsample", "upsample_param", upsample, 1, 2},
});

}  // namespace

LayerTypes index_layers() { return types; }

// A small window's cells are strided views of the input, so that finding the winner is elementwise work.
ValueId pooling_mask(Builder& b, const Pool& pool, ValueId x, ValueId maxima) {
  constexpr std::int64_t most_cells = 9;
  if (pool.kernel.size() != 2 || Shape(pool.kernel).count() > most_cells || pool.window.dilations != Integers{1, 1}) {
    return as_floats(b, b.add(ArgMaxPool{pool.kernel, pool.window}, {x}));
  }
  const Integers& pads = pool.window.pads_begin;
  const Integers& steps = pool.window.strides;
  const ValueId amounts = b.integers({0, 0, pads[0], pads[1], 0, 0, pads[0] + steps[0], pads[1] + steps[1]});
  const ValueId padded = b.add(Pad{}, {x, amounts, b.scalar_like(x, -std::numeric_limits<double>::infinity())});
  const ValueId width = b.extent(x, 3);
  const auto starts = [&](std::int64_t axis) {
    const auto at = static_cast<std::size_t>(axis);
    const ValueId scaled = b.binary(Function::mul, count_along(b, maxima, 2 + axis), b.integer(steps[at]));
    return b.binary(Function::sub, scaled, b.integer(pads[at]));
  };
  ValueId offset = b.scalar(DType::i32, 0);
  for (std::int64_t cell = pool.kernel[0] * pool.kernel[1] - 1; cell >= 0; --cell) {
    const Integers at = {cell / pool.kernel[1], cell % pool.kernel[1]};
    const ValueId ends =
        b.binary(Function::add, b.binary(Function::mul, b.shape_of(maxima, 2), b.integers(steps)), b.integers(at));
    const ValueId view = b.add(Slice{}, {padded, b.integers(at), ends, b.integers({2, 3}), b.integers(steps)});
    const ValueId here = b.binary(Function::add, b.binary(Function::mul, width, b.integer(at[0])), b.integer(at[1]));
    offset = b.where(b.binary(Function::equal, view, maxima), b.cast(here, DType::i32), offset);
  }
  const ValueId corners =
      b.binary(Function::add, b.unsqueeze(b.binary(Function::mul, starts(0), width), {1}), starts(1));
  return as_floats(b, b.binary(Function::add, offset, b.cast(corners, DType::i32)));
}

}  // namespace ferrule::caffe
