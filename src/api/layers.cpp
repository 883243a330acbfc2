// Making a network layer by layer. The ONNX importer does the lowering, so the two cannot disagree.
#include <algorithm>
#include <array>

#include "api/access.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/scope.hpp"
#include "ops/placeholder.hpp"

namespace ferrule {
namespace {

/// It points into `name` and `setting`.
onnx::AttributeProto to_onnx(const std::string& name, const LayerAttribute& setting) {
  // AttributeProto's numbers for INT, FLOAT, STRING, INTS and FLOATS.
  constexpr std::array<std::int64_t, std::variant_size_v<LayerAttribute>> types = {2, 1, 3, 7, 6};
  onnx::AttributeProto attribute{.name = name, .type = types[setting.index()]};
  if (const auto* value = std::get_if<std::int64_t>(&setting)) attribute.integers = {*value};
  if (const auto* value = std::get_if<double>(&setting)) attribute.reals = {static_cast<float>(*value)};
  if (const auto* value = std::get_if<std::string>(&setting)) attribute.texts = {*value};
  if (const auto* value = std::get_if<Integers>(&setting)) attribute.integers = *value;
  if (const auto* value = std::get_if<Reals>(&setting)) attribute.reals.assign(value->begin(), value->end());
  return attribute;
}

void claim_name(const Model& model, const std::string& name) {
  if (!name.empty() && !model.tensors.contains(name)) return;
  fail(ErrorCode::invalid_argument,
       name.empty() ? "the name is empty" : join("the network already has a tensor ", quote(name)),
       "give each tensor a name of its own");
}

std::string fresh_name(const Model& model, std::string_view stem) {
  std::size_t number = model.tensors.size();
  while (model.tensors.contains(join(stem, "_", number))) ++number;
  return join(stem, "_", number);
}

void throw_if_refused(const Graph& graph, ValueId result, const std::string& operation) {
  const auto* placeholder = graph.producer_as<Placeholder>(result);
  if (placeholder == nullptr || placeholder->reason == Placeholder::Reason::blocked) return;
  if (placeholder->reason == Placeholder::Reason::refused) throw Exception(placeholder->error);
  std::vector<std::string> names;
  for (const onnx::OperatorRow& row : onnx::operators()) names.emplace_back(row.name);
  const std::vector<std::string> near = nearest_names(operation, names);
  fail(ErrorCode::unsupported, join("there is no operator ", quote(operation)),
       near.empty() ? "name an ONNX operator, or one that is registered" : join("did you mean ", quote_all(near), "?"));
}

/// `names` are those of the outputs; the first is also the layer's.
ValueIds lower_layer(Model& model, const std::string& operation, const ValueIds& inputs,
                     const std::vector<std::string>& names, const LayerOptions& options) {
  const std::size_t dot = operation.rfind('.');
  onnx::NodeProto node{.name = names[0], .op_type = std::string_view(operation).substr(dot + 1)};
  if (dot != std::string::npos) node.domain = std::string_view(operation).substr(0, dot);
  for (const auto& [name, setting] : options.attributes) node.attributes.push_back(to_onnx(name, setting));

  const onnx::ModelProto proto{.opsets = {{"", options.opset}, {node.domain, 1}}};
  onnx::File file{.proto = proto, .tensors = {"", false}};
  onnx::Scope scope = onnx::Scope(file, model).nested(model);
  std::vector<std::string> keys(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != ValueId::none) keys[i] = join(names[0], "/input", i);
    node.inputs.emplace_back(keys[i]);
    scope.define(keys[i], inputs[i]);
  }
  onnx::GraphProto graph;
  for (const std::string& name : names) {
    node.outputs.emplace_back(name);
    graph.outputs.push_back({.name = name});
  }
  graph.nodes.push_back(std::move(node));
  ValueIds results = scope.run(graph);
  throw_if_refused(model.graph, results[0], operation);
  return results;
}

}  // namespace

Value Network::value_of(std::int32_t id) const {
  Value value;
  value.network_ = state_;
  value.id_ = id;
  return value;
}

std::int32_t Network::id_of(const Value& value) const {
  if (value && value.network_ == state_) return value.id_;
  fail(ErrorCode::invalid_argument, value ? "the value belongs to another network" : "the value is empty",
       "use one that this network gave");
}

Value Network::input(const std::string& name, const TensorType& type) {
  return guarded([&] {
    Model& model = Access::model(*this);
    claim_name(model, name);
    size_of(type.dtype);  // refuses a number that is no DType
    const ValueId value = model.tensors[name] = model.graph.add_input(name, without_symbols(type));
    return value_of(static_cast<std::int32_t>(value));
  });
}

Value Network::constant(const Tensor& tensor) {
  return guarded([&] {
    Model& model = Access::model(*this);
    const std::string name = fresh_name(model, "constant");
    const ValueId value = model.graph.add_constant(host_copy(tensor), name);
    model.tensors[name] = value;
    return value_of(static_cast<std::int32_t>(value));
  });
}

std::vector<Value> Network::add(const std::string& operation, const std::vector<Value>& inputs,
                                const LayerOptions& options) {
  constexpr int most_outputs = 4096;
  if (options.outputs < 1 || options.outputs > most_outputs) {
    fail(ErrorCode::invalid_argument, join("a layer cannot have ", options.outputs, " outputs"),
         join("give a number from 1 to ", most_outputs));
  }
  return guarded([&] {
    Model& model = Access::model(*this);
    std::vector<std::string> names = {options.name.empty() ? fresh_name(model, operation) : options.name};
    for (int i = 1; i < options.outputs; ++i) names.push_back(join(names[0], ":", i));
    for (const std::string& name : names) claim_name(model, name);
    const ValueIds results = lower_layer(model, operation, Access::ids_of(*this, inputs), names, options);
    ++model.layer_count;
    std::vector<Value> values;
    for (std::size_t i = 0; i < names.size(); ++i) {
      model.tensors[names[i]] = results[i];
      values.push_back(value_of(static_cast<std::int32_t>(results[i])));
    }
    return values;
  });
}

Value Network::conv(const Value& x, const Tensor& weights, const Tensor& bias, const LayerOptions& options) {
  return guarded([&] { return add("Conv", {x, constant(weights), bias ? constant(bias) : Value()}, options)[0]; });
}

Value Network::dense(const Value& x, const Tensor& weights, const Tensor& bias) {
  return guarded([&] {
    return add("Gemm", {x, constant(weights), bias ? constant(bias) : Value()}, {.attributes = {{"transB", 1}}})[0];
  });
}

Value Network::relu(const Value& x) {
  return guarded([&] { return add("Relu", {x})[0]; });
}

void Network::output(const std::string& name, const Value& value) {
  guarded([&] {
    Model& model = Access::model(*this);
    const auto id = static_cast<ValueId>(id_of(value));
    if (name.empty() || std::ranges::count(model.graph.outputs(), name, &Port::name) > 0) {
      fail(ErrorCode::invalid_argument, join("an output cannot be named ", quote(name)),
           "give each output a name of its own");
    }
    model.graph.add_output(name, id);
    model.tensors[name] = id;
  });
}

Value Network::find(const std::string& name) const {
  return guarded([&] {
    const Model& model = Access::model(*this);
    const auto found = model.tensors.find(name);
    if (found == model.tensors.end()) refuse_tensor_name(model, name);
    return value_of(static_cast<std::int32_t>(found->second));
  });
}

std::vector<std::string> Network::tensor_names() const {
  return guarded([&] {
    std::vector<std::string> names;
    for (const auto& [name, value] : Access::model(*this).tensors) names.push_back(name);
    return names;
  });
}

TensorType Network::type(const Value& value) const {
  return guarded([&] { return without_symbols(Access::model(*this).graph.type(static_cast<ValueId>(id_of(value)))); });
}

}  // namespace ferrule
