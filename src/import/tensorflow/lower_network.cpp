// Convolution, pooling and normalisation. Each NHWC node is wrapped in transposes, which later passes cancel.
#include <algorithm>

#include "import/tensorflow/layer.hpp"
#include "ops/convolution.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/select.hpp"

namespace ferrule::tensorflow {
namespace {

/// The spatial entries of a list that has one for every axis. The others must be `neutral`.
Integers spatial_part(const Integers& all, const Geometry& geometry, std::int64_t neutral, std::string_view role) {
  if (all.empty()) return {};
  require(std::ssize(all) == geometry.spatial + 2, join("the ", role, " must have one entry for each axis"));
  if (all[0] != neutral || (geometry.channels_last ? all.back() : all[1]) != neutral) {
    refuse_feature(join("a window that works along the batch or the channels (", role, " ", all, ")"));
  }
  const auto first = all.begin() + (geometry.channels_last ? 1 : 2);
  return {first, first + geometry.spatial};
}

Geometry read_geometry(const NodeDef& def) {
  Geometry geometry{.spatial = def.op.find("3D") != std::string_view::npos ? 3 : 2,
                    .channels_last = has_channels_last(def)};
  Window& window = geometry.window;
  window.strides = spatial_part(def.integers("strides"), geometry, 1, "strides");
  window.dilations = spatial_part(def.integers("dilations"), geometry, 1, "dilations");
  const std::string_view padding = def.text("padding");
  require(padding == "SAME" || padding == "VALID" || padding == "EXPLICIT",
          "`padding` must be SAME, VALID or EXPLICIT");
  if (padding == "SAME") window.padding = Window::Padding::same_upper;
  if (padding != "EXPLICIT") return geometry;
  std::array<Integers, 2> ends;
  const Integers pairs = def.integers("explicit_paddings");
  for (std::size_t i = 0; i < pairs.size(); ++i) ends.at(i % 2).push_back(pairs[i]);
  window.pads_begin = spatial_part(ends[0], geometry, 0, "paddings");
  window.pads_end = spatial_part(ends[1], geometry, 0, "paddings");
  return geometry;
}

/// From [spatial..., a, b] to [b, a, spatial...].
ValueId filters_first(Builder& b, ValueId weights, int spatial) {
  Integers order = count_up(0, spatial);
  order.insert(order.begin(), {spatial + 1, spatial});
  return b.transpose(weights, order);
}

bool is_depthwise(const NodeDef& def) { return def.op.ends_with("DepthwiseConv2dNative"); }

ValueIds convolution(Layer& node) {
  return {convolve(node.b, node[0], node[1], read_geometry(node.def), is_depthwise(node.def))};
}

ValueIds transposed_convolution(Layer& node) {
  Builder& b = node.b;
  const Geometry geometry = read_geometry(node.def);
  ValueId shape = node.int64s(0);
  if (b.graph().shape(shape) == Shape{geometry.spatial}) {
    const ValueId batch = b.extent(node[2], 0);
    const ValueId channels = b.extent(node[1], -2);
    shape = b.concat(geometry.channels_last ? ValueIds{batch, shape, channels} : ValueIds{batch, channels, shape});
  }
  return {convolve_transposed(b, node[2], node[1], shape, geometry)};
}

/// `x` and the result have their channels first, and `extents` are the result's spatial ones.
ValueId convolve_transposed_to(Builder& b, ConvTranspose op, ValueId x, ValueId filters, ValueId extents) {
  if (op.window.pads_begin.empty()) {
    op.window.padding = Window::Padding::same_upper;
    return b.add(op, {x, filters, ValueId::none, extents});
  }
  op.window.pads_end.assign(op.window.pads_begin.size(), 0);
  // The largest result that the strides allow, cut to the extents that are wanted.
  op.output_padding = op.window.strides;
  for (std::int64_t& extra : op.output_padding) extra = std::max<std::int64_t>(extra, 1) - 1;
  ValueId y = b.add(op, {x, filters});
  for (int i = 0; i < std::ssize(op.window.pads_begin); ++i) {
    y = slice_between(b, y, i + 2, b.integers({0}), b.cast(b.slice(extents, 0, i, i + 1), DType::i64));
  }
  return y;
}

template <Pool::Mode mode>
ValueIds pooling(Layer& node) {
  Geometry geometry = read_geometry(node.def);
  const bool are_inputs = node.def.op.ends_with("V2");
  if (are_inputs) geometry.window.strides = spatial_part(node.integers(2, "strides"), geometry, 1, "strides");
  const Integers kernel = are_inputs ? node.integers(1, "window") : node.def.integers("ksize");
  return {pool(node.b, node[0], mode, spatial_part(kernel, geometry, 1, "window"), geometry)};
}

/// An index counts the elements of one NHWC image, or of the whole batch.
ValueIds pooling_with_indices(Layer& node) {
  Builder& b = node.b;
  const Geometry geometry = read_geometry(node.def);
  const Integers kernel = spatial_part(node.def.integers("ksize"), geometry, 1, "window");
  const ValueId pixels = geometry.leave(b, b.add(ArgMaxPool{kernel, geometry.window}, {geometry.enter(b, node[0])}));
  ValueId indices = sum(b, product(b, pixels, b.extent(node[0], 3)), positions(b, b.extent(node[0], 3)));
  if (node.def.flag("include_batch_in_index")) {
    const ValueId image_size = b.extent(merge_axes(b, node[0], 1, 4), 1);
    indices = sum(b, indices, b.reshape(product(b, positions(b, b.extent(node[0], 0)), image_size), {-1, 1, 1, 1}));
  }
  return {pool(b, node[0], Pool::Mode::max, kernel, geometry), b.cast(indices, node.def.dtype("Targmax", DType::i64))};
}

/// What `optimize_for_inference` makes of a bilinear resize, a mirror pad and a convolution.
ValueIds padded_convolution(Layer& node) {
  Builder& b = node.b;
  const std::size_t pads = node.def.op == "FusedPadConv2D" ? 1 : 2;
  NodeDef resize{.op = "ResizeBilinear"};
  resize.attrs.push_back({.name = "align_corners", .integers = {node.def.integer("resize_align_corners")}});
  const ValueId x = pads == 1 ? node[0] : resize_images(b, resize, node[0], node[1]);
  const Pad pad{node.def.text("mode") == "REFLECT" ? Pad::Mode::reflect : Pad::Mode::symmetric};
  return {convolve(b, b.add(pad, {x, pad_amounts(b, node[pads])}), node[pads + 1], read_geometry(node.def), false)};
}

ValueId add_bias(Layer& node, ValueId x, ValueId bias) {
  return sum(node.b, x, has_channels_last(node.def) ? bias : node.b.along_axis(bias, x, 1));
}

ValueIds bias_add(Layer& node) { return {add_bias(node, node[0], node[1])}; }

ValueIds batch_norm(Layer& node) {
  Builder& b = node.b;
  Builder::BatchNorm norm{.scale = node[1],
                          .bias = node[2],
                          .mean = node[3],
                          .variance = node[4],
                          .epsilon = node.def.real("epsilon", 1e-4),
                          .axis = has_channels_last(node.def) ? -1 : 1};
  if (node.def.flag("is_training", true)) {
    Integers axes = count_up(0, b.rank(node[0]));
    axes.erase(axes.begin() + normalise_axis(norm.axis, b.rank(node[0])));
    const ValueId x = widened(b, node[0]);
    norm.mean = b.reduce(Reduce::Mode::mean, x, axes, false);
    const ValueId centred = difference(b, x, b.along_axis(norm.mean, x, norm.axis));
    norm.variance = b.reduce(Reduce::Mode::mean, product(b, centred, centred), axes, false);
  }
  return {b.batch_norm(node[0], norm)};
}

/// The batch norm of graphs from before 2017, such as Inception v3.
ValueIds global_batch_norm(Layer& node) {
  const ValueId scale = node.def.flag("scale_after_normalization") ? node[4] : ValueId::none;
  return {node.b.batch_norm(node[0], {scale, node[3], node[1], node[2], node.def.real("variance_epsilon"), -1})};
}

/// What TensorFlow's own optimiser makes of a convolution or a product, its bias and its activation.
ValueIds fused(Layer& node) {
  const bool is_product = node.def.op == "_FusedMatMul";
  ValueId x = is_product ? find_operator(operators(), "MatMul")->lower(node)[0] : convolution(node)[0];
  const Attr* steps = node.def.find("fused_ops");
  require(steps != nullptr, "`fused_ops` must list what follows");
  for (const std::string_view step : steps->texts) {
    if (step == "BiasAdd") {
      x = add_bias(node, x, node[2]);
    } else if (step == "LeakyRelu") {
      x = node.b.unary(Function::leaky_relu, x, node.def.real("leakyrelu_alpha", 0.2));
    } else if (step == "Prelu") {
      x = node.b.binary(Function::prelu, x, node[3]);
    } else if (step == "Relu" || step == "Relu6" || step == "Elu" || step == "Sigmoid" || step == "Tanh") {
      Layer activation{.scope = node.scope, .b = node.b, .site = node.site, .def = node.def, .inputs = {x}};
      x = find_operator(operators(), step)->lower(activation)[0];
    } else {
      refuse_feature(join("the fused step ", quote(step)));
    }
  }
  return {x};
}

ValueIds lrn(Layer& node) {
  const NodeDef& def = node.def;
  return {local_response_norm(node.b, node[0], def.integer("depth_radius", 5), def.real("alpha", 1),
                              def.real("beta", 0.5), def.real("bias", 1))};
}

template <bool logarithm>
ValueIds softmax(Layer& node) {
  return {node.b.add(Softmax{-1, logarithm}, {node[0]})};
}

constexpr auto rows = std::to_array<OperatorRow>({
    {"AvgPool", pooling<Pool::Mode::average>, Use::image},
    {"AvgPool3D", pooling<Pool::Mode::average>},
    {"BatchNormWithGlobalNormalization", global_batch_norm, Use::image},
    {"BiasAdd", bias_add, Use::each_element},
    {"BiasAddV1", bias_add, Use::each_element},
    {"Conv2D", convolution, Use::convolution},
    {"Conv2DBackpropInput", transposed_convolution},
    {"Conv3D", convolution, Use::convolution},
    {"Conv3DBackpropInputV2", transposed_convolution},
    {"DepthwiseConv2dNative", convolution, Use::convolution},
    {"FusedBatchNorm", batch_norm, Use::image},
    {"FusedBatchNormV2", batch_norm, Use::image},
    {"FusedBatchNormV3", batch_norm, Use::each_element},
    {"FusedPadConv2D", padded_convolution, Use::image},
    {"FusedResizeAndPadConv2D", padded_convolution, Use::image},
    {"LRN", lrn, Use::image},
    {"LogSoftmax", softmax<true>},
    {"MaxPool", pooling<Pool::Mode::max>, Use::image},
    {"MaxPool3D", pooling<Pool::Mode::max>},
    {"MaxPoolV2", pooling<Pool::Mode::max>, Use::image},
    {"MaxPoolWithArgmax", pooling_with_indices, Use::image},
    {"Softmax", softmax<false>},
    {"_FusedConv2D", fused, Use::convolution},
    {"_FusedDepthwiseConv2dNative", fused, Use::convolution},
    {"_FusedMatMul", fused, Use::matrix},
});

}  // namespace

OperatorRows network_operators() { return rows; }

ValueId Geometry::move(Builder& b, ValueId x, int from, int to) const {
  Integers order = count_up(0, spatial + 2);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return b.transpose(x, order);
}

bool has_channels_last(const NodeDef& def) {
  const std::string_view format = def.text("data_format", "NHWC");
  if (format == "NHWC" || format == "NDHWC") return true;
  if (format != "NCHW" && format != "NCDHW") refuse_feature(join("the data format ", quote(format)));
  return false;
}

ValueId convolve(Builder& b, ValueId x, ValueId weights, const Geometry& geometry, bool is_depthwise) {
  const ValueId data = geometry.enter(b, x);
  require(b.rank(weights) == geometry.spatial + 2, "the weights must have as many axes as the input");
  const std::int64_t depth = b.graph().shape(weights)[-2];
  std::int64_t groups = 1;
  if (is_depthwise) {
    if (!is_known(depth)) refuse_feature("a depthwise convolution whose number of channels is computed");
    groups = depth;
    weights = b.unsqueeze(merge_axes(b, weights, geometry.spatial, geometry.spatial + 2), {geometry.spatial});
  } else if (const Shape& shape = b.graph().shape(data); shape.has_rank() && depth > 0) {
    // Only the ratio of the two says that a convolution has groups.
    groups = std::max<std::int64_t>(shape[1] / depth, 1);
  }
  return geometry.leave(b, b.add(Conv{geometry.window, groups}, {data, filters_first(b, weights, geometry.spatial)}));
}

ValueId convolve_transposed(Builder& b, ValueId x, ValueId weights, ValueId shape, const Geometry& geometry) {
  const std::int64_t first = geometry.channels_last ? 1 : 2;
  const ValueId extents = b.slice(shape, 0, first, first + geometry.spatial);
  const ValueId filters = filters_first(b, weights, geometry.spatial);
  // Only the result's number of channels says that there are groups.
  const std::int64_t at = geometry.channels_last ? geometry.spatial + 1 : 1;
  const ValueId channels = b.cast(b.slice(shape, 0, at, at + 1), DType::i64);
  const Tensor stated = b.presumed(channels);
  const std::int64_t depth = b.graph().shape(filters)[1];
  const bool is_stated = stated.count() == 1 && depth > 0;
  const std::int64_t groups = is_stated ? std::max<std::int64_t>(read_integers(stated)[0] / depth, 1) : 1;
  ValueId y = convolve_transposed_to(b, {geometry.window, groups}, geometry.enter(b, x), filters, extents);
  // This fails if the run finds that there were groups after all.
  if (!is_stated) y = replace_axis(b, y, 1, channels);
  return geometry.leave(b, y);
}

ValueId pool(Builder& b, ValueId x, Pool::Mode mode, Integers kernel, const Geometry& geometry) {
  return geometry.leave(b, b.add(Pool{mode, std::move(kernel), geometry.window}, {geometry.enter(b, x)}));
}

ValueId local_response_norm(Builder& b, ValueId x, std::int64_t radius, double alpha, double beta, double bias) {
  const std::int64_t size = checked_sum(checked_product(radius, 2), 1);
  const Geometry geometry;
  const LocalResponseNorm norm{size, alpha * static_cast<double>(size), beta, bias};
  return geometry.leave(b, b.add(norm, {geometry.enter(b, x)}));
}

std::optional<ValueId> dilated_convolution(Layer& node) {
  Builder& b = node.b;
  const Structure& structure = node.scope.structure();
  const Edge convolved = structure.input({node.site}, 0);
  const Edge spread = structure.input(convolved, 0);
  const std::string_view op = structure.op(convolved);
  if ((op != "Conv2D" && op != "DepthwiseConv2dNative") || structure.op(spread) != "SpaceToBatchND" ||
      structure[spread.node].region != structure[node.site].region) {
    return std::nullopt;
  }
  const auto input = [&](Edge edge, std::size_t index) { return node.scope.value(structure.input(edge, index)); };
  const NodeDef& def = *structure[convolved.node].def;
  const Integers block = node.integers(1, "block shape");
  Geometry geometry = read_geometry(def);
  const auto are_ones = [](const Integers& values) { return values.empty() || values == Integers{1, 1}; };
  if (def.text("padding") != "VALID" || !geometry.channels_last || !are_ones(geometry.window.strides) ||
      !are_ones(geometry.window.dilations) || block.size() != 2 ||
      block != b.known_integers(input(spread, 1), "block")) {
    return std::nullopt;
  }
  geometry.window.dilations = block;
  ValueId x = input(spread, 0);
  const ValueId amounts = difference(b, b.cast(input(spread, 2), DType::i64), node.int64s(2));
  const Tensor known = b.known(amounts);
  if (const Integers pads = known ? read_integers(known) : Integers();
      pads.size() == 4 && std::ranges::min(pads) >= 0) {
    geometry.window.pads_begin = {pads[0], pads[2]};
    geometry.window.pads_end = {pads[1], pads[3]};
  } else {
    x = pad_spatial(b, x, amounts);
  }
  b.set_origin(def.origin());
  return convolve(b, x, input(convolved, 1), geometry, is_depthwise(def));
}

}  // namespace ferrule::tensorflow
