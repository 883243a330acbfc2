// Editing a Definition, and keeping its Ferrule network up to date.
#include "core/definition.hpp"

#include <algorithm>

#include "core/layers.hpp"
#include "core/properties.hpp"

namespace ferrule::tensorrt {

Definition::Definition(Batch batch, bool narrows_int64, Log log)
    : batch_(batch), narrows_int64_(narrows_int64), log_(std::move(log)) {}

void Definition::dooming(const std::function<void()>& change) {
  try {
    change();
  } catch (const std::exception&) {
    if (!first_error_) first_error_ = current_error();
    throw;
  }
}

void Definition::check_tensor(int index) const {
  if (index >= 0 && index < std::ssize(tensors_)) return;
  if (first_error_) throw Exception(*first_error_);
  if (last_miss_) throw Exception(*last_miss_);
  refuse(ErrorCode::invalid_argument, "a tensor is null, or belongs to another network",
         "use the tensors that this network's layers give");
}

DefinedTensor& Definition::tensor(int index) {
  check_tensor(index);
  return tensors_[static_cast<std::size_t>(index)];
}

DefinedLayer& Definition::layer(int index) {
  if (index >= 0 && index < layer_count()) return layers_[static_cast<std::size_t>(index)];
  if (first_error_) throw Exception(*first_error_);
  refuse(ErrorCode::bad_index, text("there is no layer ", index), text("the network has ", layer_count()));
}

int Definition::element(const std::vector<int>& list, int index, std::string_view role) const {
  if (index >= 0 && index < std::ssize(list)) return list[static_cast<std::size_t>(index)];
  if (first_error_) throw Exception(*first_error_);
  refuse(ErrorCode::bad_index, text("there is no ", role, " ", index), text("there are ", list.size()));
}

DType Definition::shown(DType dtype) const { return dtype == DType::i64 && narrows_int64_ ? DType::i32 : dtype; }

std::string Definition::unique_name(const std::string& name) {
  const int uses = ++inner_names_[name];
  return uses == 1 && !name.empty() ? name : text(name, " (", uses, ")");
}

int Definition::add_tensor(DefinedTensor tensor) {
  tensors_.push_back(std::move(tensor));
  return static_cast<int>(tensors_.size()) - 1;
}

int Definition::add_input(const std::string& name, DType dtype, const Shape& shape) {
  dooming([&] {
    const auto is_namesake = [&](int other) { return tensor(other).name == name; };
    if (name.empty() || std::ranges::any_of(inputs_, is_namesake) || (is_implicit() && !shape.is_concrete())) {
      refuse(ErrorCode::invalid_argument, text("there cannot be an input ", in_quotes(name), " of shape ", shape),
             "give each input a name of its own, and use extents of -1 only with an explicit batch");
    }
  });
  inputs_.push_back(
      add_tensor({.name = name, .is_input = true, .binding = {.is_input = true, .type = {dtype, shape}}}));
  return inputs_.back();
}

int Definition::append_layer(DefinedLayer added, int outputs) {
  dooming([&] {
    for (const int input : added.inputs) check_tensor(input);
  });
  const int index = layer_count();
  added.name = text("(Unnamed Layer* ", index, ") [", added.kind, "]");
  for (int i = 0; i < outputs; ++i) {
    added.outputs.push_back(
        add_tensor({.name = text(added.name, "_output", i > 0 ? text("_", i + 1) : ""), .layer = index}));
  }
  layers_.push_back(std::move(added));
  return index;
}

int Definition::add_layer(const std::string& kind, const std::vector<int>& inputs) {
  return append_layer({.kind = kind, .inputs = inputs}, output_count(kind));
}

int Definition::add_plugin(const std::string& operation, const std::vector<int>& inputs, LayerAttributes attributes,
                           int outputs) {
  return append_layer({.kind = "plugin", .inputs = inputs, .operation = operation, .attributes = std::move(attributes)},
                      outputs);
}

void Definition::invalidate(int first) {
  for (int index = is_out_of_order_ ? 0 : first; index < layer_count(); ++index) {
    layer(index).is_lowered = layer(index).kind == "model";
  }
}

void Definition::set(int index, const std::string& key, Setting value) {
  DefinedLayer& changed = layer(index);
  if (auto* weights = std::get_if<Tensor>(&value); weights != nullptr && *weights) *weights = copy_of(*weights);
  if (key == "padding" && changed.kind != "padding") {
    changed.settings["pre_padding"] = changed.settings["post_padding"] = value;
  }
  if (changed.kind == "resize" && (key == "shape" || key == "scales"))
    changed.settings.erase(key == "shape" ? "scales" : "shape");
  changed.settings[key] = std::move(value);
  if (changed.is_lowered) invalidate(index);
}

std::vector<double> Definition::numbers(int index, std::string_view key) {
  return numbers_of(layer(index), key, is_implicit() ? 1 : 0,
                    [&] { return type(layer(index).inputs.at(0)).shape.rank(); });
}

void Definition::set_output_type(int index, int output, DType dtype) {
  dooming([&] {
    DefinedLayer& changed = layer(index);
    const int result = element(changed.outputs, output, "output");
    changed.output_types[output] = dtype;
    if (changed.kind == "model") check_output_type(type(result).dtype, dtype);
    invalidate(index);
  });
}

void Definition::set_input(int index, int position, int source) {
  dooming([&] {
    DefinedLayer& changed = layer(index);
    check_tensor(source);
    if (changed.kind == "model" || position < 0 || position >= std::ssize(changed.inputs)) {
      refuse(ErrorCode::unsupported, text("input ", position, " of layer ", in_quotes(changed.name), " cannot be set"),
             "shapes and weights cannot come from tensors here; set them on the layer, or export the network as ONNX");
    }
    changed.inputs[static_cast<std::size_t>(position)] = source;
    is_out_of_order_ = is_out_of_order_ || tensor(source).layer >= index;
    invalidate(index);
  });
}

void Definition::mark_output(int index) {
  dooming([&] { check_tensor(index); });
  if (std::ranges::count(outputs_, index) == 0) outputs_.push_back(index);
}

void Definition::unmark_output(int index) { std::erase(outputs_, index); }

void Definition::set_shape(int index, const Shape& shape) {
  dooming([&] {
    DefinedTensor& input = tensor(index);
    if (!input.is_input) {
      refuse(ErrorCode::invalid_argument, text(in_quotes(input.name), " is no input, so its shape cannot be set"),
             "reshape it with a shuffle layer");
    }
    input.binding.type.shape = shape;
    has_reshaped_input_ = has_reshaped_input_ || input.layer >= 0;
    if (input.layer < 0) input.value = {};
    invalidate(0);
  });
}

void Definition::set_type(int index, DType dtype) {
  DefinedTensor& changed = tensor(index);
  changed.wanted_type = dtype;
  if (changed.is_input) changed.binding.type.dtype = dtype;
}

void Definition::allow_formats(int index, std::uint32_t formats) {
  dooming([&] {
    if ((formats & 1U) != 0) return;
    refuse(ErrorCode::unsupported, text(in_quotes(tensor(index).name), " does not allow the linear format"),
           "allow it, and lay the buffer out as its shape says");
  });
}

// Half-precision inputs are widened, so that the weights of every layer have one type.
void Definition::make_input(DefinedTensor& input) {
  Binding& binding = input.binding;
  binding.inner_name = unique_name(input.name);
  const Shape& shape = binding.type.shape;
  input.value = network_.input(binding.inner_name, {binding.type.dtype, is_implicit() ? with_batch(1, shape) : shape});
  if (binding.type.dtype != DType::f16) return;
  input.value = network_.add("Cast", {input.value}, {.attributes = {{"to", onnx_type(DType::f32)}}})[0];
}

void Definition::lower(int index) {
  DefinedLayer& source = layer(index);
  Lowering lowering{network_, source, {}, is_implicit() ? 1 : 0, [&] { return unique_name(source.name); }};
  for (const int input : source.inputs) {
    if (!tensor(input).value) make_input(tensor(input));
    lowering.inputs.push_back(tensor(input).value);
  }
  try {
    const std::vector<Value> values = lower_layer(std::move(lowering));
    for (std::size_t i = 0; i < source.outputs.size(); ++i) tensor(source.outputs[i]).value = values.at(i);
  } catch (Exception& exception) {
    exception.add_place(text("at layer ", index, " ", in_quotes(source.name)));
    throw;
  }
  source.is_lowered = true;
}

Value Definition::lowered(int index) {
  const auto is_stale = [&](int other) { return tensor(other).layer >= 0 && !layer(tensor(other).layer).is_lowered; };
  std::vector<int> path;
  if (is_stale(index)) path.push_back(tensor(index).layer);
  while (!path.empty()) {
    if (std::ssize(path) > layer_count()) {
      refuse(ErrorCode::invalid_model, text("layer ", in_quotes(layer(path.back()).name), " depends on itself"),
             "check the calls of setInput");
    }
    const std::vector<int>& needed = layer(path.back()).inputs;
    if (const auto next = std::ranges::find_if(needed, is_stale); next != needed.end()) {
      path.push_back(tensor(*next).layer);
    } else {
      lower(path.back());
      path.pop_back();
    }
  }
  if (!tensor(index).value) make_input(tensor(index));
  return tensor(index).value;
}

void Definition::restore_outputs() {
  network_.select_outputs({});
  for (const auto& [name, value] : model_outputs_) network_.output(name, value);
}

TensorType Definition::type(int index) {
  if (tensor(index).is_input) return tensor(index).binding.type;
  const Value value = lowered(index);
  TensorType found = network_.type(value);
  // The network's own types are for the shapes that the model declares.
  if (has_reshaped_input_ || !found.shape.has_rank()) {
    network_.select_outputs({});
    network_.output("(the tensor whose shape is wanted)", value);
    found = network_.outputs(inner_shapes(nullptr, 0, 1))[0].type;
  }
  return {tensor(index).wanted_type.value_or(shown(found.dtype)),
          is_implicit() ? without_batch(found.shape) : found.shape};
}

Shapes Definition::inner_shapes(const Profile* profile, std::size_t which, std::int64_t batch) {
  Shapes shapes;
  const Interface interface{.max_batch = is_implicit() ? batch : 0};
  for (const int index : inputs_) {
    lowered(index);
    const DefinedTensor& input = tensor(index);
    const bool is_listed = profile != nullptr && profile->contains(input.name);
    const Shape& shape = is_listed ? profile->at(input.name)[which] : input.binding.type.shape;
    if (shape.has_rank()) shapes[input.binding.inner_name] = interface.inner_shape(input.binding, shape, batch);
  }
  return shapes;
}

}  // namespace ferrule::tensorrt
