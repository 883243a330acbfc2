// What an operator's lowering is given, and the parts that lowerings share.
#pragma once

#include <array>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/recipes.hpp"
#include "import/tensorflow/scope.hpp"
#include "ops/pool.hpp"

namespace ferrule::tensorflow {

struct Layer {
  Scope& scope;
  Builder& b;
  std::size_t site = 0;
  const NodeDef& def;
  ValueIds inputs;

  /// These throw if there is no such input.
  ValueId operator[](std::size_t input) const;
  Integers integers(std::size_t input, std::string_view role) const { return b.known_integers((*this)[input], role); }
  std::int64_t integer(std::size_t input, std::string_view role) const;
  double real(std::size_t input, std::string_view role) const;
  ValueId int64s(std::size_t input) const { return b.cast((*this)[input], DType::i64); }
};

[[noreturn]] void refuse_feature(std::string_view feature);

// Inputs and constants.

/// What the first convolution, pooling or matrix product that reads `site` says of its shape. It may be unranked.
Shape implied_shape(const Session& session, std::size_t site);
/// The shape that the caller gave for this input, or null.
const Shape* given_input_shape(const Layer& node);
/// Random weights if the caller asked for them; else it throws, with `hint`.
ValueId missing_weights(Layer& node, const TensorType& type, std::string hint);

// Convolution and pooling.

struct Geometry {
  Window window;
  int spatial = 2;
  bool channels_last = true;

  /// To [N, C, spatial...], and back.
  ValueId enter(Builder& b, ValueId x) const { return channels_last ? move(b, x, spatial + 1, 1) : x; }
  ValueId leave(Builder& b, ValueId x) const { return channels_last ? move(b, x, 1, spatial + 1) : x; }

 private:
  ValueId move(Builder& b, ValueId x, int from, int to) const;
};

bool has_channels_last(const NodeDef& def);
/// `weights` are [spatial..., in / groups, out], or if `is_depthwise`, [spatial..., in, multiplier].
ValueId convolve(Builder& b, ValueId x, ValueId weights, const Geometry& geometry, bool is_depthwise);
/// `weights` are [spatial..., out, in], and `shape` is that of the result.
ValueId convolve_transposed(Builder& b, ValueId x, ValueId weights, ValueId shape, const Geometry& geometry);
ValueId pool(Builder& b, ValueId x, Pool::Mode mode, Integers kernel, const Geometry& geometry);
/// Over the last of four axes. `alpha` multiplies the plain sum of squares.
ValueId local_response_norm(Builder& b, ValueId x, std::int64_t radius, double alpha, double beta, double bias);
/// The dilated convolution that a BatchToSpaceND ends, if it ends one.
std::optional<ValueId> dilated_convolution(Layer& node);

// Shapes and images.

ValueId stack(Builder& b, const ValueIds& parts, std::int64_t axis);
/// `amounts` is [rank, 2], as TensorFlow has it. The result is as Pad takes it.
ValueId pad_amounts(Builder& b, ValueId amounts);
/// Pads the axes after the first by `amounts`, which has a row for each; others stay.
ValueId pad_spatial(Builder& b, ValueId x, ValueId amounts);
/// Resizes NHWC `images` as the node `def` does.
ValueId resize_images(Builder& b, const NodeDef& def, ValueId images, ValueId size);

// Lists.

bool reads_list(std::string_view op);
bool writes_list(std::string_view op);
/// Which input of a read or a write is the list. Input 1 is the index, and a write's input 2 the value.
std::size_t list_input(std::string_view op);
/// The stacked elements. If none was written they are zeros, shaped as the rows of `values` if that is present.
ValueId list_elements(Builder& b, const List& list, ValueId values = ValueId::none);
/// Adds rows of zeros until there are `count`, a vector of one.
ValueId at_least_rows(Builder& b, ValueId x, ValueId count);
/// `list` with each of `values` written at its place in the vector `indices`.
List scatter_into(Builder& b, List list, ValueId indices, ValueId values);

}  // namespace ferrule::tensorflow
