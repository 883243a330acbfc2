#include "import/onnx/codes.hpp"

#include "base/arithmetic.hpp"
#include "import/onnx/recipes.hpp"

namespace ferrule::onnx {
namespace {

/// The DType of codes of this type. Only weights are packed.
std::optional<DType> code_type(const ElementType& type, bool are_weights) {
  if (type.name == "float8e4m3fn") return DType::f8e4m3;
  if (type.name == "float8e5m2") return DType::f8e5m2;
  if (!is_integer(type.held_as) || type.bits > 32) return std::nullopt;
  if (type.bits > 4 || !are_weights) return type.held_as;
  return is_unsigned(type.held_as) ? DType::u4 : DType::i4;
}

/// The scale and the zero point as Quantize and Dequantize take them: scalars, or constants of one shape.
std::optional<Parameters> core_parameters(Layer& node, ValueId x, Parameters given) {
  const Graph& graph = node.graph();
  Shape shape;
  for (ValueId* parameter : {&given.scale, &given.zero}) {
    if (*parameter == ValueId::none || graph.shape(*parameter) == Shape()) continue;
    if (!graph.constant(*parameter)) {
      const Tensor known = node.known(*parameter);
      if (!known) return std::nullopt;
      *parameter = node.constant(known);
    }
    if (graph.shape(*parameter).count() == 1) {
      *parameter = node.constant(graph.constant(*parameter).tensor().reshaped({}));
    } else {
      shape = graph.shape(*parameter);
    }
  }
  if (shape.rank() == 0) return Parameters{given.scale, given.zero};
  if (!graph.shape(x).has_rank() || shape.rank() != (given.granularity.block > 0 ? node.rank(x) : 1))
    return std::nullopt;
  for (ValueId* parameter : {&given.scale, &given.zero}) {
    if (*parameter == ValueId::none || node.rank(*parameter) > 0) continue;
    const Tensor known = node.known(*parameter);
    if (!known) return std::nullopt;
    *parameter = node.constant(broadcast_view(known, shape));
  }
  return given;
}

ValueIds operands(Layer& node, ValueId x, const Parameters& parameters, DType codes) {
  return {x, node.cast(parameters.scale, DType::f32),
          parameters.zero != ValueId::none ? node.cast(parameters.zero, codes) : ValueId::none};
}

}  // namespace

ValueId broadcastable(Layer& node, ValueId parameter, ValueId x, const Granularity& granularity) {
  if (parameter == ValueId::none) return parameter;
  const auto [axis, block] = granularity;
  if (node.graph().shape(parameter).count() == 1 && (node.graph().constant(parameter) || node.rank(x) < 2))
    return as_scalar(node, parameter);
  if (block > 0 && node.rank(parameter) > 0)
    return node.gather(parameter, quotient(node, positions(node, node.extent(x, axis)), node.integer(block)), axis);
  return node.rank(parameter) == 1 ? node.along_axis(parameter, x, axis) : parameter;
}

ValueId quantise_in(DType working, Layer& node, ValueId x, const Parameters& parameters, const ElementType& type) {
  node.keep_fp32();
  const bool saturate = node.get_flag("saturate", true);
  const ValueId scale = broadcastable(node, parameters.scale, x, parameters.granularity);
  const ValueId zero = broadcastable(node, parameters.zero, x, parameters.granularity);
  x = node.cast(quotient(node, node.cast(x, working), node.cast(scale, working)), DType::f32);
  if (is_integer(type.held_as)) x = node.unary(Function::round, x);
  if (zero != ValueId::none) x = sum(node, x, node.cast(zero, DType::f32));
  if (!is_integer(type.held_as)) return converted(node, x, type, saturate);
  return node.mark(node.cast(node.unary(Function::clamp, x, type.lowest(), type.highest()), type.held_as), type);
}

ValueId quantise(Layer& node, ValueId x, const Parameters& parameters, const ElementType& type) {
  const std::optional<DType> codes = code_type(type, false);
  const std::optional<Parameters> core = core_parameters(node, x, parameters);
  const bool saturates = node.get_flag("saturate", true) || is_integer(type.held_as);
  if (!codes || !core || !saturates || type.bits < 8) return quantise_in(DType::f32, node, x, parameters, type);
  if (!is_float(node.dtype(x))) x = node.cast(x, DType::f32);
  const ValueId result = node.add(Quantize{*codes, core->granularity}, operands(node, x, *core, *codes));
  return node.mark(node.cast(result, type.held_as), type);
}

ValueId dequantise(Layer& node, ValueId codes, const Parameters& parameters, DType to) {
  const Graph& graph = node.graph();
  if (const std::optional<Parameters> core = core_parameters(node, codes, parameters)) {
    const bool are_weights = graph.constant(codes) && graph.constant(core->scale) &&
                             (core->zero == ValueId::none || graph.constant(core->zero));
    if (const std::optional<DType> dtype = code_type(node.type_of(codes), are_weights))
      return node.add(Dequantize{core->granularity, to}, operands(node, node.cast(codes, *dtype), *core, *dtype));
  }
  node.keep_fp32();
  const ValueId scale = node.cast(broadcastable(node, parameters.scale, codes, parameters.granularity), DType::f32);
  const ValueId zero = broadcastable(node, parameters.zero, codes, parameters.granularity);
  return node.cast(product(node, centred(node, codes, zero), scale), to);
}

}  // namespace ferrule::onnx
