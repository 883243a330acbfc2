#include "import/onnx/onnx.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/scope.hpp"
#include "import/wire.hpp"

namespace ferrule {
namespace onnx {
namespace {

void expect_plain_tensor(const ElementType& type, std::string_view role) {
  if (!type.is_narrow()) return;
  fail(ErrorCode::unsupported, join("an ", role, " of type ", type.name, " is not supported"),
       join("such values may only be weights or lie inside the model; make it ", type.held_as, " and add a Cast"));
}

std::int64_t declared_extent(const ValueProto::Extent& extent, Graph& graph) {
  // Looking a symbol up takes time in their number.
  constexpr std::size_t most_symbols = 256;
  if (extent.value >= 0) return extent.value;
  const std::string_view name = extent.symbol;
  const bool says_nothing = name.empty() || name == "?" || name == "None" || name == "-1" || name == "*";
  return says_nothing || graph.symbols().size() >= most_symbols ? unknown_extent : graph.symbol(name);
}

ValueId add_input(const ValueProto& input, const Shape* given, Graph& graph) {
  if (!input.other_kind.empty()) {
    fail(ErrorCode::unsupported, join("an input that is ", input.other_kind, " is not supported"),
         "pass plain tensors");
  }
  const ElementType& type = element_type(input.element_type);
  expect_plain_tensor(type, "input");
  Shape shape = given != nullptr ? Shape::filled(given->rank(), unknown_extent) : Shape::unranked();
  if (given != nullptr && given->has_rank()) shape = *given;
  if (input.shape) {
    shape = Shape();
    for (const ValueProto::Extent& extent : *input.shape) shape.push_back(declared_extent(extent, graph));
  }
  return graph.add_input(std::string(input.name), {type.held_as, shape});
}

/// An input that also has an initialiser is a weight, unless the caller gives its shape. Many files list every weight
/// so.
void add_inputs(const GraphProto& graph, const ImportOptions& options, Scope& scope) {
  std::set<std::string_view> weights;
  for (const InitialiserProto& initialiser : graph.initialisers) weights.insert(initialiser.name);
  std::set<std::string_view> taken;
  std::vector<const ValueProto*> inputs;
  for (const ValueProto& input : graph.inputs) {
    if (!taken.insert(input.name).second) continue;
    if (weights.contains(input.name) && given_shape(options, input.name, false) == nullptr) {
      scope.model().defaulted_inputs.emplace_back(input.name);
    } else {
      inputs.push_back(&input);
    }
  }
  Builder builder(scope.model());
  for (const ValueProto* input : inputs) {
    const Shape* given = given_shape(options, input->name, inputs.size() == 1);
    const auto add = [&]() -> ValueIds { return {add_input(*input, given, builder.graph())}; };
    scope.define(input->name, builder.lower({{std::string(input->name)}, "input"}, {}, 1, add)[0]);
  }
}

void add_outputs(const GraphProto& graph, const ValueIds& values, Scope& scope) {
  if (values.empty()) fail(ErrorCode::invalid_model, "the graph declares no output", "export the model again");
  std::set<std::string_view> taken;
  Builder builder(scope.model());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::string name(graph.outputs[i].name);
    if (name.empty()) fail(ErrorCode::invalid_model, join("output ", i, " has no name"), "export the model again");
    if (!taken.insert(graph.outputs[i].name).second) continue;
    ValueId value = values[i];
    if (const auto narrow = scope.narrow_types().find(value); narrow != scope.narrow_types().end()) {
      value = builder.lower({{name}, "output"}, {}, 1, [&]() -> ValueIds {
        expect_plain_tensor(*narrow->second, "output");
        return {value};
      })[0];
    }
    builder.graph().add_output(name, value);
  }
}

/// Null unless the node calls one of the model's functions.
const GraphProto* callee_of(const File& file, const NodeProto& node) {
  const auto function = file.functions.find({node.domain, node.op_type, node.overload});
  const bool is_call = function != file.functions.end() && find_operator(node.domain, node.op_type) == nullptr;
  return is_call ? &function->second->body : nullptr;
}

/// Announces each node, as often as it will be lowered.
void forecast(File& file, const GraphProto& graph) {  // NOLINT(misc-no-recursion): NodeCounter has bounded it.
  for (const NodeProto& node : graph.nodes) {
    bool is_plain = true;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) forecast(file, *attribute.graph);
      is_plain = is_plain && !attribute.graph;
    }
    if (const GraphProto* callee = callee_of(file, node)) {
      forecast(file, *callee);
    } else if (is_plain) {
      file.forecast.expect(kind_of(node));
    }
  }
}

/// Counts what a graph would expand to without expanding it, so that functions that multiply are refused at once.
class NodeCounter {
 public:
  explicit NodeCounter(const File& file) : file_(file) {}

  std::int64_t count(const GraphProto& graph, int depth) {  // NOLINT(misc-no-recursion): `deepest_nesting` bounds it.
    if (depth > deepest_nesting) refuse_nesting();
    if (const auto found = counts_.find(&graph); found != counts_.end()) return found->second;
    std::int64_t total = 0;
    for (const NodeProto& node : graph.nodes) {
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) check_node_count(total += count(*attribute.graph, depth + 1));
      }
      const GraphProto* callee = callee_of(file_, node);
      check_node_count(total += 1 + (callee != nullptr ? count(*callee, depth + 1) : 0));
    }
    return counts_[&graph] = total;
  }

 private:
  const File& file_;
  std::map<const GraphProto*, std::int64_t> counts_;
};

std::string describe(const ModelProto& proto) {
  std::string text = "ONNX";
  if (proto.opsets.contains("")) text += join(", opset ", proto.opsets.at(""));
  if (!proto.producer.empty()) text += join(", written by ", proto.producer.substr(0, 64));
  if (!proto.producer.empty() && !proto.producer_version.empty())
    text += join(" ", proto.producer_version.substr(0, 32));
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

/// Whether a field has the wire type that ModelProto gives its number.
bool fits_a_model(const WireOutline::Field& field) {
  if (field.number == 1 || field.number == 5) return field.type == WireType::varint;
  return field.number > 8 || field.type == WireType::bytes;
}

}  // namespace
}  // namespace onnx

bool is_onnx(std::string_view bytes) {
  const WireOutline outline = outline_message(bytes);
  if (outline.fields.empty() || !std::ranges::all_of(outline.fields, onnx::fits_a_model)) return false;
  // UFF and SavedModel files start with a version too, but theirs is 1.
  const WireOutline::Field& first = outline.fields[0];
  const bool has_version = first.number == 1 && first.varint >= 3 && first.varint < 64;
  const bool has_graph = outline.has(7, WireType::bytes);
  if (outline.is_malformed) return has_version && has_graph;
  return has_version || (has_graph && (first.number == 1 || outline.has(8, WireType::bytes)));
}

Model import_onnx(const Source& source, const ImportOptions& options) {
  const onnx::ModelProto proto = onnx::parse_model(source.bytes);
  onnx::File file{.proto = proto, .tensors = {source.path, options.random_weights}};
  for (const onnx::FunctionProto& function : proto.functions) {
    file.functions[{function.domain, function.name, function.overload}] = &function;
  }
  onnx::NodeCounter(file).count(proto.graph, 0);
  onnx::forecast(file, proto.graph);
  if (options.log && proto.opsets.contains("") && proto.opsets.at("") > onnx::newest_opset) {
    options.log(Severity::warning, join("the model uses opset ", proto.opsets.at(""),
                                        "; its operators are read as those of opset ", onnx::newest_opset));
  }
  Model model;
  onnx::Scope scope(file, model);
  onnx::add_inputs(proto.graph, options, scope);
  onnx::add_outputs(proto.graph, scope.run(proto.graph), scope);
  model.format = onnx::describe(proto);
  for (const auto& [key, value] : proto.metadata) model.metadata[std::string(key)] = value;
  model.layer_count = std::ssize(proto.graph.nodes);
  model.has_random_weights = file.tensors.has_invented();
  return model;
}

}  // namespace ferrule
