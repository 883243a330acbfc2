// The JSON is walked once for what describes the tensors, and again for their values if it holds any.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "serve/json_walk.hpp"
#include "serve/protocol.hpp"

namespace ferrule::serve {
namespace {

/// In DType's order.
constexpr std::array<std::string_view, 13> datatypes = {
    "FP32", "FP16", "BF16", "FP64", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "BOOL"};

/// An entry of `inputs` or `outputs`.
struct Entry {
  std::optional<std::string> name;
  std::optional<DType> dtype;
  Shape shape;
  std::optional<std::uint64_t> binary_bytes;
  std::optional<bool> wants_binary;
  std::int64_t json_values = 0;
};

struct Header {
  std::optional<std::string> id;
  bool wants_binary = false;
  std::vector<Entry> inputs;
  std::vector<Entry> outputs;
};

[[noreturn]] void refuse(std::string problem, std::string hint = {}) {
  fail(ErrorCode::invalid_argument, std::move(problem), std::move(hint));
}

template <class T>
T expect(JsonPath path, std::size_t depth, const JsonScalar& value, const char* kind) {
  if (path.size() != depth || !std::holds_alternative<T>(value))
    refuse(join(to_string(path.first(std::min(depth, path.size()))), " must be ", kind));
  return std::get<T>(value);
}

std::string text_at(JsonPath path, std::size_t depth, const JsonScalar& value) {
  return std::string(expect<std::string_view>(path, depth, value, "a string"));
}

DType parse_datatype(const std::string& name) {
  const auto* found = std::ranges::find(datatypes, name);
  if (found == datatypes.end())
    refuse(join("the datatype ", quote(name), " is not one that Ferrule has"), "use one such as FP32, INT64 or UINT8");
  return static_cast<DType>(found - datatypes.begin());
}

/// To ignore one of these would give another answer than the client expects.
void refuse_extension(const std::string& parameter) {
  if (parameter == "classification" || parameter.starts_with("shared_memory") || parameter.starts_with("sequence_"))
    refuse(join("the parameter ", quote(parameter), " belongs to an extension that this server lacks"), "leave it out");
}

void read_entry(JsonPath path, const JsonScalar& value, std::vector<Entry>& entries) {
  constexpr std::int64_t most_entries = 4096;
  if (path.size() < 3 || path[1].index < 0 || path[2].index >= 0) refuse(path[0].key + " must be a list of objects");
  if (path[1].index >= most_entries) refuse(join(path[0].key, " has more than ", most_entries, " entries"));
  if (path[1].index >= std::ssize(entries)) entries.resize(path[1].index + 1);
  Entry& entry = entries[path[1].index];
  const std::string& key = path[2].key;
  if (key == "data") {
    ++entry.json_values;
  } else if (key == "name") {
    entry.name = text_at(path, 3, value);
  } else if (key == "datatype") {
    entry.dtype = parse_datatype(text_at(path, 3, value));
  } else if (key == "shape") {
    const auto extent = expect<std::uint64_t>(path, 4, value, "in a list of whole numbers from 0");
    if (extent >> 40 != 0 || entry.shape.rank() == Shape::max_rank)
      refuse(to_string(path) + " is beyond the limits of a tensor");
    entry.shape.push_back(static_cast<std::int64_t>(extent));
  } else if (key == "parameters" && path.size() > 3) {
    refuse_extension(path[3].key);
    if (path[3].key == "binary_data_size") entry.binary_bytes = expect<std::uint64_t>(path, 4, value, "a count");
    if (path[3].key == "binary_data") entry.wants_binary = expect<bool>(path, 4, value, "true or false");
  }
}

Header read_header(std::string_view json) {
  Header header;
  walk_json(json, [&](JsonPath path, const JsonScalar& value) {
    if (path.empty() || path[0].index >= 0) refuse("the body must be a JSON object");
    const std::string& key = path[0].key;
    // Some clients write null for a field that they leave out.
    if (path.size() <= 3 && std::holds_alternative<std::nullptr_t>(value)) return;
    if (key == "inputs" || key == "outputs")
      return read_entry(path, value, key == "inputs" ? header.inputs : header.outputs);
    if (key == "id") header.id = text_at(path, 1, value);
    if (key != "parameters" || path.size() < 2) return;
    refuse_extension(path[1].key);
    if (path[1].key == "binary_data_output") header.wants_binary = expect<bool>(path, 2, value, "true or false");
  });
  return header;
}

/// Takes a binary input's bytes from the front of `binary`. The values of any other are left to be filled in.
Tensor make_input(const Entry& entry, std::string_view& binary) {
  if (!entry.name || !entry.dtype) refuse(join("an input has no \"", entry.name ? "datatype" : "name", "\""));
  const TensorType type{*entry.dtype, entry.shape};
  const auto count = static_cast<std::uint64_t>(type.shape.count());
  const auto refuse_size = [&](const std::string& found) {
    refuse(join("input ", quote(*entry.name), " is ", type, ", but ", found));
  };
  if (!entry.binary_bytes) {
    if (std::cmp_not_equal(entry.json_values, count)) refuse_size(join("its data has ", entry.json_values, " values"));
    return uninitialised_tensor(type);
  }
  const std::uint64_t bytes = *entry.binary_bytes;
  if (entry.json_values > 0) refuse_size("it has both data and binary_data_size");
  if (bytes % size_of(type.dtype) != 0 || bytes / size_of(type.dtype) != count)
    refuse_size(join("its binary_data_size is ", bytes));
  if (bytes > binary.size()) refuse_size(join("only ", binary.size(), " bytes of the body are left for it"));
  Tensor tensor = uninitialised_tensor(type);
  auto* data = static_cast<char*>(tensor.data());
  binary.remove_prefix(binary.copy(data, bytes));
  if (type.dtype == DType::boolean) std::transform(data, data + bytes, data, [](char byte) { return byte != 0; });
  return tensor;
}

/// False if `dtype` cannot hold the number. A float may be rounded.
template <class Number>
bool store_number(Number number, DType dtype, void* target) {
  convert_elements(&number, dtype_of<Number>(), target, dtype, 1);
  Number held{};
  double real = 0;
  convert_elements(target, dtype, &held, dtype_of<Number>(), 1);
  convert_elements(target, dtype, &real, DType::f64, 1);
  // A whole number of 2^53 or more that is written as a float has lost its last digits.
  const bool is_exact = std::is_integral_v<Number> || std::abs(real) < 0x1p53;
  return is_float(dtype) ? std::isfinite(real)
                         : held == number && is_exact && (real < 0) == (static_cast<double>(number) < 0);
}

bool store(const JsonScalar& value, DType dtype, void* target) {
  if (const auto* real = std::get_if<double>(&value)) return store_number(*real, dtype, target);
  if (const auto* whole = std::get_if<std::uint64_t>(&value)) return store_number(*whole, dtype, target);
  if (const auto* negative = std::get_if<std::int64_t>(&value)) return store_number(*negative, dtype, target);
  const auto* truth = std::get_if<bool>(&value);
  return truth != nullptr && dtype == DType::boolean && store_number(std::uint64_t{*truth ? 1U : 0U}, dtype, target);
}

/// Whether data that is nested, and not flat, lies as the shape says.
bool follows_shape(JsonPath indices, const Shape& shape) {
  const auto is_inside = [](const JsonStep& step, std::int64_t extent) {
    return step.index >= 0 && step.index < extent;
  };
  return indices.size() < 2 || std::ranges::equal(indices, shape, is_inside);
}

void fill_inputs(std::string_view json, const std::vector<Tensor>& inputs) {
  std::vector<std::size_t> filled(inputs.size());
  walk_json(json, [&](JsonPath path, const JsonScalar& value) {
    if (path.size() < 3 || path[0].key != "inputs" || path[2].key != "data") return;
    if (path.size() == 3 && std::holds_alternative<std::nullptr_t>(value)) return;
    const Tensor& tensor = inputs.at(path[1].index);
    const std::size_t offset = filled[path[1].index]++ * size_of(tensor.dtype());
    FERRULE_ASSERT(offset < tensor.byte_count());
    if (!follows_shape(path.subspan(3), tensor.shape()))
      refuse(join(to_string(path), " lies outside ", tensor.shape()));
    if (!store(value, tensor.dtype(), static_cast<char*>(tensor.data()) + offset))
      refuse(join(to_string(path), " is not a value that ", datatype_name(tensor.dtype()), " can hold"));
  });
}

std::vector<WantedOutput> wanted_outputs(const Header& header, const std::vector<std::string>& names) {
  std::vector<WantedOutput> wanted;
  for (const Entry& entry : header.outputs) {
    const std::string name = entry.name.value_or("");
    if (std::ranges::find(names, name) == names.end())
      fail(ErrorCode::unknown_name, join("the model has no output ", quote(name)), join("it has ", quote_all(names)));
    if (std::ranges::find(wanted, name, &WantedOutput::name) != wanted.end())
      refuse(join("output ", quote(name), " is asked for twice"));
    wanted.push_back({name, entry.wants_binary.value_or(header.wants_binary)});
  }
  if (!wanted.empty()) return wanted;
  for (const std::string& name : names) wanted.push_back({name, header.wants_binary});
  return wanted;
}

std::size_t parse_json_length(std::string_view text, std::size_t body_bytes) {
  std::size_t length = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), length);
  if (error != std::errc{} || end != text.end() || length > body_bytes)
    refuse(join("Inference-Header-Content-Length is ", quote(text), ", and the body has ", body_bytes, " bytes"));
  return length;
}

}  // namespace

std::string_view datatype_name(DType dtype) { return datatypes.at(static_cast<std::size_t>(dtype)); }

InferRequest decode_request(std::string_view body, const std::optional<std::string>& json_length,
                            const std::vector<std::string>& outputs) {
  const std::string_view json =
      body.substr(0, json_length ? parse_json_length(*json_length, body.size()) : body.size());
  std::string_view binary = body.substr(json.size());
  const Header header = read_header(json);
  InferRequest request{.id = header.id, .outputs = wanted_outputs(header, outputs)};
  std::vector<Tensor> inputs;
  for (const Entry& entry : header.inputs) {
    inputs.push_back(make_input(entry, binary));
    const std::string name = entry.name.value_or("");
    if (!request.inputs.emplace(name, inputs.back()).second) refuse(join("input ", quote(name), " is given twice"));
  }
  if (!binary.empty()) refuse(join("the body has ", binary.size(), " bytes that no binary_data_size accounts for"));
  if (std::ranges::any_of(header.inputs, &Entry::json_values)) fill_inputs(json, inputs);
  return request;
}

}  // namespace ferrule::serve
