// Quantising and dequantising, for every ONNX operator that does either.
#pragma once

#include "import/onnx/layer.hpp"
#include "ops/quantise.hpp"

namespace ferrule::onnx {

/// A scale and a zero point as a node gives them. The zero point may be absent.
struct Parameters {
  ValueId scale = ValueId::none;
  ValueId zero = ValueId::none;
  Granularity granularity;
};

// These add a Quantize or a Dequantize. For what those lack, such as the rarer 8-bit floats or a scale for each row
// that is itself computed, they add the arithmetic.

ValueId quantise(Layer& node, ValueId x, const Parameters& parameters, const ElementType& type);
ValueId dequantise(Layer& node, ValueId codes, const Parameters& parameters, DType to = DType::f32);

/// The arithmetic of `quantise`, with the division in `working`.
ValueId quantise_in(DType working, Layer& node, ValueId x, const Parameters& parameters, const ElementType& type);
/// A scale or a zero point, shaped to broadcast to `x`. It may be absent.
ValueId broadcastable(Layer& node, ValueId parameter, ValueId x, const Granularity& granularity);

}  // namespace ferrule::onnx
