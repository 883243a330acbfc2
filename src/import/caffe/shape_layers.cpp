// Layers that rearrange blobs, and those that make one from nothing.
#include <algorithm>

#include "import/caffe/layer.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule::caffe {
namespace {

ValueIds copies(Layer& layer) { return ValueIds(layer.tops, layer.x()); }

ValueIds concat(Layer& layer) {
  return {layer.b.concat(layer.bottoms, layer.axis("axis", layer.param.integer("concat_dim", 1)))};
}

ValueIds slice(Layer& layer) {
  const int axis = layer.axis("axis", layer.param.integer("slice_dim", 1));
  const Split split{.axis = axis, .parts = static_cast<std::int64_t>(layer.tops)};
  const std::int64_t extent = layer.declared_shape()[axis];
  const Integers points = layer.param.integers("slice_point");
  if (points.empty()) {
    if (is_known(extent) && extent % split.parts != 0) {
      fail(ErrorCode::invalid_shape, join(split.parts, " tops do not divide the extent ", extent, " of axis ", axis),
           "say where to cut with `slice_point`");
    }
    return layer.b.add_all(split, {layer.x()});
  }
  if (points.size() + 1 != layer.tops || !std::ranges::is_sorted(points) || points[0] < 0) {
    layer.param.refuse(join("the slice points are ", points, " for ", layer.tops, " tops"),
                       "give one point fewer than tops, in rising order");
  }
  Integers sizes;
  for (std::size_t i = 0; i < points.size(); ++i) sizes.push_back(points[i] - (i > 0 ? points[i - 1] : 0));
  sizes.push_back(-1);
  return layer.b.add_all(split, {layer.x(), layer.b.integers(sizes)});
}

ValueIds flatten(Layer& layer) {
  const MergeAxes merge{.first = layer.axis("axis", 1), .last = layer.axis("end_axis", -1) + 1};
  if (merge.last <= merge.first) layer.param.refuse("`end_axis` lies before `axis`");
  return {layer.b.add(merge, {layer.x()})};
}

ValueIds reshape(Layer& layer) {
  Builder& b = layer.b;
  const std::int64_t axis = layer.param.integer("axis");
  const std::int64_t count = layer.param.integer("num_axes", -1);
  const std::int64_t first = normalise_axis(axis, layer.rank() + 1);
  if (count < -1 || count > layer.rank() - first) {
    layer.param.refuse(join(count, " axes from axis ", first, " do not fit the shape ", layer.declared_shape()));
  }
  Integers extents = layer.param.message("shape").integers("dim");
  extents.insert(extents.begin(), static_cast<std::size_t>(first), 0);
  // Converters write the batch that they saw. Copying it instead gives the same, and lets the batch vary.
  const std::vector<Port>& inputs = b.graph().inputs();
  if (!extents.empty() && layer.rank() > 0 && extents[0] == layer.declared_shape()[0] && !inputs.empty() &&
      b.graph().shape(inputs[0].value).rank() > 0 && extents[0] == b.graph().shape(inputs[0].value)[0]) {
    extents[0] = 0;
  }
  if (count == -1) return {b.reshape(layer.x(), extents)};
  return {b.add(Reshape{}, {layer.x(), b.concat({b.integers(extents), b.shape_of(layer.x(), first + count)})})};
}

ValueIds permute(Layer& layer) {
  Integers order = layer.param.integers("order");
  for (const std::int64_t axis : axis_range(0, layer.rank())) {
    if (std::ranges::find(order, axis) == order.end()) order.push_back(axis);
  }
  return {layer.b.transpose(layer.x(), order)};
}

ValueIds crop(Layer& layer) {
  Builder& b = layer.b;
  const int first = layer.axis("axis", 2);
  const Integers axes = axis_range(first, layer.rank());
  Integers offsets = layer.param.integers("offset");
  if (offsets.size() <= 1) offsets = Integers(axes.size(), offsets.empty() ? 0 : offsets[0]);
  if (offsets.size() != axes.size() || std::ranges::min(offsets) < 0 || b.rank(layer.bottoms[1]) != layer.rank()) {
    layer.param.refuse(join("the offsets ", offsets, " do not suit cropping ", layer.declared_shape(), " to ",
                            b.graph().shape(layer.bottoms[1]), " from axis ", first),
                       "give one offset, or one for each cropped axis, and bottoms with the same number of axes");
  }
  const ValueId sizes = b.shape_of(layer.bottoms[1], first);
  const ValueId starts = b.integers(offsets);
  const ValueId cropped = b.add(Slice{}, {layer.x(), starts, b.binary(Function::add, starts, sizes), b.integers(axes)});
  // A slice that runs past the end is cut short; this refuses it.
  return {b.reshape_to(cropped, b.concat({b.shape_of(layer.x(), 0, first), sizes}))};
}

ValueIds tile(Layer& layer) {
  Builder& b = layer.b;
  const int axis = layer.axis("axis", 1);
  Integers repeats(static_cast<std::size_t>(layer.rank() - axis) + 1, 1);
  repeats[0] = layer.positive("tiles");
  return {b.add(MergeAxes{axis, axis + 2}, {b.expand(b.unsqueeze(layer.x(), {axis}), b.integers(repeats))})};
}

ValueIds shuffle_channels(Layer& layer) {
  Builder& b = layer.b;
  const ValueId groups = b.integers({layer.param.integer("group", 1), -1});
  const ValueId grouped = b.reshape_to(layer.x(), b.concat({b.extent(layer.x(), 0), groups, b.shape_of(layer.x(), 2)}));
  Integers order = axis_range(0, std::max(layer.rank(), 2) + 1);
  std::swap(order[1], order[2]);
  return {b.add(MergeAxes{1, 3}, {b.transpose(grouped, order)})};
}

ValueIds parameter(Layer& layer) {
  return {layer.blob({.role = "values", .shape = Shape(layer.param.message("shape").integers("dim"))})};
}

/// Each list has an entry for every top, or one for all.
ValueIds dummy_data(Layer& layer) {
  const auto entry = [&](std::string_view field, std::size_t top) {
    const std::vector<const TextField*> all = layer.param.all(field);
    return all.empty() ? &layer.param.required(field) : all[std::min(top, all.size() - 1)];
  };
  constexpr std::size_t most_tops = 64;
  ValueIds tops;
  for (std::size_t top = 0; top < std::min(layer.tops, most_tops); ++top) {
    const TextField* filler = layer.param.has("data_filler") ? entry("data_filler", top) : nullptr;
    if (filler != nullptr && filler->text("type", "constant") != "constant") {
      fail(ErrorCode::unsupported, "the layer makes random data", "replace it with an Input layer");
    }
    const Integers shape = layer.param.has("num")
                               ? Integers{entry("num", top)->as_integer(), entry("channels", top)->as_integer(),
                                          entry("height", top)->as_integer(), entry("width", top)->as_integer()}
                               : entry("shape", top)->integers("dim");
    const ValueId value = layer.b.scalar(DType::f32, filler != nullptr ? filler->real("value") : 0);
    tops.push_back(layer.b.expand(value, layer.b.integers(shape)));
  }
  return tops;
}

constexpr auto types = std::to_array<LayerType>({
    {"Concat", "concat_param", concat, 1, LayerType::any},
    {"Crop", "crop_param", crop, 2, 2},
    {"DummyData", "dummy_data_param", dummy_data, 0, 0},
    {"Flatten", "flatten_param", flatten},
    {"Parameter", "parameter_param", parameter, 0, 0},
    {"Permute", "permute_param", permute},
    {"Reshape", "reshape_param", reshape},
    {"ShuffleChannel", "shuffle_channel_param", shuffle_channels},
    {"Silence", "", copies, 1, LayerType::any},
    {"Slice", "slice_param", slice},
    {"Split", "", copies},
    {"Tile", "tile_param", tile},
});

}  // namespace

LayerTypes shape_layers() { return types; }

}  // namespace ferrule::caffe
