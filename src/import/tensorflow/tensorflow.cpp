#include "import/tensorflow/tensorflow.hpp"

#include <algorithm>

#include "import/tensorflow/layer.hpp"
#include "import/text_proto.hpp"
#include "import/wire.hpp"

namespace ferrule::tensorflow {
namespace {

/// Whether the first field is a node: a name, and then an operator.
bool starts_with_node(std::string_view bytes) {
  const auto is_text = [](const WireOutline::Field& field, std::uint32_t number) {
    return field.number == number && field.type == WireType::bytes && !field.bytes.empty() &&
           std::ranges::none_of(field.bytes, [](char letter) { return letter >= 0 && letter < ' '; });
  };
  const WireOutline graph = outline_message(bytes, 1);
  if (graph.fields.empty() || graph.fields[0].number != 1) return false;
  const WireOutline node = outline_message(graph.fields[0].bytes, 2);
  return node.fields.size() == 2 && is_text(node.fields[0], 1) && is_text(node.fields[1], 2);
}

/// A checkpoint's .meta file has the graph as its second field.
bool is_meta_graph(std::string_view bytes) {
  const WireOutline meta = outline_message(bytes, 2);
  return meta.fields.size() == 2 && meta.fields[0].type == WireType::bytes && meta.fields[1].number == 2 &&
         starts_with_node(meta.fields[1].bytes);
}

bool is_wrapper_field(std::string_view field) {
  return field == "meta_info_def" || field == "saved_model_schema_version";
}

/// A constant with no values is zeros, but no real network has only zeros in its filters.
bool is_stripped(const GraphDef& graph) {
  bool has_filters = false;
  for (const NodeDef& node : graph.nodes) {
    const Attr* value = node.op == "Const" ? node.find("value") : nullptr;
    if (value == nullptr || value->texts.size() != 1) continue;
    const TensorDef tensor = read_tensor_def(value->texts[0]);
    if (tensor.shape.rank() != 4 || tensor.dtype != type_number(DType::f32)) continue;
    if (tensor.has_values()) return false;
    has_filters = true;
  }
  return has_filters && std::ranges::any_of(graph.nodes, [](const NodeDef& node) { return node.op == "Conv2D"; });
}

bool is_input(const NodeDef& node) { return node.op == "Placeholder" || node.op == "PlaceholderV2"; }

/// As in TensorFlow, a caller may feed any node. Giving it a shape makes it an input.
void cut_at_fed_nodes(GraphDef& graph, const ImportOptions& options) {
  for (NodeDef& node : graph.nodes) {
    if (is_input(node) || (!options.shapes.contains(node.name) && !options.shapes.contains(node.name + ":0"))) continue;
    Attr dtype{.name = "dtype", .integers = {type_number(DType::f32)}};
    if (node.op == "DecodeJpeg") dtype.integers = {type_number(DType::u8)};
    // These give float32 whatever they take.
    const bool keeps_type = node.op != "ResizeBilinear" && node.op != "ResizeBicubic";
    for (const std::string_view attr : {"T", "output_types", "component_types", "dtype", "DstT", "out_type"}) {
      if (keeps_type && !node.integers(attr).empty()) dtype.integers = {node.integers(attr).front()};
    }
    node = {.name = node.name, .op = "Placeholder", .attrs = {dtype}, .line = node.line};
  }
}

/// The tensors that nothing reads.
void choose_outputs(const Structure& structure, const Scope& scope, Model& model) {
  for (std::size_t node = 0; node < structure.size(); ++node) {
    const NodeDef& def = *structure[node].def;
    if (structure[node].is_read || def.is_inlined || def.op == "Const" || is_input(def)) continue;
    for (std::size_t output = 0; output < scope.outputs(node).size(); ++output) {
      const std::string name = output == 0 ? def.name : join(def.name, ":", output);
      if (model.tensors.contains(name)) model.graph.add_output(name, scope.outputs(node)[output]);
    }
  }
}

}  // namespace

bool recognise(std::string_view bytes) {
  if (starts_with_node(bytes) || is_meta_graph(bytes)) return true;
  const std::string field = first_text_field(bytes);
  return field == "node" || field == "versions" || field == "library" || is_wrapper_field(field);
}

Model read(const Source& source, const ImportOptions& options) {
  const bool is_binary = starts_with_node(source.bytes);
  if (!is_binary && (is_meta_graph(source.bytes) || is_wrapper_field(first_text_field(source.bytes)))) {
    fail(ErrorCode::wrong_format, "the file is a TensorFlow meta graph, whose weights lie in a checkpoint beside it",
         "freeze it: python -m tensorflow.python.tools.freeze_graph --input_meta_graph FILE --input_binary "
         "--input_checkpoint PREFIX --output_node_names NAME --output_graph model.pb");
  }
  const std::string converted = is_binary ? std::string() : graph_def_from_text(source.bytes);
  GraphDef graph = read_graph_def(is_binary ? source.bytes : converted);
  Model model;
  model.layer_count = std::ssize(graph.nodes);
  model.format = join("TensorFlow GraphDef", is_binary ? "" : " (text)",
                      graph.producer > 0 ? join(", version ", graph.producer) : "");
  inline_functions(graph);
  cut_at_fed_nodes(graph, options);

  const Structure structure(graph);
  Session session{.structure = structure,
                  .options = options,
                  .model = model,
                  .find = [](std::string_view op) { return find_operator(operators(), op); },
                  .is_stripped = is_stripped(graph)};
  Sheet sheet(model);
  Scope scope(session, sheet);
  scope.lower_model();
  choose_outputs(structure, scope, model);
  return model;
}

}  // namespace ferrule::tensorflow
