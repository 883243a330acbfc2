#include "import/onnx/scope.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "import/custom.hpp"
#include "import/format.hpp"
#include "import/onnx/operators.hpp"
#include "import/recipes.hpp"
#include "ops/control.hpp"
#include "ops/placeholder.hpp"

namespace ferrule::onnx {
namespace {

/// Such as an optional input that is left out of a function's call, and that its body then returns.
void expect_outputs(const NodeProto& node, const ValueIds& results) {
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty() || (i < results.size() && results[i] != ValueId::none)) continue;
    fail(ErrorCode::unsupported,
         join("output ", i, " (counting from 0), ", quote(node.outputs[i]), ", is not supported"),
         "remove that output from the node");
  }
}

std::size_t count_outputs(const NodeProto& node) {
  std::size_t count = node.outputs.size();
  while (count > 0 && node.outputs[count - 1].empty()) --count;
  return count;
}

ValueIds lower_custom(Custom custom, Layer& layer) {
  constexpr std::int64_t one_float = 1;
  constexpr std::int64_t one_integer = 2;
  for (const AttributeProto& listed : layer.proto().attributes) {
    const AttributeProto* found = layer.scope().resolve(listed);
    if (found == nullptr) continue;
    if (found->graph || found->tensor || found->sparse_tensor || found->texts.size() > 1) {
      fail(ErrorCode::unsupported, join("attribute ", quote(listed.name), " cannot be passed to a custom operator"),
           "use a number, a list of numbers or a string; make a tensor an input");
    }
    LayerAttribute& setting = custom.settings[std::string(listed.name)] = found->integers;
    if (!found->reals.empty()) setting = Reals(found->reals.begin(), found->reals.end());
    if (!found->texts.empty()) setting = std::string(found->texts[0]);
    if (found->type == one_integer) setting = layer.get_integer(listed.name, 0);
    if (found->type == one_float) setting = layer.get_real(listed.name, 0);
  }
  return add_custom(layer, custom, layer.inputs());
}

ValueIds run_lowering(const OperatorRow& row, Layer& layer) {
  const std::size_t first = layer.graph().node_capacity();
  ValueIds results = row.lower(layer);
  layer.refuse_unread_attributes();
  layer.refuse_unread_inputs();
  expect_outputs(layer.proto(), results);
  if (layer.keeps_fp32()) keep_fp32_from(layer, first);
  if (!row.moves_elements || !layer.has(0)) return results;
  for (const ValueId result : results) {
    if (result != ValueId::none) layer.mark(result, layer.type_of(layer.input(0)));
  }
  return results;
}

}  // namespace

std::uint64_t kind_of(const NodeProto& node) {
  std::uint64_t kind = hash_combine(hash_text(node.op_type, node.inputs.size()), node.outputs.size());
  for (const AttributeProto& attribute : node.attributes) {
    kind = hash_bytes(attribute.integers.data(), attribute.integers.size() * sizeof(std::int64_t), kind);
    for (const std::string_view text : attribute.texts) kind = hash_text(text, kind);
  }
  return kind;
}

Scope::Scope(File& file, Model& model)
    : file_(&file), model_(&model), notes_(std::make_shared<Notes>()), opsets_(&file.proto.opsets) {}

std::int64_t Scope::opset(std::string_view domain) const {
  for (const Opsets* opsets : {opsets_, &file_->proto.opsets}) {
    if (const auto found = opsets->find(domain); found != opsets->end()) return found->second;
  }
  fail(ErrorCode::invalid_model, join("the model imports no operator set for the domain ", quote(domain)),
       "add one to its opset_import");
}

const Sequence* Scope::sequence(ValueId value) const {
  const auto found = notes_->sequences.find(value);
  return found != notes_->sequences.end() ? &found->second : nullptr;
}

ValueId Scope::add_sequence(const Origin& origin, Sequence sequence) {
  count_layers(std::ssize(sequence.parts));
  const Error error{.code = ErrorCode::unsupported,
                    .message = "a sequence that is an output, or that is used as a tensor, is not supported",
                    .places = {Node{.op = Placeholder{}, .origin = origin}.place()},
                    .hint = "join its elements with ConcatFromSequence, or export the model with plain tensors"};
  const ValueId value =
      model_->graph.add(Placeholder{.reason = Placeholder::Reason::refused, .error = error}, {}, origin);
  notes_->sequences[value] = std::move(sequence);
  return value;
}

const AttributeProto* Scope::resolve(const AttributeProto& attribute) const {
  if (attribute.reference.empty()) return &attribute;
  const auto found = arguments_.find(attribute.reference);
  return found != arguments_.end() ? found->second : nullptr;
}

Scope Scope::nested(Model& model) const {
  if (depth_ >= deepest_nesting) refuse_nesting();
  Scope inner(*file_, model);
  if (&model == model_) inner.notes_ = notes_;
  inner.opsets_ = opsets_;
  inner.arguments_ = arguments_;
  inner.prefix_ = prefix_;
  inner.depth_ = depth_ + 1;
  return inner;
}

void Scope::define(std::string_view name, ValueId value) {
  if (name.empty()) return;
  values_[name] = value;
  if (value == ValueId::none) return;
  if (depth_ == 0) Builder(*model_).name(std::string(name), value);
  if (model_->graph[value].name.empty()) model_->graph.set_name(value, join(prefix_, name));
}

ValueId Scope::lookup(std::string_view name) {
  if (name.empty()) return ValueId::none;
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  const auto refuse = [&]() -> ValueIds {
    fail(ErrorCode::invalid_model, join("the tensor ", quote(name), " is used, but no input, weight or node gives it"),
         "export the model again; if it was edited, reconnect that tensor");
  };
  return values_[name] = Builder(*model_).lower({{std::string(name)}, "tensor"}, {}, 1, refuse)[0];
}

void Scope::count_layers(std::int64_t count) { check_node_count(file_->lowered += count); }

void Scope::add_initialiser(const InitialiserProto& initialiser) {
  const NodeProto no_node;
  Layer layer(*this, no_node, {});
  const auto read = [&]() -> ValueIds {
    return {layer.stored(initialiser.is_sparse ? tensors().sparse(initialiser.message)
                                               : tensors().dense(initialiser.message))};
  };
  define(initialiser.name, layer.lower({{std::string(initialiser.name)}, "initializer"}, {}, 1, read)[0]);
}

// NOLINTBEGIN(misc-no-recursion): `nested` bounds it.
ValueIds Scope::run(const GraphProto& graph) {
  for (const InitialiserProto& initialiser : graph.initialisers) {
    count_layers(1);
    const bool is_fed = depth_ == 0 && values_.contains(initialiser.name);
    if (!is_fed) add_initialiser(initialiser);
  }
  for (const NodeProto& node : graph.nodes) {
    count_layers(1);
    ValueIds results = lower(node);
    for (std::size_t i = 0; i < std::min(node.outputs.size(), results.size()); ++i) {
      if (node.outputs[i].empty()) continue;
      // Later nodes may need a rank that only the file knows. It is checked when the network runs.
      const auto stated = graph.ranks.find(node.outputs[i]);
      if (stated != graph.ranks.end() && stated->second <= Shape::max_rank &&
          !model_->graph.shape(results[i]).has_rank() && !Builder(*model_).is_placeholder(results[i])) {
        const Origin origin{{join(prefix_, node.name)}, std::string(node.op_type)};
        results[i] = model_->graph.add(ExpectRank{static_cast<std::int64_t>(stated->second)}, {results[i]}, origin);
      }
      define(node.outputs[i], results[i]);
    }
  }
  ValueIds outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueProto& output : graph.outputs) outputs.push_back(lookup(output.name));
  return outputs;
}

ValueIds Scope::lower(const NodeProto& node) {
  ValueIds inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(lookup(name));
  for (const std::string_view name : node.captures) inputs.push_back(lookup(name));
  Origin origin{{join(prefix_, node.name)},
                node.domain.empty() ? join(node.op_type) : join(node.domain, ".", node.op_type)};
  const OperatorRow* row = find_operator(node.domain, node.op_type);
  const auto function = file_->functions.find({node.domain, node.op_type, node.overload});
  if (row == nullptr && function != file_->functions.end()) return call(*function->second, node, inputs, origin);
  Layer layer(*this, node, inputs);
  if (row == nullptr) {
    std::optional<Custom> custom = Custom::find(origin.kind);
    if (!custom) custom = Custom::find(node.op_type);
    if (!custom) return layer.unknown(origin, inputs, count_outputs(node), advice(node.domain, node.op_type));
    return layer.lower(origin, inputs, count_outputs(node), [&] { return lower_custom(*custom, layer); });
  }
  // A sequence's value is a Placeholder, which must not block the operators that see through it.
  if (row->reads_sequences) std::erase_if(inputs, [&](ValueId input) { return sequence(input) != nullptr; });
  const std::size_t first = model_->graph.value_capacity();
  ValueIds results =
      layer.lower(std::move(origin), inputs, count_outputs(node), [&] { return run_lowering(*row, layer); });
  file_->forecast.record(kind_of(node), model_->graph.value_capacity() - first);
  return results;
}

ValueIds Scope::call(const FunctionProto& function, const NodeProto& node, const ValueIds& inputs,
                     const Origin& origin) {
  Scope inner = nested(*model_);
  inner.opsets_ = &function.opsets;
  // A cap on the prefix keeps deep calls from multiplying long names.
  constexpr std::size_t longest_prefix = 256;
  inner.prefix_ = origin.names[0].substr(0, longest_prefix) + "/";
  inner.arguments_.clear();
  for (const AttributeProto& attribute : function.defaults) inner.arguments_[attribute.name] = &attribute;
  for (const AttributeProto& attribute : node.attributes) {
    if (const AttributeProto* given = resolve(attribute)) inner.arguments_[attribute.name] = given;
  }
  for (std::size_t i = 0; i < function.body.inputs.size(); ++i) {
    inner.define(function.body.inputs[i].name, i < node.inputs.size() ? inputs[i] : ValueId::none);
  }
  return Builder(*model_).lower(origin, {}, count_outputs(node), [&] {
    ValueIds results = inner.run(function.body);
    expect_outputs(node, results);
    return results;
  });
}
// NOLINTEND(misc-no-recursion)

}  // namespace ferrule::onnx
