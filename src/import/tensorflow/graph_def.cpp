#include "import/tensorflow/graph_def.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/half.hpp"
#include "import/format.hpp"
#include "import/tensorflow/text_schema.hpp"
#include "import/wire.hpp"

namespace ferrule::tensorflow {
namespace {

using Kind = SchemaField::Kind;

constexpr auto schema_fields = std::to_array<SchemaField>({
    {"graph", "node", 1, Kind::message, "node"},
    {"graph", "library", 2, Kind::message, "library"},
    {"graph", "versions", 4, Kind::message, "versions"},
    {"versions", "producer", 1, Kind::integer},
    {"node", "name", 1, Kind::bytes},
    {"node", "op", 2, Kind::bytes},
    {"node", "input", 3, Kind::bytes},
    {"node", "attr", 5, Kind::message, "attr"},
    {"attr", "key", 1, Kind::bytes},
    {"attr", "value", 2, Kind::message, "value"},
    {"value", "list", 1, Kind::message, "list"},
    {"value", "s", 2, Kind::bytes},
    {"value", "i", 3, Kind::integer},
    {"value", "f", 4, Kind::real32},
    {"value", "b", 5, Kind::boolean},
    {"value", "type", 6, Kind::enumerator},
    {"value", "shape", 7, Kind::message, "shape"},
    {"value", "tensor", 8, Kind::message, "tensor"},
    {"value", "func", 10, Kind::message, "named"},
    {"list", "s", 2, Kind::bytes},
    {"list", "i", 3, Kind::integer},
    {"list", "f", 4, Kind::real32},
    {"list", "b", 5, Kind::boolean},
    {"list", "type", 6, Kind::enumerator},
    {"list", "shape", 7, Kind::message, "shape"},
    {"shape", "dim", 2, Kind::message, "dim"},
    {"shape", "unknown_rank", 3, Kind::boolean},
    {"dim", "size", 1, Kind::integer},
    {"tensor", "dtype", 1, Kind::enumerator},
    {"tensor", "tensor_shape", 2, Kind::message, "shape"},
    {"tensor", "tensor_content", 4, Kind::bytes},
    {"tensor", "float_val", 5, Kind::real32},
    {"tensor", "double_val", 6, Kind::real64},
    {"tensor", "int_val", 7, Kind::integer},
    {"tensor", "int64_val", 10, Kind::integer},
    {"tensor", "bool_val", 11, Kind::boolean},
    {"tensor", "half_val", 13, Kind::integer},
    {"tensor", "uint32_val", 16, Kind::integer},
    {"tensor", "uint64_val", 17, Kind::integer},
    {"library", "function", 1, Kind::message, "function"},
    {"function", "signature", 1, Kind::message, "signature"},
    {"function", "node_def", 3, Kind::message, "node"},
    {"function", "ret", 4, Kind::message, "ret"},
    {"signature", "name", 1, Kind::bytes},
    {"signature", "input_arg", 2, Kind::message, "named"},
    {"signature", "output_arg", 3, Kind::message, "named"},
    {"ret", "key", 1, Kind::bytes},
    {"ret", "value", 2, Kind::bytes},
    {"named", "name", 1, Kind::bytes},
});

/// By TensorFlow's numbers.
constexpr auto type_names = std::to_array<std::string_view>(
    {"DT_INVALID",    "DT_FLOAT",  "DT_DOUBLE",    "DT_INT32",   "DT_UINT8",   "DT_INT16",
     "DT_INT8",       "DT_STRING", "DT_COMPLEX64", "DT_INT64",   "DT_BOOL",    "DT_QINT8",
     "DT_QUINT8",     "DT_QINT32", "DT_BFLOAT16",  "DT_QINT16",  "DT_QUINT16", "DT_UINT16",
     "DT_COMPLEX128", "DT_HALF",   "DT_RESOURCE",  "DT_VARIANT", "DT_UINT32",  "DT_UINT64"});
/// In the order of DType.
constexpr auto type_numbers = std::to_array<std::int64_t>({1, 19, 14, 2, 6, 5, 3, 9, 4, 17, 22, 23, 10});
constexpr std::int64_t quantised_int8 = 11;
constexpr std::int64_t quantised_uint8 = 12;
/// The type of a reference to a variable is that of its elements plus this.
constexpr std::int64_t reference_offset = 100;

std::optional<std::int64_t> type_by_name(std::string_view name) {
  if (name.ends_with("_REF")) name.remove_suffix(4);
  const auto* found = std::ranges::find(type_names, name);
  return found != type_names.end() ? std::optional(found - type_names.begin()) : std::nullopt;
}

std::int64_t integer_field(std::string_view message, std::uint32_t number, std::string_view kind) {
  std::int64_t value = 0;
  for (WireReader field(message, kind); field.next();) {
    if (field.number() == number) value = field.integer();
  }
  return value;
}

void append_floats(const WireReader& field, Reals& reals) {
  std::vector<float> floats;
  field.append(floats);
  reals.insert(reals.end(), floats.begin(), floats.end());
}

/// AttrValue and its ListValue number their fields alike.
void read_values(std::string_view bytes, Attr& attr) {
  for (WireReader field(bytes, "AttrValue"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 2 || number == 7 || number == 8) attr.texts.push_back(field.bytes());
    if (number == 3 || number == 5 || number == 6) field.append(attr.integers);
    if (number == 4) append_floats(field, attr.reals);
    if (number == 10) attr.texts.push_back(bytes_field(field.bytes(), 1, "NameAttrList"));
  }
}

NodeDef read_node(std::string_view bytes) {
  NodeDef node;
  for (WireReader field(bytes, "NodeDef"); field.next();) {
    if (field.number() == 1) node.name = field.bytes();
    if (field.number() == 2) node.op = field.bytes();
    if (field.number() == 3) node.inputs.emplace_back(field.bytes());
    if (field.number() == line_field) node.line = field.integer();
    if (field.number() != 5) continue;
    Attr attr{.name = bytes_field(field.bytes(), 1, "attribute")};
    if (attr.name.starts_with('_')) continue;
    const std::string_view value = bytes_field(field.bytes(), 2, "attribute");
    read_values(value, attr);
    read_values(bytes_field(value, 1, "AttrValue"), attr);
    node.attrs.push_back(std::move(attr));
  }
  return node;
}

void read_function(std::string_view bytes, GraphDef& graph) {
  check_node_count(count_fields(bytes, "FunctionDef", 3));
  FunctionDef function;
  std::map<std::string_view, std::string_view> returned;
  for (WireReader field(bytes, "FunctionDef"); field.next();) {
    if (field.number() == 3) function.nodes.push_back(read_node(field.bytes()));
    if (field.number() == 4) returned[bytes_field(field.bytes(), 1, "ret")] = bytes_field(field.bytes(), 2, "ret");
  }
  const std::string_view signature = bytes_field(bytes, 1, "FunctionDef");
  for (WireReader field(signature, "OpDef"); field.next();) {
    if (field.number() == 2) function.arguments.push_back(bytes_field(field.bytes(), 1, "ArgDef"));
    if (field.number() == 3) function.results.push_back(returned[bytes_field(field.bytes(), 1, "ArgDef")]);
  }
  graph.functions[bytes_field(signature, 1, "OpDef")] = std::move(function);
}

Shape read_shape(std::string_view bytes) {
  if (integer_field(bytes, 3, "TensorShapeProto") != 0) return Shape::unranked();
  Shape shape;
  for (WireReader field(bytes, "TensorShapeProto"); field.next();) {
    if (field.number() == 2) shape.push_back(std::max(integer_field(field.bytes(), 1, "Dim"), unknown_extent));
  }
  return shape;
}

[[noreturn]] void refuse_attr(std::string_view attr, std::string_view wanted) {
  fail(ErrorCode::invalid_model, join("the attribute ", quote(attr), " must be ", wanted), "export the model again");
}

}  // namespace

std::string_view bytes_field(std::string_view message, std::uint32_t number, std::string_view kind) {
  std::string_view bytes;
  for (WireReader field(message, kind); field.next();) {
    if (field.number() == number) bytes = field.bytes();
  }
  return bytes;
}

Origin NodeDef::origin() const { return {{name}, std::string(spelling.empty() ? op : spelling), line}; }

void NodeDef::refuse(std::string problem, std::string hint) const {
  Origin own = origin();
  if (own.kind.empty()) own.kind = "no operator";
  const std::string place = join("at node ", quote(name), " (", own.kind, ")", line > 0 ? join(", line ", line) : "");
  throw Exception({ErrorCode::invalid_model, std::move(problem), {place}, std::move(hint)});
}

const Attr* NodeDef::find(std::string_view attr) const {
  const auto found = std::ranges::find(attrs, attr, &Attr::name);
  return found != attrs.end() ? &*found : nullptr;
}

std::int64_t NodeDef::integer(std::string_view attr, std::int64_t otherwise) const {
  const Attr* found = find(attr);
  if (found == nullptr) return otherwise;
  if (found->integers.size() != 1) refuse_attr(attr, "one integer");
  return found->integers.front();
}

double NodeDef::real(std::string_view attr, double otherwise) const {
  const Attr* found = find(attr);
  if (found == nullptr) return otherwise;
  if (found->integers.size() == 1) return static_cast<double>(found->integers.front());
  if (found->reals.size() != 1) refuse_attr(attr, "one number");
  return found->reals.front();
}

std::string_view NodeDef::text(std::string_view attr, std::string_view otherwise) const {
  const Attr* found = find(attr);
  if (found == nullptr) return otherwise;
  if (found->texts.size() != 1) refuse_attr(attr, "one string");
  return found->texts.front();
}

Integers NodeDef::integers(std::string_view attr) const {
  const Attr* found = find(attr);
  if (found == nullptr) return {};
  if (!found->reals.empty() || !found->texts.empty()) refuse_attr(attr, "a list of integers");
  return found->integers;
}

DType NodeDef::dtype(std::string_view attr, DType otherwise) const {
  return element_type(integer(attr, type_number(otherwise)));
}

Shape NodeDef::shape(std::string_view attr) const {
  const Attr* found = find(attr);
  if (found == nullptr) return Shape::unranked();
  if (!found->texts.empty()) return read_shape(found->texts.front());
  // UFF lists the extents, and leaves the list empty for an unknown shape.
  Shape listed = found->integers.empty() ? Shape::unranked() : Shape();
  for (const std::int64_t extent : found->integers) listed.push_back(std::max(extent, unknown_extent));
  return listed;
}

GraphDef read_graph_def(std::string_view bytes) {
  check_node_count(count_fields(bytes, "GraphDef", 1));
  GraphDef graph;
  for (WireReader field(bytes, "GraphDef"); field.next();) {
    if (field.number() == 1) graph.nodes.push_back(read_node(field.bytes()));
    if (field.number() == 4) graph.producer = integer_field(field.bytes(), 1, "VersionDef");
    if (field.number() != 2) continue;
    for (WireReader entry(field.bytes(), "FunctionDefLibrary"); entry.next();) {
      if (entry.number() == 1) read_function(entry.bytes(), graph);
    }
  }
  return graph;
}

TensorDef read_tensor_def(std::string_view bytes) {
  TensorDef tensor;
  for (WireReader field(bytes, "TensorProto"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1) tensor.dtype = field.integer();
    if (number == 2) tensor.shape = read_shape(field.bytes());
    if (number == 4) tensor.content = field.bytes();
    if (number == 5) append_floats(field, tensor.reals);
    if (number == 6) field.append(tensor.reals);
    if (number == 7 || number == 10 || number == 11 || number == 13 || number == 16 || number == 17) {
      field.append(tensor.integers);
    }
  }
  return tensor;
}

Tensor decode_tensor(const TensorDef& def, const Shape& shape) {
  const DType dtype = element_type(def.dtype);
  if (!def.shape.is_concrete()) {
    fail(ErrorCode::invalid_model, join("a constant cannot have the shape ", def.shape), "export the model again");
  }
  const std::int64_t bytes = checked_product(def.shape.count(), static_cast<std::int64_t>(size_of(dtype)));
  const std::int64_t listed = std::ssize(def.integers) + std::ssize(def.reals);
  if (def.content.empty() ? listed > def.shape.count() : std::ssize(def.content) != bytes) {
    const std::string found = def.content.empty() ? join(listed, " values") : join(def.content.size(), " bytes");
    fail(ErrorCode::invalid_model,
         join("the constant holds ", found, ", but ", TensorType{dtype, def.shape}, " takes ", def.shape.count(),
              " values in ", bytes, " bytes"),
         "export the model again");
  }
  const auto count = static_cast<std::size_t>(shape.count());
  if (!def.content.empty()) {
    // A bool may be stored as any byte.
    const Tensor tensor = uninitialised_tensor({dtype == DType::boolean ? DType::u8 : dtype, shape});
    std::copy_n(def.content.data(), tensor.byte_count(), static_cast<char*>(tensor.data()));
    return tensor.as(dtype);
  }
  Reals reals = def.reals;
  for (const std::int64_t bits : def.integers) {
    if (dtype == DType::f16) reals.push_back(f16_to_float(static_cast<std::uint16_t>(bits)));
    if (dtype == DType::bf16) reals.push_back(bf16_to_float(static_cast<std::uint16_t>(bits)));
  }
  if (is_float(dtype)) {
    reals.resize(count, reals.empty() ? 0 : double{reals.back()});
    return real_tensor({dtype, shape}, reals);
  }
  Integers integers = def.integers;
  integers.resize(count, integers.empty() ? 0 : std::int64_t{integers.back()});
  return integer_tensor({dtype, shape}, integers);
}

std::string graph_def_from_text(std::string_view text) { return text_to_wire(text, {schema_fields, type_by_name}); }

DType element_type(std::int64_t number) {
  if (number > reference_offset) number -= reference_offset;
  if (number == quantised_int8 || number == quantised_uint8) return number == quantised_int8 ? DType::i8 : DType::u8;
  const auto* found = std::ranges::find(type_numbers, number);
  if (found != type_numbers.end()) return static_cast<DType>(found - type_numbers.begin());
  const bool is_named = number >= 0 && number < std::ssize(type_names);
  fail(ErrorCode::unsupported,
       join("elements of type ", is_named ? std::string(type_names.at(static_cast<std::size_t>(number))) : join(number),
            " are not supported"),
       "Ferrule has floats, integers and bools; to feed a later tensor instead, name it in --shape NAME=1x224x224x3");
}

std::int64_t type_number(DType dtype) { return type_numbers.at(static_cast<std::size_t>(dtype)); }

std::pair<std::string_view, int> split_tensor_name(std::string_view tensor) {
  const std::size_t colon = tensor.rfind(':');
  if (colon == std::string_view::npos) return {tensor, 0};
  int index = 0;
  const std::string_view digits = tensor.substr(colon + 1);
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (error != std::errc() || end != digits.data() + digits.size() || index < 0) return {tensor, 0};
  return {tensor.substr(0, colon), index};
}

}  // namespace ferrule::tensorflow
