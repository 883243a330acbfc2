#include "import/onnx/proto.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "import/format.hpp"
#include "import/wire.hpp"

namespace ferrule::onnx {
namespace {

/// The bytes of the last field `number` of a message, as protobuf takes the last of a repeated single field.
std::optional<std::string_view> find_field(std::string_view bytes, std::string_view kind, std::uint32_t number) {
  std::optional<std::string_view> found;
  for (WireReader field(bytes, kind); field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void drop_repeats(Names& names) {
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
}

void parse_opset(std::string_view bytes, Opsets& opsets) {
  std::string_view domain;
  std::int64_t version = 0;
  for (WireReader field(bytes, "OperatorSetIdProto"); field.next();) {
    if (field.number() == 1) domain = plain_domain(field.bytes());
    if (field.number() == 2) version = field.integer();
  }
  opsets[domain] = version;
}

std::vector<ValueProto::Extent> parse_shape(std::string_view bytes) {
  std::vector<ValueProto::Extent> shape;
  for (WireReader axis(bytes, "TensorShapeProto"); axis.next();) {
    if (axis.number() != 1) continue;
    ValueProto::Extent& extent = shape.emplace_back();
    for (WireReader field(axis.bytes(), "Dimension"); field.next();) {
      if (field.number() == 1) extent.value = field.integer();
      if (field.number() == 2) extent.symbol = field.bytes();
    }
  }
  return shape;
}

ValueProto parse_value(std::string_view bytes) {
  ValueProto value;
  value.name = find_field(bytes, "ValueInfoProto", 1).value_or("");
  for (WireReader type(find_field(bytes, "ValueInfoProto", 2).value_or(""), "TypeProto"); type.next();) {
    if (type.number() == 4) value.other_kind = "a sequence";
    if (type.number() == 5) value.other_kind = "a map";
    if (type.number() == 8) value.other_kind = "a sparse tensor";
    if (type.number() == 9) value.other_kind = "an optional value";
    if (type.number() != 1) continue;
    for (WireReader field(type.bytes(), "TypeProto.Tensor"); field.next();) {
      if (field.number() == 1) value.element_type = field.integer();
      if (field.number() == 2) value.shape = parse_shape(field.bytes());
    }
  }
  return value;
}

InitialiserProto parse_initialiser(std::string_view bytes, bool is_sparse) {
  const std::string_view dense = is_sparse ? find_field(bytes, "SparseTensorProto", 1).value_or("") : bytes;
  return {find_field(dense, "TensorProto", 8).value_or(""), bytes, is_sparse};
}

/// For each name that a graph defines, the node that writes it; `outside` for an input or an initialiser.
using Writers = std::unordered_map<std::string_view, std::size_t>;
constexpr std::size_t outside = ~std::size_t{0};

Writers find_writers(const GraphProto& graph) {
  Writers writers;
  for (const ValueProto& input : graph.inputs) writers[input.name] = outside;
  for (const InitialiserProto& initialiser : graph.initialisers) writers[initialiser.name] = outside;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) {
      if (output.empty() || writers.emplace(output, i).second) continue;
      fail(
          ErrorCode::invalid_model,
          join("the tensor ", quote(output), " is defined twice, the second time by node ", quote(graph.nodes[i].name)),
          "give every tensor of a graph its own name");
    }
  }
  return writers;
}

/// Sorts the nodes, which tools that edit models often leave out of order, and finds the captures.
void link(GraphProto& graph) {
  const Writers writers = find_writers(graph);
  const auto writer_of = [&](std::string_view name) {
    if (name.empty()) return outside;
    const auto found = writers.find(name);
    if (found == writers.end()) graph.captures.push_back(name);
    return found == writers.end() ? outside : found->second;
  };
  enum class State : std::uint8_t { waiting, open, placed };
  std::vector<State> states(graph.nodes.size());
  std::vector<NodeProto> sorted;
  std::vector<std::pair<std::size_t, std::size_t>> path;  // a node, and how many of its reads have been followed
  const auto enter = [&](std::size_t index) {
    if (index == outside || states[index] == State::placed) return;
    if (states[index] == State::open) {
      fail(ErrorCode::invalid_model, join("node ", quote(graph.nodes[index].name), " depends on its own output"),
           "a graph may have no cycle; write a repetition as a Loop");
    }
    states[index] = State::open;
    path.emplace_back(index, 0);
  };
  for (std::size_t root = 0; root < graph.nodes.size(); ++root) {
    for (enter(root); !path.empty();) {
      NodeProto& node = graph.nodes[path.back().first];
      const std::size_t read = path.back().second++;
      if (read < node.inputs.size() + node.captures.size()) {
        enter(writer_of(read < node.inputs.size() ? node.inputs[read] : node.captures[read - node.inputs.size()]));
        continue;
      }
      states[path.back().first] = State::placed;
      sorted.push_back(std::move(node));
      path.pop_back();
    }
  }
  graph.nodes = std::move(sorted);
  for (const ValueProto& output : graph.outputs) writer_of(output.name);
  drop_repeats(graph.captures);
}

// NOLINTBEGIN(misc-no-recursion): `deepest_nesting` bounds it.
GraphProto parse_graph(std::string_view bytes, int depth);

AttributeProto parse_attribute(std::string_view bytes, int depth) {
  AttributeProto attribute;
  for (WireReader field(bytes, "AttributeProto"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1) attribute.name = field.bytes();
    if (number == 2 || number == 7) field.append(attribute.reals);
    if (number == 3 || number == 8) field.append(attribute.integers);
    if (number == 4 || number == 9) attribute.texts.push_back(field.bytes());
    if (number == 5) attribute.tensor = field.bytes();
    if (number == 6) attribute.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), depth + 1));
    if (number == 20) attribute.type = field.integer();
    if (number == 21) attribute.reference = field.bytes();
    if (number == 22) attribute.sparse_tensor = field.bytes();
  }
  // A proto3 writer leaves out a single value that is zero or empty.
  if (attribute.type == 1 && attribute.reals.empty()) attribute.reals = {0};
  if (attribute.type == 2 && attribute.integers.empty()) attribute.integers = {0};
  if (attribute.type == 3 && attribute.texts.empty()) attribute.texts = {""};
  return attribute;
}

NodeProto parse_node(std::string_view bytes, int depth) {
  NodeProto node;
  for (WireReader field(bytes, "NodeProto"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1) node.inputs.push_back(field.bytes());
    if (number == 2) node.outputs.push_back(field.bytes());
    if (number == 3) node.name = field.bytes();
    if (number == 4) node.op_type = field.bytes();
    if (number == 5) node.attributes.push_back(parse_attribute(field.bytes(), depth));
    if (number == 7) node.domain = plain_domain(field.bytes());
    if (number == 8) node.overload = field.bytes();
  }
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    node.captures.insert(node.captures.end(), attribute.graph->captures.begin(), attribute.graph->captures.end());
  }
  drop_repeats(node.captures);
  for (const std::string_view output : node.outputs) {
    if (node.name.empty()) node.name = output;
  }
  return node;
}

GraphProto parse_graph(std::string_view bytes, int depth) {
  if (depth > deepest_nesting) refuse_nesting();
  check_node_count(count_fields(bytes, "GraphProto", 1));
  GraphProto graph;
  for (WireReader field(bytes, "GraphProto"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1) graph.nodes.push_back(parse_node(field.bytes(), depth));
    if (number == 5 || number == 15) graph.initialisers.push_back(parse_initialiser(field.bytes(), number == 15));
    if (number == 11) graph.inputs.push_back(parse_value(field.bytes()));
    if (number == 12) graph.outputs.push_back(parse_value(field.bytes()));
    if (number == 13) {
      const ValueProto value = parse_value(field.bytes());
      if (value.shape) graph.ranks[value.name] = value.shape->size();
    }
  }
  link(graph);
  return graph;
}
// NOLINTEND(misc-no-recursion)

FunctionProto parse_function(std::string_view bytes) {
  check_node_count(count_fields(bytes, "FunctionProto", 7));
  FunctionProto function;
  for (WireReader field(bytes, "FunctionProto"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1) function.name = field.bytes();
    if (number == 4) function.body.inputs.push_back({.name = field.bytes()});
    if (number == 5) function.body.outputs.push_back({.name = field.bytes()});
    if (number == 7) function.body.nodes.push_back(parse_node(field.bytes(), 1));
    if (number == 9) parse_opset(field.bytes(), function.opsets);
    if (number == 10) function.domain = plain_domain(field.bytes());
    if (number == 11) function.defaults.push_back(parse_attribute(field.bytes(), 1));
    if (number == 13) function.overload = field.bytes();
  }
  link(function.body);
  return function;
}

}  // namespace

void refuse_nesting() {
  fail(ErrorCode::limit_exceeded, join("subgraphs and function calls nest deeper than the limit of ", deepest_nesting),
       "flatten the model, and check that no function calls itself");
}

void parse_pair(std::string_view bytes, Pairs& pairs) {
  constexpr std::string_view kind = "StringStringEntryProto";
  pairs[find_field(bytes, kind, 1).value_or("")] = find_field(bytes, kind, 2).value_or("");
}

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  std::optional<std::string_view> graph;
  std::int64_t ir_version = 0;
  for (WireReader field(bytes, "ModelProto"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1) ir_version = field.integer();
    if (number == 2) model.producer = field.bytes();
    if (number == 3) model.producer_version = field.bytes();
    if (number == 7) graph = field.bytes();
    if (number == 8) parse_opset(field.bytes(), model.opsets);
    if (number == 14) parse_pair(field.bytes(), model.metadata);
    if (number == 25) model.functions.push_back(parse_function(field.bytes()));
  }
  // Operator sets came with version 3 of the format.
  if (model.opsets.empty() && (ir_version == 1 || ir_version == 2)) model.opsets[""] = 1;
  if (!graph || model.opsets.empty()) {
    fail(ErrorCode::corrupt_file, join("the ONNX model has no ", graph ? "list of operator sets" : "graph"),
         "it may be cut short; copy or download it again");
  }
  model.graph = parse_graph(*graph, 0);
  return model;
}

}  // namespace ferrule::onnx
