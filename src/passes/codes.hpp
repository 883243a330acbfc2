// What rules use to look at quantised values.
#pragma once

#include "ops/quantise.hpp"
#include "passes/match.hpp"

namespace ferrule {

/// FP32, FP16 or BF16.
constexpr bool is_plain_float(DType dtype) { return is_float(dtype) && !is_float8(dtype) && dtype != DType::f64; }

/// One constant scale and zero point for a whole tensor.
struct Encoding {
  DType dtype = DType::i8;
  float scale = 1;
  double zero = 0;

  friend bool operator==(const Encoding&, const Encoding&) = default;
};

/// Of a Quantize or a Dequantize between floats and 8-bit codes, if it has one with a positive scale. `node` may be
/// null or of any other type.
std::optional<Encoding> encoding_of(const Graph& graph, const Node* node);
/// The same, for a Quantize alone.
std::optional<Encoding> quantises_to(const Graph& graph, const Node& node);
/// The inputs of a Quantize or a Dequantize of `value`.
ValueIds with_encoding(Graph& graph, ValueId value, const Encoding& encoding);
/// The producer of `value`, if it is a Dequantize.
const Node* dequantiser_of(const Graph& graph, ValueId value);

/// Constant weights of 8 bits or fewer, with at least two axes, and the Dequantize that reads them.
struct StoredWeights {
  Dequantize op;
  Constant codes;
  Constant scales;
  /// It may be absent.
  Constant zeros;

  const Shape& shape() const { return codes.type().shape; }
  /// The axis along which the scales differ, or -1 if there is only one.
  int axis() const;
  /// The same weights with a scale and a zero point for each position along `channels`, if they have no others.
  std::optional<StoredWeights> per_channel(int channels) const;
  ValueId add_to(Patch& patch) const;
};
/// Nothing unless `node`, which may be null, is such a Dequantize.
std::optional<StoredWeights> stored_weights(const Graph& graph, const Node* node);

/// How many of its first inputs a node only picks elements from: 0 if it computes.
std::size_t moved_inputs(const Graph& graph, const Node& node);
/// Whether it is a Conv, a ConvTranspose or a MatMul.
bool is_product(const Op& op);
/// The axis of a product's weights that runs over its output channels, or -1 if no one axis does.
int output_channel_axis(const Op& product, int weights_rank);
/// Whether a plan may hand that input of `op` to a kernel as the codes that it is stored as.
bool reads_codes(const Op& op, std::size_t input);

/// The stored weights of `product` times `factors`, a vector with one for each output channel or a scalar. The codes
/// stay as they are. Nothing if the scales are not per tensor or per output channel.
std::optional<StoredWeights> rescaled(const Graph& graph, const Node& product, const Reals& factors);
/// The weights of matrix products side by side, if they are stored alike.
std::optional<StoredWeights> side_by_side(std::vector<StoredWeights> parts, Folder& folder);

}  // namespace ferrule
