// Editing a Definition.
#include "core/definition.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/layers.hpp"

namespace ferrule::tensorrt {

Definition::Traits Definition::traits_for(int era, const Names& flags) {
  const bool is_strongly_typed = era >= 11 || flags.contains("STRONGLY_TYPED");
  const Batch without_flags = era <= 6 ? Batch::implicit : Batch::implicit_unless_onnx;
  return {.batch = era >= 10 || !flags.empty() ? Batch::explicit_ : without_flags,
          .narrows_int64 = era < 10 && !is_strongly_typed,
          .is_strongly_typed = is_strongly_typed};
}

Definition::Definition(Traits traits, Log log) : traits_(traits), log_(std::move(log)) {}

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

DType Definition::shown(DType dtype) const { return dtype == DType::i64 && traits_.narrows_int64 ? DType::i32 : dtype; }

DType Definition::shown_type(int index, DType dtype) {
  const DefinedTensor& asked = tensor(index);
  if (asked.wanted_type) return *asked.wanted_type;
  const bool is_cast = asked.layer >= 0 && layer(asked.layer).kind == "cast";
  return is_cast ? dtype_numbered(static_cast<int>(numbers(asked.layer, "to_type").at(0))) : shown(dtype);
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
  // A program that names the type is of a release that has it.
  if (dtype == DType::i64) traits_.narrows_int64 = false;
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
  added.settings = Settings(&class_of(added.kind));
  for (int i = 0; i < outputs; ++i) {
    added.outputs.push_back(
        add_tensor({.name = text(added.name, "_output", i > 0 ? text("_", i + 1) : ""), .layer = index}));
  }
  layers_.push_back(std::move(added));
  invalidate(index);
  return index;
}

int Definition::add_layer(const std::string& kind, const std::vector<int>& inputs, int group) {
  dooming([&] { check_kind(kind, is_implicit(), inputs.size()); });
  return append_layer({.kind = kind, .inputs = inputs, .group = group}, output_count(kind));
}

int Definition::add_plugin(const std::string& kind, std::vector<int> inputs, const std::vector<int>& shape_inputs,
                           std::shared_ptr<Plugin> plugin) {
  const auto state = std::make_shared<PluginLayer>(std::move(plugin), shape_inputs.size());
  inputs.insert(inputs.end(), shape_inputs.begin(), shape_inputs.end());
  return append_layer({.kind = kind, .inputs = std::move(inputs), .plugin = state}, state->plugin().traits.outputs);
}

int Definition::add_stock_plugin(const StockLayer& stock, const std::vector<int>& inputs) {
  return append_layer({.kind = "plugin_v2", .inputs = inputs, .stock = stock}, stock.outputs);
}

void Definition::invalidate(int changed) {
  captures_.clear();
  shape_tensors_.reset();
  const bool is_grouped = has_lowered_group_ && changed < layer_count() && layer(changed).group >= 0;
  if (changed > last_lowered_ && !is_grouped) return;
  const int first = is_out_of_order_ || std::exchange(has_lowered_group_, false) ? 0 : changed;
  std::erase_if(root_.values, [&](const auto& entry) { return tensor(entry.first).layer >= first; });
  last_lowered_ = first - 1;
}

void Definition::set(int index, const std::string& key, Setting value) {
  DefinedLayer& changed = layer(index);
  changed.settings.set(key, std::move(value));
  if (const int replaced = input_position(changed.kind, key); replaced >= 0) clear_input(index, replaced);
  // Only an LSTM gives its cells too.
  if (changed.kind == "rnn_v2" && key == "op" && numbers(index, key) != Reals{2}) changed.outputs.resize(2);
  invalidate(index);
}

Reals Definition::numbers(int index, std::string_view key) {
  return layer(index).settings.numbers(key, is_implicit() ? 1 : 0,
                                       [&] { return type(layer(index).inputs.at(0)).shape.rank(); });
}

void Definition::set_precision(int index, std::optional<DType> dtype) {
  layer(index).precision = dtype;
  invalidate(index);
}

void Definition::set_output_type(int index, int output, std::optional<DType> dtype) {
  dooming([&] {
    DefinedLayer& changed = layer(index);
    element(changed.outputs, output, "output");
    changed.output_types.erase(output);
    if (dtype) changed.output_types[output] = *dtype;
    invalidate(index);
  });
}

void Definition::set_input(int index, int position, int source) {
  dooming([&] {
    DefinedLayer& changed = layer(index);
    check_tensor(source);
    const int most = std::max(static_cast<int>(changed.inputs.size()), most_inputs(changed.kind));
    if (position < 0 || position >= most) {
      refuse(ErrorCode::bad_index, text("input ", position, " of layer ", in_quotes(changed.name), " cannot be set"),
             text("it has ", most));
    }
    changed.inputs.resize(std::max(changed.inputs.size(), static_cast<std::size_t>(position) + 1), -1);
    changed.inputs[static_cast<std::size_t>(position)] = source;
    // Outside its loop's body a recurrence has its first value, whatever the next.
    if (changed.kind == "recurrence" && position == 1 && !has_lowered_group_) return invalidate(layer_count());
    is_out_of_order_ = is_out_of_order_ || tensor(source).layer >= index;
    invalidate(index);
  });
}

void Definition::clear_input(int index, int position) {
  std::vector<int>& inputs = layer(index).inputs;
  if (position >= std::ssize(inputs)) return;
  inputs[static_cast<std::size_t>(position)] = -1;
  while (!inputs.empty() && inputs.back() < 0) inputs.pop_back();
  invalidate(index);
}

bool Definition::name_weights(const void* source, const std::string& name) {
  const auto is_source = [&](const auto& entry) { return entry.second == source; };
  const auto has_taken = [&](const DefinedLayer& each) {
    return std::ranges::any_of(each.settings.sources(), is_source);
  };
  if (std::ranges::none_of(layers_, has_taken)) return false;
  weight_names_[source] = name;
  return true;
}

void Definition::mark_output(int index) {
  dooming([&] { check_tensor(index); });
  if (std::ranges::count(outputs_, index) == 0) outputs_.push_back(index);
}

void Definition::mark_shape_output(int index) {
  mark_output(index);
  tensor(index).binding.is_shape = tensor(index).binding.is_on_host = true;
}

void Definition::unmark_output(int index) { std::erase(outputs_, index); }

void Definition::remove_tensor(int index) {
  const auto reads = [&](const DefinedLayer& each) { return std::ranges::count(each.inputs, index) > 0; };
  if (std::ranges::any_of(layers_, reads) || std::ranges::count(outputs_, index) > 0) {
    refuse(ErrorCode::invalid_argument, text(in_quotes(tensor(index).name), " is in use, so it cannot be removed"),
           "give its readers another input first");
  }
  std::erase(inputs_, index);
}

void Definition::set_shape(int index, const Shape& shape) {
  dooming([&] {
    DefinedTensor& input = tensor(index);
    if (!input.is_input) {
      refuse(ErrorCode::invalid_argument, text(in_quotes(input.name), " is no input, so its shape cannot be set"),
             "reshape it with a shuffle layer");
    }
    input.binding.type.shape = shape;
    has_reshaped_input_ = has_reshaped_input_ || input.parsed;
    root_.values.erase(index);
    invalidate(0);
  });
}

void Definition::set_type(int index, DType dtype) {
  DefinedTensor& changed = tensor(index);
  changed.wanted_type = dtype;
  if (!changed.is_input || std::exchange(changed.binding.type.dtype, dtype) == dtype) return;
  root_.values.erase(index);
  invalidate(0);
}

bool Definition::set_range(int index, std::optional<ValueRange> range) {
  if (range && !(range->low <= range->high && std::isfinite(range->high - range->low))) return false;
  DefinedTensor& changed = tensor(index);
  changed.range = range;
  if (!changed.is_input || changed.binding.type.dtype != DType::i8) return true;
  root_.values.erase(index);
  invalidate(0);
  return true;
}

void Definition::allow_formats(int index, std::uint32_t formats) {
  dooming([&] {
    if ((formats & 1U) != 0) return;
    refuse(ErrorCode::unsupported, text(in_quotes(tensor(index).name), " does not allow the linear format"),
           "allow it, and lay the buffer out as its shape says");
  });
}

TensorType Definition::type(int index) {
  if (tensor(index).is_input) return tensor(index).binding.type;
  const Value value = lowered(index);
  Network& network = root_.network;
  TensorType found = network.type(value);
  // The network's own types are for the shapes that the model declares.
  if (has_reshaped_input_ || !found.shape.has_rank()) {
    network.select_outputs({});
    network.output("(the tensor whose shape is wanted)", value);
    found = network.outputs(inner_shapes(nullptr, 0, 1))[0].type;
  }
  return {shown_type(index, found.dtype), is_implicit() ? without_batch(found.shape) : found.shape};
}

bool Definition::is_shape_tensor(int index) {
  if (shape_tensors_) return shape_tensors_->contains(index);
  std::vector<int> pending;
  for (const DefinedLayer& reader : layers_) {
    for (std::size_t i = 0; i < reader.inputs.size(); ++i) {
      if (is_shape_input(reader, i)) pending.push_back(reader.inputs[i]);
    }
  }
  std::set<int> found;
  while (!pending.empty()) {
    const int next = pending.back();
    pending.pop_back();
    if (next < 0 || !found.insert(next).second || tensor(next).layer < 0) continue;
    const DefinedLayer& writer = layer(tensor(next).layer);
    if (passes_values_on(writer)) pending.insert(pending.end(), writer.inputs.begin(), writer.inputs.end());
  }
  // A count that is taken from data, such as the greatest label, makes no shape tensor of that data.
  std::erase_if(found, [&](int each) {
    const TensorType& given = tensor(each).binding.type;
    return tensor(each).is_input && (given.shape.rank() > 1 || !given.shape.is_concrete() || is_real(given.dtype));
  });
  shape_tensors_ = std::move(found);
  return shape_tensors_->contains(index);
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
