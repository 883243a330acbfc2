// What the files that lower layers share.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/layers.hpp"
#include "core/properties.hpp"

namespace ferrule::tensorrt {

using Values = std::vector<Value>;
using Reals = std::vector<double>;

/// Typed access to a layer's settings, and short ways to add operators.
struct Layer : Lowering {
  const Value& x() const { return inputs.at(0); }
  Shape shape(std::size_t input = 0) const { return network.type(inputs.at(input)).shape; }
  int rank() const { return shape().rank(); }

  DType dtype() const { return network.type(x()).dtype; }

  Reals reals(std::string_view key) const {
    return numbers_of(layer, key, batch_axes, [&] { return rank() - batch_axes; });
  }
  Integers integers(std::string_view key) const {
    Integers values;
    for (const double value : reals(key)) values.push_back(std::llround(std::clamp(value, -0x1p40, 0x1p40)));
    return values;
  }
  double real(std::string_view key) const { return reals(key).empty() ? 0 : reals(key)[0]; }
  std::int64_t integer(std::string_view key) const { return integers(key).empty() ? 0 : integers(key)[0]; }
  Tensor weights(std::string_view key) const {
    const auto found = layer.settings.find(key);
    const auto* values = found != layer.settings.end() ? std::get_if<Tensor>(&found->second) : nullptr;
    return values != nullptr && values->count() > 0 ? *values : Tensor();
  }
  /// `names` are an enumeration's, from 0.
  std::string choice(std::string_view key, std::initializer_list<const char*> names) const {
    const std::int64_t number = integer(key);
    if (number >= 0 && number < std::ssize(names)) return names.begin()[number];
    refuse(ErrorCode::unsupported, text("the layer's ", key, " is ", number), text("use one below ", names.size()));
  }
  /// The axes whose bits are set, as axes of the value.
  Integers axes() const {
    Integers found;
    for (int axis = 0; axis < Shape::max_rank; ++axis) {
      if ((integer("axes") >> axis & 1) != 0) found.push_back(axis + batch_axes);
    }
    return found;
  }
  std::int64_t one_axis() const {
    if (axes().size() == 1) return axes()[0];
    refuse(ErrorCode::invalid_argument, text("the layer's axes are ", integer("axes")), "set one bit, as in 1 << axis");
  }
  /// `values` behind an entry for the batch axis, if that is implicit.
  template <class T>
  std::vector<T> behind(T first, std::vector<T> values) const {
    values.insert(values.begin(), static_cast<std::size_t>(batch_axes), first);
    return values;
  }

  Values all(const std::string& operation, const Values& operands, LayerAttributes attributes, int outputs) const {
    return network.add(operation, operands,
                       {.name = next_name(), .attributes = std::move(attributes), .outputs = outputs});
  }
  Value add(const std::string& operation, const Values& operands, LayerAttributes attributes = {}) const {
    return all(operation, operands, std::move(attributes), 1)[0];
  }
  Value cast(const Value& value, DType to) const { return add("Cast", {value}, {{"to", onnx_type(to)}}); }
  Value list(const Integers& values) const { return network.constant(integer_vector(values)); }
  /// Of the first input's type.
  Value constant(const Tensor& tensor) const { return network.constant(tensor.as(dtype())); }
  Value scalar(double value) const { return constant(Tensor::wrap(&value, {DType::f64, {}})); }

  /// The weights under `key` in this shape, of which one extent may be -1; empty if there are none.
  Tensor shaped(std::string_view key, Integers extents) const {
    const Tensor flat = weights(key);
    if (!flat) return {};
    const auto open = std::ranges::find(extents, -1);
    const Shape wanted(extents);
    if (open != extents.end()) {
      *open = 1;
      *open = flat.count() / std::max<std::int64_t>(Shape(extents).count(), 1);
    }
    if (Shape(extents).count() == flat.count()) return flat.reshaped(Shape(extents));
    refuse(ErrorCode::invalid_shape, text("the layer's ", key, " has ", flat.count(), " values for the shape ", wanted),
           "a Weights' count is in elements, not bytes");
  }
  Value optional(std::string_view key, const Integers& extents) const {
    const Tensor tensor = shaped(key, extents);
    return tensor ? constant(tensor) : Value();
  }
};

// These are in window_layers.cpp.
Values convolution(const Layer& layer);
Values deconvolution(const Layer& layer);
Values pooling(const Layer& layer);
Values padding(const Layer& layer);

}  // namespace ferrule::tensorrt
