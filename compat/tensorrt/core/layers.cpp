// The kinds of layer, and those that are little more than one operator.
#include "core/layers.hpp"

#include <algorithm>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

Values concatenation(const Layer& layer) {
  return {layer.concat(layer.alike(layer.batched()), layer.integer("axis") + layer.batch_axes)};
}

Values constant(const Layer& layer) {
  const Integers extents = layer.behind<std::int64_t>(1, layer.integers("shape"));
  const bool is_empty = std::ranges::count(extents, 0) > 0;
  const Tensor values = is_empty ? Tensor(DType::f32, Shape(extents)) : layer.shaped("weights", extents);
  if (!values) refuse(ErrorCode::missing_weights, "the constant has no values", "give it weights");
  if (values.dtype() == DType::i4)
    return {layer.cast(layer.network.constant(values.as(DType::i8), weights_name(layer.index, "weights")), DType::i4)};
  const bool widens = is_narrow(values.dtype()) && !layer.traits.is_strongly_typed;
  return {layer.network.constant(widens ? values.as(DType::f32) : values, weights_name(layer.index, "weights"))};
}

Values cast(const Layer& layer) { return {layer.convert(layer.x(), layer.type("to_type"))}; }

/// With an output type it is a cast. INT8 asks for quantisation, which is the builder's to decide.
Values identity(const Layer& layer) {
  const auto wanted = layer.layer.output_types.find(0);
  if (wanted == layer.layer.output_types.end() || (wanted->second == DType::i8 && is_real(layer.dtype())))
    return layer.inputs;
  return {layer.convert(layer.x(), wanted->second)};
}

Values pass_on(const Layer& layer) { return {layer.x()}; }

Values softmax(const Layer& layer) { return {layer.add("Softmax", layer.inputs, {{"axis", layer.one_axis()}})}; }

Values parametric_relu(const Layer& layer) { return {layer.add("PRelu", layer.alike(layer.inputs))}; }

Values shape(const Layer& layer) {
  return {layer.cast(layer.extents(layer.x()), layer.traits.narrows_int64 ? DType::i32 : DType::i64)};
}

Values select(const Layer& layer) {
  const Values sides = layer.alike({layer.input(1), layer.input(2)});
  return {layer.add("Where", {layer.x(), sides[0], sides[1]})};
}

Values scatter(const Layer& layer) {
  const Values operands = {layer.x(), layer.wide(layer.input(1)), layer.cast(layer.input(2), layer.dtype())};
  if (layer.option("mode") == "ND") return {layer.add("ScatterND", operands)};
  return {layer.add("ScatterElements", operands, {{"axis", layer.integer("axis")}})};
}

Values one_hot(const Layer& layer) {
  return {layer.add("OneHot", {layer.x(), layer.input(2), layer.input(1)}, {{"axis", layer.integer("axis")}})};
}

Values non_zero(const Layer& layer) {
  return {layer.cast(layer.add("NonZero", layer.inputs), layer.type("indices_type"))};
}

Values reverse_sequence(const Layer& layer) {
  // ONNX has the two axes first.
  Integers order = {layer.integer("batch_axis"), layer.integer("sequence_axis")};
  for (std::int64_t axis = 0; axis < layer.rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  const Value y = layer.add("ReverseSequence", {layer.transpose(layer.x(), order), layer.wide(layer.input(1))},
                            {{"batch_axis", 0}, {"time_axis", 1}});
  Integers back;
  for (std::int64_t axis = 0; axis < layer.rank(); ++axis)
    back.push_back(std::ranges::find(order, axis) - order.begin());
  return {layer.transpose(y, back)};
}

Values squeeze(const Layer& layer) { return {layer.add("Squeeze", {layer.x(), layer.operand("axes")})}; }
Values unsqueeze(const Layer& layer) { return {layer.add("Unsqueeze", {layer.x(), layer.operand("axes")})}; }

/// The plugin has written its output densely, at the start of a buffer of the greatest size.
Value trimmed(const Layer& layer, const Values& outputs, const Value& output, const Integers& size_outputs) {
  if (std::ranges::all_of(size_outputs, [](std::int64_t source) { return source < 0; })) return output;
  Values extents;
  for (std::int64_t axis = 0; axis < std::ssize(size_outputs); ++axis) {
    const std::int64_t source = size_outputs[static_cast<std::size_t>(axis)];
    extents.push_back(source < 0 ? layer.extents(output, axis, axis + 1)
                                 : layer.reshape(layer.wide(outputs.at(static_cast<std::size_t>(source))), {1}));
  }
  const Value actual = layer.concat(extents);
  const Value used =
      layer.add("Slice", {layer.reshape(output, {-1}), layer.list({0}), layer.add("ReduceProd", {actual})});
  return layer.add("Reshape", {used, actual}, {{"allowzero", 1}});
}

Values plugin(const Layer& layer) {
  if (const std::optional<StockLayer>& stock = layer.layer.stock)
    return layer.all(stock->operation, layer.inputs, stock->attributes, stock->outputs);
  PluginLayer& state = *layer.layer.plugin;
  Values operands = layer.batched();
  // A custom operator's rule sees only shapes, so a shape input's values become the extents of an empty tensor.
  for (std::size_t i = operands.size() - state.shape_inputs(); i < operands.size(); ++i) {
    const Value values = layer.reshape(layer.wide(operands[i]), {-1});
    operands[i] = layer.add("ConstantOfShape", {layer.concat({layer.list({0}), values})});
  }
  const PluginScope scope([&](const LayerAttributes&) { return layer.layer.plugin; }, state.plugin().traits.outputs);
  const Values outputs = layer.all(
      plugin_operator, operands,
      state.attributes(layer.layer.name, !layer.tensors.empty() && prefers_half(layer.layer, *layer.tensors[0])),
      state.plugin().traits.outputs);
  Values results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Value result = trimmed(layer, outputs, outputs[i], state.size_outputs(i));
    results.push_back(layer.convert(result, layer.dtype_of(result)));
  }
  return results;
}

/// A parsed layer stays as the model has it, unless its inputs have changed.
Values parsed(const Layer& layer) {
  const LayerInfo& original = layer.layer.parsed;
  Values inputs = layer.inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (layer.tensors[i]->has_unit_image && layer.tensors[i]->parsed == original.inputs[i]) {
      inputs[i] = layer.plain_inputs[i];
    } else if (layer.rank_of(original.inputs[i]) == 2 && layer.rank_of(inputs[i]) == 4) {
      inputs[i] = layer.add("Flatten", {inputs[i]});
    }
    if (is_real(layer.dtype_of(inputs[i])) == is_real(layer.dtype_of(original.inputs[i])))
      inputs[i] = layer.cast(inputs[i], layer.dtype_of(original.inputs[i]));
  }
  return inputs == original.inputs ? original.outputs : layer.network.add_copy(original, inputs);
}

struct Kind {
  std::string_view name;
  /// Null for a layer that has no value of its own.
  Values (*lower)(const Layer&);
  /// A word for each input: the property whose place it takes, or `-`. A `*` marks a shape tensor.
  std::string_view inputs = "-";
  int outputs = 1;
  bool takes_implicit_batch = false;
};

constexpr bool any_batch = true;
constexpr auto kinds = std::to_array<Kind>({
    {"activation", activation, "-", 1, any_batch},
    {"assertion", nullptr, "*", 0},
    {"attention", attention, "- - - - - - -"},
    {"cast", cast, "-", 1, any_batch},
    {"concatenation", concatenation, "-", 1, any_batch},
    {"condition", nullptr, "-", 0},
    {"conditional_input", pass_on},
    {"conditional_output", nullptr, "- -"},
    {"constant", constant, "", 1, any_batch},
    {"convolution", convolution, "- kernel bias", 1, any_batch},
    {"cumulative", cumulative, "- -"},
    {"deconvolution", deconvolution, "- kernel bias", 1, any_batch},
    {"dequantize", dequantize, "- - -"},
    {"dynamic_quantize", dynamic_quantize, "- -", 2},
    {"einsum", einsum},
    {"elementwise", elementwise, "- -", 1, any_batch},
    {"fill", fill, "*shape alpha beta"},
    {"fully_connected", fully_connected, "- kernel bias", 1, any_batch},
    {"gather", gather, "- -", 1, any_batch},
    {"grid_sample", grid_sample, "- -", 1, any_batch},
    {"identity", identity, "-", 1, any_batch},
    {"iterator", iterator},
    {"kv_cache_update", kv_cache_update, "- - - -"},
    {"loop_output", nullptr, "- *"},
    {"lrn", lrn, "-", 1, any_batch},
    {"matrix_multiply", matrix_multiply, "- -", 1, any_batch},
    {"moe", moe, "- - - - - - - - -"},
    {"nms", nms, "- - - - -", 2},
    {"non_zero", non_zero},
    {"normalization", normalization, "- - -", 1, any_batch},
    {"one_hot", one_hot, "- - *"},
    {"padding", padding, "-", 1, any_batch},
    {"parametric_relu", parametric_relu, "- -", 1, any_batch},
    {"parsed", parsed, "", 1, any_batch},
    {"plugin", plugin, "", 1, any_batch},
    {"plugin_v2", plugin, "", 1, any_batch},
    {"plugin_v3", plugin, ""},
    {"pooling", pooling, "-", 1, any_batch},
    {"quantize", quantize, "- - -"},
    {"ragged_softmax", ragged_softmax, "- -", 1, any_batch},
    {"recurrence", pass_on, "- -"},
    {"reduce", reduce, "-", 1, any_batch},
    {"resize", resize, "- *shape", 1, any_batch},
    {"reverse_sequence", reverse_sequence, "- -"},
    {"rnn_v2", rnn, "- - - -", 3, any_batch},
    {"rotary_embedding", rotary_embedding, "- - - -"},
    {"scale", scale, "-", 1, any_batch},
    {"scatter", scatter, "- - -"},
    {"select", select, "- - -", 1, any_batch},
    {"shape", shape},
    {"shuffle", shuffle, "- *reshape_dims", 1, any_batch},
    {"slice", slice, "- *start *shape *stride - *axes", 1, any_batch},
    {"softmax", softmax, "-", 1, any_batch},
    {"squeeze", squeeze, "- *axes"},
    {"topk", topk, "- *k", 2, any_batch},
    {"trip_limit", nullptr, "-", 0},
    {"unary", unary, "-", 1, any_batch},
    {"unsqueeze", unsqueeze, "- *axes"},
});

const Kind& kind_of(const std::string& name) {
  const auto* const found = std::ranges::find(kinds, name, &Kind::name);
  if (found != kinds.end()) return *found;
  refuse(ErrorCode::unsupported, text("Ferrule has no ", name, " layer"), "an engine runs on one device");
}

/// For each LayerType, the types of parsed layers that are nearest to it, in ONNX, Caffe and UFF.
constexpr auto parsed_types = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"ACTIVATION", "Activation Clip ELU Elu Gelu HardSigmoid LeakyRelu ReLU Relu Selu Sigmoid Softplus TanH Tanh"},
    {"CAST", "Cast"},
    {"CONCATENATION", "Concat"},
    {"CONVOLUTION", "Conv Convolution"},
    {"DECONVOLUTION", "ConvTranspose Deconvolution"},
    {"DEQUANTIZE", "DequantizeLinear"},
    {"EINSUM", "Einsum"},
    {"ELEMENTWISE", "Add And Binary Div Eltwise Equal Greater Less Max Min Mul Or Pow Sub Sum Xor"},
    {"FILL", "ConstantOfShape Range"},
    {"FULLY_CONNECTED", "FullyConnected InnerProduct"},
    {"GATHER", "Gather GatherElements GatherND"},
    {"GRID_SAMPLE", "GridSample"},
    {"IDENTITY", "Identity"},
    {"LRN", "LRN"},
    {"MATRIX_MULTIPLY", "Gemm MatMul"},
    {"NMS", "NonMaxSuppression"},
    {"NON_ZERO", "NonZero"},
    {"NORMALIZATION", "GroupNormalization InstanceNormalization LayerNormalization"},
    {"PADDING", "Pad"},
    {"PARAMETRIC_RELU", "PReLU PRelu"},
    {"POOLING", "AveragePool GlobalAveragePool GlobalMaxPool MaxPool Pool Pooling"},
    {"QUANTIZE", "QuantizeLinear"},
    {"REDUCE", "Reduce ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"},
    {"RESIZE", "Resize Upsample"},
    {"SCALE", "BatchNorm BatchNormalization Power Scale"},
    {"SCATTER", "ScatterElements ScatterND"},
    {"SELECT", "Where"},
    {"SHAPE", "Shape Size"},
    {"SHUFFLE", "Flatten Permute Reshape Squeeze Transpose Unsqueeze"},
    {"SLICE", "Crop Expand Slice Split Tile"},
    {"SOFTMAX", "Softmax"},
    {"TOPK", "ArgMax ArgMin TopK"},
    {"UNARY", "Abs Ceil Cos Erf Exp Floor Log Neg Not Reciprocal Round Sign Sin Sqrt Unary"},
});

bool is_among(std::string_view word, std::string_view words) { return std::ranges::count(split(words, ' '), word) > 0; }

/// Throws unless asking for the type `wanted`, of a result of the type `found`, is only a matter of precision.
void check_output_type(DType found, DType wanted) {
  const auto is_value = [](DType dtype) { return is_real(dtype) || dtype == DType::i8; };
  const auto is_index = [](DType dtype) { return dtype == DType::i32 || dtype == DType::i64; };
  if (found == wanted || (is_value(found) && is_value(wanted)) || (is_index(found) && is_index(wanted))) return;
  refuse(ErrorCode::unsupported, text("setOutputType asks for ", wanted, ", and the layer gives ", found),
         "convert the result with a cast layer");
}

}  // namespace

void check_kind(const std::string& kind, bool is_implicit, std::size_t inputs) {
  if (!kind_of(kind).takes_implicit_batch && is_implicit) {
    refuse(ErrorCode::unsupported, text("the ", kind, " layer needs an explicit batch"),
           "make the network with kEXPLICIT_BATCH");
  }
  if (inputs == 0 && kind != "constant" && kind != "fill")
    refuse(ErrorCode::invalid_argument, text("the ", kind, " layer has no inputs"), "give it one or more");
}

int output_count(const std::string& kind) { return kind_of(kind).outputs; }

int most_inputs(const std::string& kind) { return static_cast<int>(split(kind_of(kind).inputs, ' ').size()); }

int input_position(const std::string& kind, std::string_view key) {
  const std::vector<std::string> words = split(kind_of(kind).inputs, ' ');
  const std::string_view wanted = kind == "resize" && key == "scales" ? "shape" : key;
  const auto found = std::ranges::find_if(
      words, [&](std::string_view word) { return word.substr(word.starts_with('*') ? 1 : 0) == wanted; });
  return found != words.end() ? static_cast<int>(found - words.begin()) : -1;
}

bool is_shape_input(const DefinedLayer& layer, std::size_t position) {
  if (layer.plugin) return position + layer.plugin->shape_inputs() >= layer.inputs.size();
  if (layer.kind == "parsed") {
    // Its list of inputs leaves out the constants, so an expanded constant's shape comes first.
    const std::string& type = layer.parsed.type;
    if (is_among(type, "ConstantOfShape Range") || (type == "Expand" && layer.inputs.size() == 1)) return true;
    return position > 0 && is_among(type, "Expand OneHot Pad Reshape Resize Slice Split Tile TopK");
  }
  const std::vector<std::string> words = split(kind_of(layer.kind).inputs, ' ');
  return position < words.size() && words[position].starts_with('*');
}

bool passes_values_on(const DefinedLayer& layer) {
  return !is_among(layer.kind, "shape loop_output") && !is_among(layer.parsed.type, "Shape Size") &&
         !counts_data(layer);
}

bool counts_data(const DefinedLayer& layer) {
  if (layer.kind == "trip_limit")
    return enumerator_name("TripLimit", static_cast<int>(layer.settings.numbers("kind").at(0))) == "WHILE";
  if (layer.kind == "loop_output") return layer.inputs.size() < 2 && layer.settings.numbers("kind") != Reals{0};
  return is_among(layer.kind, "conditional_output nms non_zero") ||
         is_among(layer.parsed.type, "Compress If Loop NonMaxSuppression NonZero Unique") ||
         (layer.plugin && layer.plugin->has_size_outputs());
}

int type_number(const DefinedLayer& layer) {
  if (layer.kind != "parsed") return enumerator_number("LayerType", class_of(layer.kind).type.substr(1));
  const auto* const found =
      std::ranges::find_if(parsed_types, [&](const auto& row) { return is_among(layer.parsed.type, row.second); });
  return enumerator_number("LayerType", found != parsed_types.end() ? found->first : "PLUGIN");
}

bool prefers_half(const DefinedLayer& layer, const DefinedTensor& first) {
  return layer.precision == DType::f16 || (first.is_input && first.binding.type.dtype == DType::f16);
}

std::string weights_name(int layer, std::string_view key) { return text("(the ", key, " of layer ", layer, ")"); }

Values lower_layer(Lowering lowering) {
  const Kind& kind = kind_of(lowering.layer.kind);
  const Layer layer{std::move(lowering)};
  const Values results = kind.lower(layer);
  bool keeps_fp32 = layer.layer.precision == DType::f32;
  for (const auto& [output, wanted] : layer.layer.output_types) {
    check_output_type(layer.dtype_of(results.at(static_cast<std::size_t>(output))), wanted);
    keeps_fp32 = keeps_fp32 || wanted == DType::f32;
  }
  Values bounds = layer.inputs;
  bounds.insert(bounds.end(), layer.plain_inputs.begin(), layer.plain_inputs.end());
  // Programs set these two to FP32 because TensorRT demands it.
  if (keeps_fp32 && !layer.layer.kind.ends_with("quantize"))
    layer.network.keep_fp32({.inputs = bounds, .outputs = results});
  return results;
}

}  // namespace ferrule::tensorrt
