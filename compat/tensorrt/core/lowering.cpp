#include "core/lowering.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ferrule::tensorrt {

Integers moving(int rank, std::int64_t from, std::int64_t to) {
  if (std::min(from, to) < 0 || std::max(from, to) >= rank)
    refuse(ErrorCode::bad_index, text("there is no axis ", from == 0 ? to : from),
           text("use one from 0 to ", rank - 1));
  Integers order(static_cast<std::size_t>(rank));
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

const Value& Layer::input(std::size_t position) const {
  if (has(position)) return inputs[position];
  refuse(ErrorCode::invalid_model, text("the layer has no input ", position), "give it one with setInput");
}

Reals Layer::reals(std::string_view key) const {
  return layer.settings.numbers(key, batch_axes, [&] { return rank() - batch_axes; });
}

Integers Layer::integers(std::string_view key) const {
  Integers values;
  for (const double value : reals(key)) values.push_back(std::llround(std::clamp(value, -0x1p40, 0x1p40)));
  return values;
}

double Layer::real(std::string_view key) const {
  const Reals values = reals(key);
  return values.empty() ? 0 : values[0];
}

std::int64_t Layer::integer(std::string_view key) const {
  const Integers values = integers(key);
  return values.empty() ? 0 : values[0];
}

std::string Layer::option(std::string_view key) const {
  return enumerator_name(class_of(layer.kind).find(key)->type, integer(key));
}

std::string Layer::choice(std::string_view key, std::initializer_list<const char*> names) const {
  const std::int64_t chosen = integer(key);
  if (chosen >= 0 && chosen < std::ssize(names)) return names.begin()[chosen];
  refuse(ErrorCode::unsupported, text("the layer's ", key, " is ", chosen), text("use one below ", names.size()));
}

Integers Layer::axes() const {
  Integers found;
  const std::int64_t mask = integer("axes");
  for (int axis = 0; axis < Shape::max_rank; ++axis) {
    if ((mask >> axis & 1) != 0) found.push_back(axis + batch_axes);
  }
  return found;
}

std::int64_t Layer::one_axis() const {
  if (axes().size() == 1) return axes()[0];
  refuse(ErrorCode::invalid_argument, text("the layer's axes are ", integer("axes")), "set one bit, as in 1 << axis");
}

bool Layer::has_operand(std::string_view key) const {
  const int position = input_position(layer.kind, key);
  return position >= 0 && has(static_cast<std::size_t>(position));
}

Value Layer::operand(std::string_view key) const {
  if (!has_operand(key)) return list(integers(key));
  if (batch_axes > 0) refuse_feature("a shape tensor under an implicit batch", "make the network with kEXPLICIT_BATCH");
  const Value given = wide(inputs[static_cast<std::size_t>(input_position(layer.kind, key))]);
  return rank_of(given) == 0 ? unsqueeze(given, {0}) : given;
}

void Layer::refuse_feature(std::string_view feature, std::string hint) const {
  refuse(ErrorCode::unsupported, text("the ", layer.kind, " layer asks for ", feature, ", which Ferrule lacks"),
         std::move(hint));
}

Values Layer::all(const std::string& operation, const Values& operands, LayerAttributes attributes, int outputs,
                  int opset) const {
  return network.add(operation, operands,
                     {.name = next_name(), .attributes = std::move(attributes), .outputs = outputs, .opset = opset});
}

Value Layer::add(const std::string& operation, const Values& operands, LayerAttributes attributes) const {
  return all(operation, operands, std::move(attributes), 1)[0];
}

Value Layer::cast(const Value& value, DType to) const {
  return dtype_of(value) == to ? value : add("Cast", {value}, {{"to", onnx_type(to)}});
}

Value Layer::convert(const Value& value, DType to) const {
  return is_narrow(to) && !traits.is_strongly_typed ? cast(cast(value, to), DType::f32) : cast(value, to);
}

Values Layer::alike(Values values) const {
  if (values.empty()) return values;
  DType widest = dtype_of(values[0]);
  for (const Value& value : values) {
    const DType own = dtype_of(value);
    if (is_real(own) != is_real(widest)) return values;
    if (size_of(own) > size_of(widest)) widest = own;
  }
  for (Value& value : values) value = cast(value, widest);
  return values;
}

Value Layer::number(double value, DType as) const {
  return network.constant(Tensor::wrap(&value, {DType::f64, {}}).as(as));
}

Value Layer::transpose(const Value& value, const Integers& order) const {
  return std::ranges::is_sorted(order) && std::ranges::adjacent_find(order) == order.end()
             ? value
             : add("Transpose", {value}, {{"perm", order}});
}

Value Layer::unsqueeze(const Value& value, const Integers& new_axes) const {
  return new_axes.empty() ? value : add("Unsqueeze", {value, list(new_axes)});
}

Value Layer::extents(const Value& value, std::int64_t first, std::int64_t last) const {
  return add("Shape", {value}, {{"start", first}, {"end", last}});
}

Value Layer::element(const Value& vector, std::int64_t position) const {
  return add("Gather", {vector, number(static_cast<double>(position), DType::i64)});
}

Value Layer::range(const Value& count) const {
  const Value limit = rank_of(count) == 0 ? count : element(count, 0);
  return add("Range", {number(0, DType::i64), wide(limit), number(1, DType::i64)});
}

Values Layer::batched() const {
  const auto has_batch = [](const DefinedTensor* tensor) { return tensor != nullptr && !tensor->is_constant; };
  const auto model = std::ranges::find_if(tensors, has_batch);
  Values values = inputs;
  if (batch_axes == 0 || model == tensors.end()) return values;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!values[i] || has_batch(tensors[i])) continue;
    const Value batch = extents(inputs[static_cast<std::size_t>(model - tensors.begin())], 0, 1);
    const Integers ones(static_cast<std::size_t>(rank_of(values[i]) - 1), 1);
    values[i] = add("Expand", {values[i], concat({batch, list(ones)})});
  }
  return values;
}

Tensor Layer::shaped(std::string_view key, Integers wanted) const {
  const Tensor flat = layer.settings.weights(key);
  if (!flat) return {};
  const auto open = std::ranges::find(wanted, -1);
  const Shape asked(wanted);
  if (open != wanted.end()) {
    *open = 1;
    *open = flat.count() / std::max<std::int64_t>(Shape(wanted).count(), 1);
  }
  if (Shape(wanted).count() == flat.count()) return flat.reshaped(Shape(wanted));
  refuse(ErrorCode::invalid_shape, text("the layer's ", key, " has ", flat.count(), " values for the shape ", asked),
         "a Weights' count is in elements, not bytes");
}

Value Layer::weights(std::string_view key, const Integers& wanted) const {
  if (has_operand(key)) {
    const Value given = cast(inputs[static_cast<std::size_t>(input_position(layer.kind, key))], dtype());
    return rank_of(given) == std::ssize(wanted) && wanted.size() > 2 ? given : reshape(given, wanted);
  }
  const Tensor tensor = shaped(key, wanted);
  return tensor ? network.constant(tensor.as(dtype()), weights_name(index, key)) : Value();
}

}  // namespace ferrule::tensorrt
