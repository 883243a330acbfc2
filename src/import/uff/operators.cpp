#include <algorithm>

#include "import/detection/plugins.hpp"
#include "import/tensorflow/layer.hpp"
#include "import/uff/uff.hpp"
#include "ops/matmul.hpp"
#include "ops/reshape.hpp"

namespace ferrule::uff {
namespace {

using namespace tensorflow;

ValueIds lower_as(std::string_view op, Layer& node) {
  return tensorflow::find_operator(tensorflow::operators(), op)->lower(node);
}

/// For the operators that are TensorFlow's under the same name.
ValueIds same(Layer& node) { return lower_as(node.def.op, node); }

/// Unary, Binary and Activation name a TensorFlow operator in lower case.
ValueIds by_function(Layer& node) {
  const std::string_view function = node.def.text("func");
  std::string op(function);
  if (function == "min" || function == "max") op += "imum";
  if (!op.empty() && op[0] >= 'a' && op[0] <= 'z') op[0] = static_cast<char>(op[0] - 'a' + 'A');
  const OperatorRow* row = tensorflow::find_operator(tensorflow::operators(), op);
  if (row == nullptr || row->use != Use::each_element) refuse_feature(join("the function ", quote(function)));
  return row->lower(node);
}

/// TensorRT's programs pass every image as NCHW, and often declare it so, even to a graph that works in NHWC.
ValueIds input(Layer& node) {
  Builder& b = node.b;
  const Shape implied = implied_shape(node.scope.session(), node.site);
  const Shape* given = given_input_shape(node);
  Shape declared = node.def.shape("shape");
  if (declared.rank() == 3 && implied.rank() == 4) declared = {unknown_extent, declared[0], declared[1], declared[2]};
  const Shape stated = declared.has_rank() || given == nullptr ? declared : *given;
  const bool is_transposed = implied.rank() == 4 && stated.rank() == 4 && is_known(implied[3]) &&
                             stated[3] != implied[3] && stated[1] == implied[3];
  Shape shape = declared;
  if (!declared.has_rank()) {
    shape =
        given == nullptr || given->rank() == implied.rank() ? implied : Shape::filled(given->rank(), unknown_extent);
    if (is_transposed) std::swap(shape[1], shape[3]);
  }
  const ValueId x = b.graph().add_input(node.def.name, {node.def.dtype("dtype"), shape});
  return {is_transposed ? b.transpose(x, {0, 2, 3, 1}) : x};
}

ValueIds constant(Layer& node) {
  const Shape shape = node.def.shape("shape");
  const TensorDef def{.dtype = node.def.integer("dtype", type_number(DType::f32)),
                      .shape = shape.has_rank() ? shape : Shape(),
                      .content = node.def.text("values")};
  const TensorType type{element_type(def.dtype), def.shape};
  if (def.content.starts_with("(...") && def.content.ends_with("skipped...)") && def.shape.is_concrete()) {
    if (is_float(type.dtype)) {
      return {missing_weights(node, type, "a text dump leaves the weights out; use the .uff file")};
    }
    fail(ErrorCode::missing_weights, join("the text dump leaves out these values of ", type), "use the .uff file");
  }
  require(!def.content.empty() || def.shape.count() == 0, "a constant needs `values`");
  return {node.b.constant(decode_tensor(def, def.shape))};
}

/// As uff.cpp spells it.
std::string_view order_of(const NodeDef& def, std::size_t input, std::string_view otherwise) {
  const Attr* orders = def.find("inputs_orders");
  return orders != nullptr && input < orders->texts.size() ? orders->texts[input] : otherwise;
}

Geometry read_geometry(Layer& node, int spatial) {
  const NodeDef& def = node.def;
  const std::string_view order = order_of(def, 0, "N+C");
  if (order != "N+C" && order != "NC+") refuse_feature("data that is neither NHWC nor NCHW");
  require(spatial >= 1 && spatial <= 3, "there must be from one to three spatial axes");
  Geometry geometry{.spatial = spatial, .channels_last = order == "N+C"};
  geometry.window = {.strides = def.integers("strides"), .dilations = def.integers("dilation")};
  const std::string_view implicit = def.text("implicit_padding");
  require(implicit.empty() || implicit == "none" || implicit == "valid" || implicit == "same",
          "`implicit_padding` must be \"same\"");
  if (implicit == "same") geometry.window.padding = Window::Padding::same_upper;
  return geometry;
}

/// `padding` is a Pad that the converter folded in, so it comes before any implicit padding, and is zeros.
ValueId padded_input(Layer& node, Geometry& geometry, bool window_can_pad) {
  const Integers pads = node.def.integers("padding");
  if (std::ranges::all_of(pads, [](std::int64_t pad) { return pad == 0; })) return node[0];
  require(std::ssize(pads) == geometry.spatial, "`padding` must have one entry for each spatial axis");
  if (window_can_pad && geometry.window.padding == Window::Padding::given) {
    geometry.window.pads_begin = geometry.window.pads_end = pads;
    return node[0];
  }
  Integers amounts(geometry.channels_last ? 0 : 2);
  for (const std::int64_t pad : pads) amounts.insert(amounts.end(), {pad, pad});
  return pad_spatial(node.b, node[0], node.b.reshape(node.b.integers(amounts), {-1, 2}));
}

ValueIds convolution(Layer& node) {
  Builder& b = node.b;
  Geometry geometry = read_geometry(node, b.rank(node[1]) - 2);
  if (order_of(node.def, 1, "+CN") != "+CN") refuse_feature("weights in another order than TensorFlow's");
  const std::int64_t groups = node.def.integer("number_groups", 1);
  // A depthwise convolution keeps TensorFlow's weights, [..., channels, multiplier].
  const Shape& shape = b.graph().shape(node[0]);
  const std::int64_t channels = shape.has_rank() ? shape[geometry.channels_last ? -1 : 1] : unknown_extent;
  const bool is_depthwise = groups > 1 && b.graph().shape(node[1])[-2] == groups && may_equal(channels, groups);
  const ValueId x = padded_input(node, geometry, true);
  return {convolve(b, x, node[1], geometry, is_depthwise)};
}

ValueIds transposed_convolution(Layer& node) {
  Geometry geometry = read_geometry(node, node.b.rank(node[1]) - 2);
  if (!order_of(node.def, 1, "+NC").starts_with('+')) refuse_feature("weights in another order than TensorFlow's");
  if (node.def.integer("number_groups", 1) != 1) refuse_feature("a transposed convolution with groups");
  if (geometry.window.padding == Window::Padding::given) geometry.window.pads_begin = node.def.integers("padding");
  return {convolve_transposed(node.b, node[0], node[1], node[2], geometry)};
}

ValueIds pooling(Layer& node) {
  const std::string_view function = node.def.text("func");
  if (function != "max" && function != "avg") refuse_feature(join("the function ", quote(function)));
  const Integers kernel = node.def.integers("kernel");
  Geometry geometry = read_geometry(node, static_cast<int>(std::min<std::size_t>(kernel.size(), Shape::max_rank)));
  const ValueId x = padded_input(node, geometry, false);
  return {pool(node.b, x, function == "max" ? Pool::Mode::max : Pool::Mode::average, kernel, geometry)};
}

ValueIds fully_connected(Layer& node) {
  Builder& b = node.b;
  const ValueId x = order_of(node.def, 0, "NC") == "CN" ? move_axis(b, node[0], -1, -2) : node[0];
  return {b.add(MatMul{}, {x, order_of(node.def, 1, "CN") == "NC" ? move_axis(b, node[1], -1, -2) : node[1]})};
}

ValueIds batch_norm(Layer& node) {
  const std::int64_t axis = has_channels_last(node.def) ? -1 : 1;
  return {node.b.batch_norm(node[0], {node[1], node[2], node[3], node[4], node.def.real("epsilon", 1e-4), axis})};
}

/// The converter labels it NCHW, but TensorFlow's works on the last axis.
ValueIds lrn(Layer& node) {
  const NodeDef& def = node.def;
  return {local_response_norm(node.b, node[0], def.integer("window_size", 5), def.real("alpha", 1),
                              def.real("beta", 0.5), def.real("k", 1))};
}

ValueIds reduce(Layer& node) {
  using Mode = Reduce::Mode;
  constexpr auto modes = std::to_array<std::pair<std::string_view, Mode>>(
      {{"sum", Mode::sum}, {"prod", Mode::product}, {"max", Mode::max}, {"min", Mode::min}, {"mean", Mode::mean}});
  for (const auto& [name, mode] : modes) {
    if (name != node.def.text("func")) continue;
    return {node.b.reduce(mode, node[0], node.def.integers("axes"), node.def.flag("keepdims", true))};
  }
  refuse_feature(join("the function ", quote(node.def.text("func"))));
}

/// TensorRT ran a graph that was frozen for one image on any number, by leaving the first axis alone.
ValueIds reshape(Layer& node) {
  Builder& b = node.b;
  const Shape& shape = b.graph().shape(node[0]);
  const Tensor known = b.known(node[1]);
  Integers extents = known ? read_integers(known) : Integers();
  const bool keeps_batch =
      extents.size() > 1 && extents[0] == 1 && std::ranges::count(extents, 0) == 0 && shape.rank() > 1 && shape[0] == 1;
  if (!keeps_batch) return same(node);
  extents[0] = 0;
  return {b.reshape(node[0], extents)};
}

/// After FlattenConcat it is debris, and the plugin that follows takes any shape.
ValueIds squeeze(Layer& node) {
  const Integers axes = node.def.integers("axes");
  const Structure& structure = node.scope.structure();
  if (structure.op(structure.input({node.site}, 0)) == "_FlattenConcat_TRT") return {node[0]};
  return axes.empty() ? same(node) : ValueIds{node.b.squeeze(node[0], axes)};
}

/// An anchor generator stands for all its outputs.
ValueIds concat(Layer& node) {
  const Structure& structure = node.scope.structure();
  const Edge first = structure.input({node.site}, 0);
  const bool are_anchors = node.inputs.size() == 1 && structure.op(first).starts_with("_GridAnchor");
  const ValueIds& anchors = node.scope.outputs(first.node);
  return {node.b.concat(are_anchors && !anchors.empty() ? anchors : node.inputs, node.def.integer("axis"))};
}

template <bool largest>
ValueIds arg_reduce(Layer& node) {
  return {node.b.cast(node.b.add(ArgReduce{node.def.integer("axis"), largest, false}, {node[0]}), DType::i32)};
}

ValueIds identity(Layer& node) { return {node[0]}; }
ValueIds flatten(Layer& node) { return {node.b.add(MergeAxes{}, {node[0]})}; }
ValueIds transpose(Layer& node) { return {node.b.transpose(node[0], node.def.integers("permutation"))}; }
ValueIds stack_inputs(Layer& node) { return lower_as("Pack", node); }

ValueIds expand_dims(Layer& node) {
  return node.inputs.size() > 1 ? same(node) : ValueIds{node.b.unsqueeze(node[0], {node.def.integer("axis")})};
}

ValueIds plugin(Layer& node) {
  PluginParameters parameters;
  for (const Attr& attr : node.def.attrs) {
    Reals& values = parameters[std::string(attr.name.substr(0, attr.name.rfind("_u_")))] = attr.reals;
    values.insert(values.end(), attr.integers.begin(), attr.integers.end());
  }
  return find_tensorrt_plugin(node.def.op.substr(1))->lower(node.b, node.inputs, parameters);
}

constexpr OperatorRow plugin_row{"plugin", plugin};
constexpr auto rows = std::to_array<OperatorRow>({
    {"Activation", by_function, Use::each_element},
    {"ArgMax", arg_reduce<true>},
    {"ArgMin", arg_reduce<false>},
    {"BatchNorm", batch_norm, Use::each_element},
    {"Binary", by_function, Use::each_element},
    {"Concat", concat},
    {"Const", constant},
    {"Conv", convolution, Use::convolution},
    {"ConvTranspose", transposed_convolution},
    {"ExpandDims", expand_dims},
    {"Flatten", flatten},
    {"FullyConnected", fully_connected},
    {"Gather", same},
    {"GatherV2", same},
    {"Identity", identity, Use::each_element},
    {"Input", input},
    {"LRN", lrn, Use::image},
    {"LeakyRelu", same, Use::each_element},
    {"MarkOutput", identity},
    {"Pad", same, Use::each_element},
    {"Pool", pooling, Use::image},
    {"Reduce", reduce},
    {"Reshape", reshape},
    {"Shape", same},
    {"Softmax", same},
    {"Squeeze", squeeze},
    {"Stack", stack_inputs},
    {"StridedSlice", same},
    {"Transpose", transpose},
    {"Unary", by_function, Use::each_element},
});

}  // namespace

OperatorRows operators() { return rows; }

const OperatorRow* find_operator(std::string_view op) {
  if (!op.starts_with('_')) return tensorflow::find_operator(rows, op == "Placeholder" ? "Input" : op);
  op.remove_prefix(1);
  return find_tensorrt_plugin(op) != nullptr ? &plugin_row : tensorflow::find_operator(tensorflow::operators(), op);
}

}  // namespace ferrule::uff
