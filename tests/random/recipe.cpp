#include "recipe.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ferrule::testing {
namespace {

using Role = Item::Role;

std::string name_of(Id id) { return id == absent ? "_" : join("t", id); }
std::string output_name(std::size_t index) { return join("y", index); }

TensorType declared_type(const Item& item) {
  TensorType type = item.value.type();
  for (const std::int64_t axis : item.open_axes) type.shape[static_cast<int>(axis)] = unknown_extent;
  return type;
}

std::vector<Value> add_layer(Network& network, const Layer& layer, const std::function<Value(Id)>& value_of) {
  std::vector<Value> inputs;
  for (const Id id : layer.inputs) inputs.push_back(id == absent ? Value() : value_of(id));
  return network.add(layer.operation, inputs,
                     {.name = name_of(layer.outputs[0]),
                      .attributes = layer.attributes,
                      .outputs = static_cast<int>(layer.outputs.size()),
                      .opset = 23});
}

std::string list_of(const Reals& numbers) {
  std::string text;
  for (const double number : numbers) text += join(text.empty() ? "" : ", ", number);
  return join("[", text, "]");
}

std::string text_of(const LayerAttribute& attribute) {
  if (const auto* reals = std::get_if<Reals>(&attribute)) return list_of(*reals);
  if (const auto* integers = std::get_if<Integers>(&attribute)) return join(*integers);
  if (const auto* text = std::get_if<std::string>(&attribute)) return *text;
  if (const auto* real = std::get_if<double>(&attribute)) return join(*real);
  return join(std::get<std::int64_t>(attribute));
}

}  // namespace

std::vector<Tensor> evaluate_layer(const Layer& layer, const std::vector<Item>& tensors, std::int64_t most) {
  Network network;
  const std::vector<Value> values =
      add_layer(network, layer, [&](Id id) { return network.constant(tensors[id].value); });
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (network.type(values[i]).shape.count() > most) return {};
    network.output(output_name(i), values[i]);
  }
  const Tensors named = run_reference(network, {});
  std::vector<Tensor> results;
  for (std::size_t i = 0; i < values.size(); ++i) results.push_back(named.at(output_name(i)));
  return results;
}

bool Recipe::is_read(Id id) const {
  return std::ranges::count(outputs, id) > 0 ||
         std::ranges::any_of(layers, [&](const Layer& layer) { return std::ranges::count(layer.inputs, id) > 0; });
}

const Item& Recipe::output(const std::string& name) const { return tensors[outputs[std::stoul(name.substr(1))]]; }

Network Recipe::network() const {
  Network network;
  std::vector<Value> values(tensors.size());
  for (Id id = 0; id < std::ssize(tensors); ++id) {
    if (tensors[id].role == Role::result || !is_read(id)) continue;
    values[id] = tensors[id].role == Role::input ? network.input(name_of(id), declared_type(tensors[id]))
                                                 : network.constant(tensors[id].value);
  }
  for (const Layer& layer : layers) {
    const std::vector<Value> results = add_layer(network, layer, [&](Id id) { return values[id]; });
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (tensors[layer.outputs[i]].role == Role::result) values[layer.outputs[i]] = results[i];
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) network.output(output_name(i), values[outputs[i]]);
  return network;
}

Tensors Recipe::inputs(const Resize& resize) const {
  Tensors inputs;
  for (Id id = 0; id < std::ssize(tensors); ++id) {
    const Item& item = tensors[id];
    if (item.role != Role::input || !is_read(id)) continue;
    inputs[name_of(id)] = item.value;
    if (!resize || item.open_axes.empty() || item.value.count() == 0) continue;
    TensorType type = item.value.type();
    for (const std::int64_t axis : item.open_axes)
      type.shape[static_cast<int>(axis)] = resize(axis, type.shape[static_cast<int>(axis)]);
    const Reals old = read_reals(item.value);
    Reals values(type.shape.count());
    Random random(id);
    for (double& value : values) value = old[random.below(std::ssize(old))];
    inputs[name_of(id)] = real_tensor(type, values);
  }
  return inputs;
}

Tensors Recipe::evaluate(const Tensors& given, const std::function<Tensor(const Item&, const Tensor&)>& disturb) const {
  std::vector<Item> items = tensors;
  for (Id id = 0; id < std::ssize(items); ++id) {
    const auto found = given.find(name_of(id));
    items[id].value = disturb(items[id], found != given.end() ? found->second : items[id].value);
  }
  for (const Layer& layer : layers) {
    const std::vector<Tensor> results = evaluate_layer(layer, items);
    for (std::size_t i = 0; i < results.size(); ++i) {
      Item& item = items[layer.outputs[i]];
      if (item.role == Role::result) item.value = disturb(item, results[i]);
    }
  }
  Tensors named;
  for (std::size_t i = 0; i < outputs.size(); ++i) named[output_name(i)] = items[outputs[i]].value;
  return named;
}

std::string Recipe::describe() const {
  const auto mention = [&](Id id) {
    if (id == absent || tensors[id].role != Role::constant) return name_of(id);
    const Tensor& value = tensors[id].value;
    return value.count() <= 10 ? join(value.type(), "=", list_of(read_reals(value))) : join(value.type());
  };
  std::string text;
  for (Id id = 0; id < std::ssize(tensors); ++id) {
    if (tensors[id].role != Role::input || !is_read(id)) continue;
    text += join("  ", name_of(id), " = input ", declared_type(tensors[id]),
                 tensors[id].open_axes.empty() ? "" : join(" given ", tensors[id].value.shape()), "\n");
  }
  for (const Layer& layer : layers) {
    for (const Id id : layer.outputs) text += join(id == layer.outputs[0] ? "  " : ", ", name_of(id));
    text += join(" = ", layer.operation, "(");
    for (std::size_t i = 0; i < layer.inputs.size(); ++i) text += join(i == 0 ? "" : ", ", mention(layer.inputs[i]));
    for (const auto& [name, attribute] : layer.attributes) text += join(", ", name, "=", text_of(attribute));
    text += join(") -> ", tensors[layer.outputs[0]].value.type(), "\n");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) text += join("  ", output_name(i), " = ", mention(outputs[i]), "\n");
  return text;
}

}  // namespace ferrule::testing
