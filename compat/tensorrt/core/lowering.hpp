// What the files that lower layers share.
#pragma once

#include "core/layers.hpp"

namespace ferrule::tensorrt {

using Values = std::vector<Value>;

/// The permutation that moves one axis.
Integers moving(int rank, std::int64_t from, std::int64_t to);

/// Typed access to a layer's settings, and short ways to add operators.
struct Layer : Lowering {
  bool has(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  /// Throws if it is absent.
  const Value& input(std::size_t position) const;
  const Value& x() const { return input(0); }
  Shape shape(std::size_t position = 0) const { return network.type(input(position)).shape; }
  int rank() const { return shape().rank(); }
  int rank_of(const Value& value) const { return network.type(value).shape.rank(); }
  DType dtype() const { return dtype_of(x()); }
  DType dtype_of(const Value& value) const { return network.type(value).dtype; }

  Reals reals(std::string_view key) const;
  Integers integers(std::string_view key) const;
  double real(std::string_view key) const;
  std::int64_t integer(std::string_view key) const;
  /// The name of the enumerator, without its `k`.
  std::string option(std::string_view key) const;
  /// `names` stand for an enumeration's, from 0.
  std::string choice(std::string_view key, std::initializer_list<const char*> names) const;
  DType type(std::string_view key) const { return dtype_numbered(static_cast<int>(integer(key))); }
  /// The axes whose bits are set, as axes of the value.
  Integers axes() const;
  std::int64_t one_axis() const;
  /// `values` behind an entry for the batch axis, if that is implicit.
  template <class T>
  std::vector<T> behind(T first, std::vector<T> values) const {
    values.insert(values.begin(), static_cast<std::size_t>(batch_axes), first);
    return values;
  }
  /// An int64 vector: the input that takes this property's place, or else the property.
  Value operand(std::string_view key) const;
  bool has_operand(std::string_view key) const;
  /// Names what the layer asks for and Ferrule lacks.
  [[noreturn]] void refuse_feature(std::string_view feature, std::string hint) const;

  Values all(const std::string& operation, const Values& operands, LayerAttributes attributes, int outputs,
             int opset = 21) const;
  Value add(const std::string& operation, const Values& operands, LayerAttributes attributes = {}) const;
  /// Adds nothing if it has that type.
  Value cast(const Value& value, DType to) const;
  /// A cast, after which a weakly typed network widens narrow floats again.
  Value convert(const Value& value, DType to) const;
  Value wide(const Value& value) const { return cast(value, DType::i64); }
  /// As the widest of their types, if those are all floats or all integers.
  Values alike(Values values) const;
  Value list(const Integers& values) const { return network.constant(integer_vector(values)); }
  Value number(double value, DType as) const;
  /// Of the first input's type.
  Value scalar(double value) const { return number(value, dtype()); }
  Value reshape(const Value& value, const Integers& extents) const { return add("Reshape", {value, list(extents)}); }
  Value transpose(const Value& value, const Integers& order) const;
  Value unsqueeze(const Value& value, const Integers& new_axes) const;
  Value concat(const Values& parts, std::int64_t axis = 0) const { return add("Concat", parts, {{"axis", axis}}); }
  /// The extents of the axes [first, last), as an int64 vector.
  Value extents(const Value& value, std::int64_t first = 0, std::int64_t last = Shape::max_rank) const;
  /// Element `position` of a vector, as a scalar.
  Value element(const Value& vector, std::int64_t position) const;
  /// The int64 numbers from 0 up to a count, which is a scalar or a vector of one.
  Value range(const Value& count) const;
  /// The inputs, with the constant ones repeated for each item of an implicit batch.
  Values batched() const;

  /// The weights under `key` in this shape, of which one extent may be -1; empty if there are none.
  Tensor shaped(std::string_view key, Integers wanted) const;
  /// Those as a constant of the first input's type, or the input that takes their place.
  Value weights(std::string_view key, const Integers& wanted) const;
};

// window_layers.cpp
Values convolution(const Layer& layer);
Values deconvolution(const Layer& layer);
Values pooling(const Layer& layer);
Values padding(const Layer& layer);

// arithmetic_layers.cpp
Values activation(const Layer& layer);
Values cumulative(const Layer& layer);
Values einsum(const Layer& layer);
Values elementwise(const Layer& layer);
Values fully_connected(const Layer& layer);
Values lrn(const Layer& layer);
Values matrix_multiply(const Layer& layer);
Values normalization(const Layer& layer);
Values reduce(const Layer& layer);
Values scale(const Layer& layer);
Values unary(const Layer& layer);

// quantisation_layers.cpp
Values dequantize(const Layer& layer);
Values dynamic_quantize(const Layer& layer);
Values quantize(const Layer& layer);

// movement_layers.cpp
Values fill(const Layer& layer);
Values gather(const Layer& layer);
Values grid_sample(const Layer& layer);
Values iterator(const Layer& layer);
Values nms(const Layer& layer);
Values resize(const Layer& layer);
Values shuffle(const Layer& layer);
Values slice(const Layer& layer);
Values topk(const Layer& layer);

// sequence_layers.cpp
Values attention(const Layer& layer);
Values kv_cache_update(const Layer& layer);
Values moe(const Layer& layer);
Values ragged_softmax(const Layer& layer);
Values rnn(const Layer& layer);
Values rotary_embedding(const Layer& layer);

}  // namespace ferrule::tensorrt
