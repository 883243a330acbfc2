#include "import/onnx/recipes.hpp"

#include <cmath>
#include <numbers>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/onnx/scope.hpp"
#include "ops/normalise.hpp"

namespace ferrule::onnx {
namespace {

/// Rounds to the nearest value of a narrow float. Next to a power of two the logarithm may be out by one, which does
/// no harm: both spacings round to that power.
ValueId round_to_narrow_float(Layer& node, ValueId x, const ElementType& type, bool saturate) {
  const double highest = type.highest();
  const int least_exponent = 1 - type.exponent_bias;
  Reals spacings;
  for (int exponent = least_exponent; exponent <= std::ilogb(highest); ++exponent) {
    spacings.push_back(std::ldexp(1, exponent - type.mantissa_bits));
  }
  saturate = saturate || type.specials == ElementType::Specials::none;
  if (saturate) x = node.unary(Function::clamp, x, -highest, highest);
  const ValueId log2 = scaled(node, node.unary(Function::log, node.unary(Function::abs, x)), std::numbers::log2e);
  const ValueId row = node.unary(Function::clamp, node.binary(Function::sub, log2, least_exponent), 0,
                                 static_cast<double>(spacings.size() - 1));
  const ValueId table = node.constant(real_tensor({DType::f32, {std::ssize(spacings)}}, spacings));
  const ValueId spacing = node.gather(table, node.cast(row, DType::i32));
  const ValueId rounded = product(node, node.unary(Function::round, quotient(node, x, spacing)), spacing);
  if (saturate) return rounded;
  const ValueId overflows =
      node.binary(Function::less, node.scalar_like(x, highest), node.unary(Function::abs, rounded));
  const double beyond = type.specials == ElementType::Specials::ieee ? infinity : std::nan("");
  return node.where(overflows, scaled(node, rounded, beyond), rounded);
}

}  // namespace

void refuse_input(const Layer& node, std::size_t index, std::string_view name) {
  if (!node.has(index)) return;
  fail(ErrorCode::unsupported, join("input ", index, " (", name, ") is not supported"), "export the model without it");
}

void refuse_setting(Layer& node, std::string_view name, std::int64_t usual) {
  const std::int64_t value = node.get_integer(name, usual);
  if (value == usual) return;
  fail(ErrorCode::unsupported, join("attribute ", quote(name), " is ", value, ", which is not supported"),
       join("export the model with it set to ", usual));
}

std::int64_t get_positive(Layer& node, std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t value = node.get_integer(name, fallback);
  if (value > 0 && value <= std::numeric_limits<std::int32_t>::max()) return value;
  fail(ErrorCode::invalid_model, join("attribute ", quote(name), " is ", value), "it must be from 1 to 2^31 - 1");
}

std::pair<ValueId, ValueId> norm_statistics(Layer& node, const LayerNorm& norm, ValueId x) {
  const Integers axes = count_up(normalise_axis(norm.axis, node.rank(x)), node.rank(x));
  const ValueId wide = node.cast(x, DType::f32);
  const ValueId mean = node.reduce(Reduce::Mode::mean, wide, axes, true);
  const ValueId deviations = norm.centre ? difference(node, wide, mean) : wide;
  const ValueId variance = node.reduce(Reduce::Mode::mean, product(node, deviations, deviations), axes, true);
  return {mean, node.unary(Function::rsqrt, node.binary(Function::add, variance, norm.epsilon))};
}

ValueId centred(Layer& node, ValueId x, ValueId zero) {
  const ValueId real = node.cast(x, DType::f32);
  return zero == ValueId::none ? real : difference(node, real, node.cast(zero, DType::f32));
}

ValueId converted(Layer& node, ValueId x, const ElementType& type, bool saturate) {
  if (&node.type_of(x) == &type) return x;
  const std::map<ValueId, ValueId>& floats = node.scope().as_floats();
  if (const auto found = floats.find(x); found != floats.end() && &type == &element_type(DType::f32))
    return found->second;
  // A new value, even of the same DType, so that it does not carry the old one's narrow type.
  if (!type.is_narrow()) return node.add(Cast{type.held_as}, {x});
  node.keep_fp32();
  if (is_integer(type.held_as)) {
    const ValueId shifted = node.binary(Function::sub, node.cast(x, DType::i32), type.lowest());
    const ValueId low_bits = node.binary(Function::bitwise_and, shifted, type.highest() - type.lowest());
    return node.mark(node.cast(node.binary(Function::add, low_bits, type.lowest()), type.held_as), type);
  }
  if (type.mantissa_bits == 0) {
    fail(ErrorCode::unsupported, join("rounding to ", type.name, " is not supported"), "store such values as weights");
  }
  return node.mark(round_to_narrow_float(node, node.cast(x, DType::f32), type, saturate), type);
}

}  // namespace ferrule::onnx
