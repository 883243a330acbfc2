#include "import/uff/uff.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "import/tensorflow/layer.hpp"
#include "import/tensorflow/text_schema.hpp"
#include "import/text_proto.hpp"
#include "import/wire.hpp"

namespace ferrule::uff {
namespace {

using namespace tensorflow;
using Kind = SchemaField::Kind;

constexpr auto schema_fields = std::to_array<SchemaField>({
    {"file", "version", 1, Kind::integer},
    {"file", "graphs", 4, Kind::message, "graph"},
    {"file", "referenced_data", 5, Kind::message, "entry"},
    {"graph", "id", 1, Kind::bytes},
    {"graph", "nodes", 2, Kind::message, "node"},
    {"node", "id", 1, Kind::bytes},
    {"node", "inputs", 2, Kind::bytes},
    {"node", "operation", 3, Kind::bytes},
    {"node", "fields", 4, Kind::message, "entry"},
    {"entry", "key", 1, Kind::bytes},
    {"entry", "value", 2, Kind::message, "data"},
    {"data", "s", 1, Kind::bytes},
    {"data", "s_list", 2, Kind::message, "strings"},
    {"data", "d", 3, Kind::real64},
    {"data", "d_list", 4, Kind::message, "doubles"},
    {"data", "b", 5, Kind::boolean},
    {"data", "b_list", 6, Kind::message, "bools"},
    {"data", "i", 7, Kind::integer},
    {"data", "i_list", 8, Kind::message, "integers"},
    {"data", "blob", 9, Kind::bytes},
    {"data", "ref", 100, Kind::bytes},
    {"data", "dtype", 101, Kind::enumerator},
    {"data", "dim_orders_list", 104, Kind::message, "orders_list"},
    {"strings", "val", 1, Kind::bytes},
    {"doubles", "val", 1, Kind::real64},
    {"bools", "val", 1, Kind::boolean},
    {"integers", "val", 1, Kind::integer},
    {"orders_list", "val", 1, Kind::message, "orders"},
    {"orders", "orders", 1, Kind::message, "order"},
    {"order", "value", 2, Kind::message, "integers"},
});

struct Type {
  std::string_view name;
  std::int64_t number;
  DType dtype;
};
constexpr auto types = std::to_array<Type>({
    {"DT_INT8", 0x10008, DType::i8},
    {"DT_INT16", 0x10010, DType::i16},
    {"DT_INT32", 0x10020, DType::i32},
    {"DT_INT64", 0x10040, DType::i64},
    {"DT_FLOAT16", 0x20010, DType::f16},
    {"DT_FLOAT32", 0x20020, DType::f32},
});

std::optional<std::int64_t> type_by_name(std::string_view name) {
  if (name == "DT_INVALID") return 0;
  const auto* found = std::ranges::find(types, name, &Type::name);
  return found != types.end() ? std::optional(found->number) : std::nullopt;
}

/// Spells a DimensionOrders message, with `+` for the spatial axes, `N` for the batch or the outputs, and `C`.
std::string_view read_order(std::string_view bytes) {
  constexpr std::int64_t onwards = 2147483647;
  Integers order;
  const std::string_view list = bytes_field(bytes_field(bytes, 1, "DimensionOrders"), 2, "DimensionOrders");
  for (WireReader field(list, "ListInt64"); field.next();) {
    if (field.number() == 1) field.append(order);
  }
  if (order == Integers{0, 2, onwards, 1}) return "N+C";
  if (order == Integers{0, 1, 2, onwards}) return "NC+";
  if (order == Integers{2, onwards, 1, 0}) return "+CN";
  if (order == Integers{2, onwards, 0, 1}) return "+NC";
  if (order == Integers{0, 1}) return "NC";
  return order == Integers{1, 0} ? "CN" : "another order";
}

void read_data(std::string_view bytes, Attr& attr) {
  for (WireReader field(bytes, "Data"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1 || number == 9) attr.texts.push_back(field.bytes());
    if (number == 3) field.append(attr.reals);
    if (number == 5 || number == 7) field.append(attr.integers);
    if (number == 101) {
      const auto* type = std::ranges::find(types, field.integer(), &Type::number);
      attr.integers.push_back(type != types.end() ? type_number(type->dtype) : 0);
    }
    if (number != 2 && number != 4 && number != 6 && number != 8 && number != 104) continue;
    for (WireReader entry(field.bytes(), "list"); entry.next();) {
      if (entry.number() != 1) continue;
      if (number == 2) attr.texts.push_back(entry.bytes());
      if (number == 4) entry.append(attr.reals);
      if (number == 6 || number == 8) entry.append(attr.integers);
      if (number == 104) attr.texts.push_back(read_order(entry.bytes()));
    }
  }
}

using References = std::map<std::string_view, Attr>;

NodeDef read_node(std::string_view bytes, const References& references) {
  NodeDef node;
  std::string_view missing;
  for (WireReader field(bytes, "Node"); field.next();) {
    if (field.number() == 1) node.name = field.bytes();
    if (field.number() == 2) node.inputs.emplace_back(field.bytes());
    if (field.number() == 3) node.op = field.bytes();
    if (field.number() == line_field) node.line = field.integer();
    if (field.number() != 4) continue;
    const std::string_view data = bytes_field(field.bytes(), 2, "field");
    Attr attr;
    if (const std::string_view key = bytes_field(data, 100, "Data"); key.empty()) {
      read_data(data, attr);
    } else if (const auto found = references.find(key); found != references.end()) {
      attr = found->second;
    } else {
      missing = key;
    }
    attr.name = bytes_field(field.bytes(), 1, "field");
    if (attr.name == "inputs_orders" && !attr.texts.empty() && attr.texts[0] == "NC+") {
      node.attrs.push_back({.name = "data_format", .texts = {"NCHW"}});
    }
    node.attrs.push_back(std::move(attr));
  }
  if (!missing.empty()) {
    node.refuse(join("it refers to the data ", quote(missing), ", which is not in the file"),
                "the file may be cut short; convert the model again");
  }
  if (node.op == "Input") node.spelling = std::exchange(node.op, "Placeholder");
  // What graph surgery left attached to an anchor generator means nothing.
  if (node.op.starts_with("_GridAnchor")) node.inputs.clear();
  return node;
}

GraphDef read_graph(std::string_view bytes) {
  References references;
  std::string_view main;
  for (WireReader field(bytes, "MetaGraph"); field.next();) {
    if (field.number() == 4 && (main.empty() || bytes_field(field.bytes(), 1, "Graph") == "main")) main = field.bytes();
    if (field.number() != 5) continue;
    Attr& attr = references[bytes_field(field.bytes(), 1, "referenced data")];
    read_data(bytes_field(field.bytes(), 2, "referenced data"), attr);
    // Each node that refers to it takes a copy.
    constexpr std::size_t longest_list = 256;
    if (attr.integers.size() + attr.reals.size() + attr.texts.size() > longest_list) {
      fail(ErrorCode::limit_exceeded, join("a shared list is longer than the limit of ", longest_list),
           "store it as a blob");
    }
  }
  check_node_count(count_fields(main, "Graph", 2));
  GraphDef graph;
  for (WireReader field(main, "Graph"); field.next();) {
    if (field.number() == 2) graph.nodes.push_back(read_node(field.bytes(), references));
  }
  if (graph.nodes.empty()) {
    fail(ErrorCode::corrupt_file, "the file holds no graph", "it may be cut short; convert the model again");
  }
  // The converter lists nodes from the outputs back.
  std::ranges::reverse(graph.nodes);
  return graph;
}

/// TensorRT calls a node's later outputs `name_1` and so on.
void spell_outputs_as_tensorflow(GraphDef& graph) {
  std::set<std::string_view> names;
  for (const NodeDef& node : graph.nodes) names.insert(node.name);
  for (NodeDef& node : graph.nodes) {
    for (std::string& input : node.inputs) {
      const std::size_t mark = input.rfind('_');
      if (names.contains(input) || mark == std::string::npos) continue;
      const std::string other = join(input.substr(0, mark), ":", input.substr(mark + 1));
      if (names.contains(split_tensor_name(other).first)) input = other;
    }
  }
}

/// A converter that drops the `:1` from an input leaves every reader of a node with its first output.
void warn_of_lost_indices(const GraphDef& graph, const Structure& structure, const Scope& scope, const Log& log) {
  std::map<std::size_t, std::vector<int>> reads;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& input : node.inputs) {
      const auto [name, output] = split_tensor_name(input);
      if (scope.outputs(structure.find(name)).size() > 1) reads[structure.find(name)].push_back(output);
    }
  }
  for (const auto& [node, outputs] : reads) {
    if (!log || outputs.size() < scope.outputs(node).size() || std::ranges::max(outputs) > 0) continue;
    log(Severity::warning,
        join(quote(graph.nodes[node].name), " has ", scope.outputs(node).size(), " outputs, but its ", outputs.size(),
             " readers all take the first; if the converter lost their indices, use the frozen .pb"));
  }
}

/// Every output of a marked node is an output of the model.
void name_outputs(const Structure& structure, const Scope& scope, Model& model) {
  for (std::size_t node = structure.size(); node-- > 0;) {
    const ValueIds& values = scope.outputs(node);
    const NodeDef& def = *structure[node].def;
    // Asking for the count of a suppression that could not be lowered must give the cause.
    const std::size_t count = values.size() == 1 && def.op == "_NMS_TRT" ? 2 : values.size();
    for (std::size_t output = 1; output < count; ++output) {
      model.tensors.try_emplace(join(def.name, "_", output), values[std::min(output, values.size() - 1)]);
    }
  }
  const bool has_marks =
      std::ranges::any_of(structure.order(), [&](std::size_t node) { return structure.op({node}) == "MarkOutput"; });
  std::set<std::string> listed;
  for (std::size_t index = structure.size(); index-- > 0;) {
    const Site& site = structure[index];
    if (has_marks ? site.def->op != "MarkOutput" || site.def->inputs.empty() : site.is_read) continue;
    const auto [name, first] = split_tensor_name(has_marks ? site.def->inputs[0] : site.def->name);
    const ValueIds& values = scope.outputs(structure.find(name));
    for (int output = first; output < std::ssize(values) && (first == 0 || output == first); ++output) {
      const std::string own = output == 0 ? std::string(name) : join(name, "_", output);
      const bool is_free = output == 0 || model.tensors.at(own) == values[output];
      const std::string unique = is_free ? own : join(name, ":", output);
      if (listed.insert(unique).second) model.graph.add_output(unique, values[output]);
    }
  }
}

}  // namespace

bool recognise(std::string_view bytes) {
  const WireOutline file = outline_message(bytes, 3);
  const auto is = [&](std::size_t at, std::uint32_t number, WireType type) {
    return at < file.fields.size() && file.fields[at].number == number && file.fields[at].type == type;
  };
  if (is(0, 1, WireType::varint) && is(1, 2, WireType::varint)) {
    return file.fields[0].varint == 1 && (is(2, 3, WireType::bytes) || is(2, 4, WireType::bytes));
  }
  return first_text_field(bytes) == "version";
}

Model read(const Source& source, const ImportOptions& options) {
  const bool is_binary = source.bytes.starts_with('\x08');
  const std::string converted = is_binary ? std::string() : text_to_wire(source.bytes, {schema_fields, type_by_name});
  GraphDef graph = read_graph(is_binary ? source.bytes : converted);
  spell_outputs_as_tensorflow(graph);
  Model model;
  model.layer_count = std::ssize(graph.nodes);
  model.format = is_binary ? "UFF" : "UFF (text dump)";

  const Structure structure(graph);
  Session session{.structure = structure, .options = options, .model = model, .find = find_operator};
  Sheet sheet(model);
  Scope scope(session, sheet);
  scope.lower_model();
  warn_of_lost_indices(graph, structure, scope, options.log);
  name_outputs(structure, scope, model);
  return model;
}

}  // namespace ferrule::uff
