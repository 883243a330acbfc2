// Giving a Definition's tensors their values in a Ferrule network.
#include <algorithm>

#include "core/layers.hpp"

namespace ferrule::tensorrt {

std::string Definition::unique_name(const std::string& name) {
  std::string unique = name;
  for (int& uses = inner_names_[name]; ++uses > 1 || name.empty();) {
    unique = text(name, " (", uses, ")");
    if (inner_names_[unique]++ == 0) break;
  }
  return unique;
}

Value Definition::make_input(DefinedTensor& input) {
  Network& network = root_.network;
  Binding& binding = input.binding;
  const DType dtype = binding.type.dtype;
  const bool is_quantised = dtype == DType::i8 && input.range;
  if (input.parsed && dtype == DType::i8 && !input.range && is_real(network.type(input.parsed).dtype)) {
    refuse(ErrorCode::invalid_type, text("input ", in_quotes(input.name), " is int8 and has no dynamic range"),
           "give it one with setDynamicRange, or leave it in floats");
  }
  if (input.parsed && !is_quantised) {
    // The model's inputs are the first tensors, in its own order.
    binding.inner_name = network.inputs().at(static_cast<std::size_t>(parsed_tensors_.at(input.parsed))).name;
    return input.parsed;
  }
  binding.inner_name = unique_name(input.name);
  const Shape shape = permuted(is_implicit() ? with_batch(1, binding.type.shape) : binding.type.shape, binding.order);
  const Value value = network.input(binding.inner_name, {dtype, shape});
  if (is_quantised) return network.add("DequantizeLinear", {value, network.constant(scale_of(*input.range))})[0];
  if (traits_.is_strongly_typed || !is_narrow(dtype)) return value;
  return network.add("Cast", {value}, {.attributes = {{"to", onnx_type(DType::f32)}}})[0];
}

std::vector<int> Definition::needs(int index) {
  if (tensor(index).layer < 0) return {};
  const DefinedLayer& writer = layer(tensor(index).layer);
  if (writer.kind == "recurrence") return {writer.inputs[0]};
  std::vector<int> needed = writer.inputs;
  if (writer.kind == "loop_output" || writer.kind == "conditional_output") {
    needed = captures(writer.group);
    for (const char* kind : {"recurrence", "condition"}) {
      for (const int member : members(writer.group, kind)) needed.push_back(layer(member).inputs[0]);
    }
    for (const int member : members(writer.group, "loop_output")) {
      if (layer(member).inputs.size() > 1) needed.push_back(layer(member).inputs[1]);
    }
    needed.push_back(trip_limit(writer.group, "COUNT"));
  }
  std::erase(needed, -1);
  return needed;
}

void Definition::walk(int root, const std::function<bool(int)>& is_done, const std::function<void(int)>& visit) {
  std::vector<int> path;
  if (!is_done(root)) path.push_back(root);
  while (!path.empty()) {
    if (path.size() > tensors_.size()) {
      refuse(ErrorCode::invalid_model, text("tensor ", in_quotes(tensor(path.back()).name), " depends on itself"),
             "check the calls of setInput");
    }
    const std::vector<int> needed = needs(path.back());
    if (const auto next = std::ranges::find_if_not(needed, is_done); next != needed.end()) {
      path.push_back(*next);
    } else {
      visit(path.back());
      path.pop_back();
    }
  }
}

void Definition::lower(Scope& scope, int index) {
  const DefinedLayer& source = layer(index);
  has_lowered_group_ = has_lowered_group_ || source.kind.ends_with("_output");
  if (source.kind == "loop_output") return lower_loop(scope, source.group);
  if (source.kind == "conditional_output") return lower_conditional(scope, source.group);
  Lowering lowering{.network = scope.network,
                    .layer = source,
                    .index = index,
                    .traits = traits_,
                    .batch_axes = is_implicit() ? 1 : 0,
                    .next_name = [&] { return unique_name(source.name); }};
  if (scope.trips.contains(source.group)) lowering.trip = scope.trips[source.group];
  bool is_constant = source.kind != "parsed";
  for (const int input : source.kind == "recurrence" ? std::vector{source.inputs[0]} : source.inputs) {
    lowering.inputs.push_back(input >= 0 ? scope.values.at(input) : Value());
    const bool is_shown_wider = input >= 0 && tensor(input).has_unit_image && scope.plain_values.contains(input);
    lowering.plain_inputs.push_back(is_shown_wider ? scope.plain_values[input] : lowering.inputs.back());
    lowering.tensors.push_back(input >= 0 ? &tensor(input) : nullptr);
    const DefinedLayer* writer = input >= 0 && tensor(input).layer >= 0 ? &layer(tensor(input).layer) : nullptr;
    lowering.constants.push_back(writer != nullptr && writer->kind == "constant" ? writer->settings.weights("weights")
                                                                                 : Tensor());
    is_constant = is_constant && (input < 0 || tensor(input).is_constant);
  }
  const std::vector<Value> values = lower_layer(std::move(lowering));
  for (std::size_t i = 0; i < source.outputs.size(); ++i) {
    DefinedTensor& output = tensor(source.outputs[i]);
    Value& value = scope.values[source.outputs[i]] = values.at(i);
    if (output.has_unit_image) scope.plain_values[source.outputs[i]] = value;
    if (output.has_unit_image && scope.network.type(value).shape.rank() == 2) {
      const Value axes = scope.network.constant(integer_vector({2, 3}));
      value = scope.network.add("Unsqueeze", {value, axes}, {.name = unique_name(source.name)})[0];
    }
    output.is_constant = is_constant;
  }
}

Value Definition::lowered(Scope& scope, int index) {
  const auto has_value = [&](int each) { return scope.values.contains(each); };
  walk(index, has_value, [&](int next) {
    DefinedTensor& wanted = tensor(next);
    if (wanted.layer < 0) {
      const Value value = wanted.is_input ? make_input(wanted) : wanted.parsed;
      scope.values[next] = value;
      return;
    }
    try {
      lower(scope, wanted.layer);
    } catch (Exception& exception) {
      exception.add_place(text("at layer ", wanted.layer, " ", in_quotes(layer(wanted.layer).name)));
      throw;
    }
    last_lowered_ = std::max(last_lowered_, wanted.layer);
  });
  return scope.values.at(index);
}

}  // namespace ferrule::tensorrt
