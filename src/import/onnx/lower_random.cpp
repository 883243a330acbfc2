// Operators that draw random numbers.
#include <bit>

#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/random_draws.hpp"

namespace ferrule::onnx {
namespace {

RandomDraws draws_of(Layer& node) {
  node.keep_fp32();
  if (node.find("seed") == nullptr) return {node, std::nullopt};
  return {node, std::bit_cast<std::uint64_t>(node.get_real("seed"))};
}

ValueId result_shape(Layer& node) {
  return node.has(0) ? node.shape_of(node.input(0)) : node.integers(node.get_integers("shape"));
}

const ElementType& result_type(Layer& node) {
  const ElementType& usual = node.has(0) ? node.type_of(node.input(0)) : element_type(DType::f32);
  return element_type(node.get_integer("dtype", usual.code));
}

DType real_result_type(Layer& node) {
  const ElementType& type = result_type(node);
  require(is_float(type.held_as) && !type.is_narrow(), "its dtype must be a float of 16 bits or more");
  return type.held_as;
}

ValueIds normal(Layer& node) {
  const DType dtype = real_result_type(node);
  ValueId values = draws_of(node).normal(result_shape(node));
  values = scaled(node, dtype == DType::f64 ? node.cast(values, dtype) : values, node.get_real("scale", 1));
  return {node.cast(node.binary(Function::add, values, node.get_real("mean", 0)), dtype)};
}

ValueIds uniform(Layer& node) {
  const DType dtype = real_result_type(node);
  return {draws_of(node).uniform(result_shape(node), dtype, node.get_real("low", 0), node.get_real("high", 1))};
}

ValueIds bernoulli(Layer& node) {
  const ValueId chance = widened(node, node.input(0));
  const ValueId draws = draws_of(node).unit(result_shape(node), node.dtype(chance));
  return {converted(node, node.binary(Function::less, draws, chance), result_type(node), true)};
}

ValueIds multinomial(Layer& node) {
  const ValueId samples = node.integers({get_positive(node, "sample_size", 1)});
  const ElementType& type = element_type(node.get_integer("dtype", element_type(DType::i32).code));
  return {converted(node, draws_of(node).categorical(node.input(0), samples), type, true)};
}

ValueIds dropout(Layer& node) {
  node.ignore({"ratio", "seed", "is_test"});
  const auto is_zero = [&](std::size_t index) {
    const Tensor known = node.has(index) ? node.known(node.input(index)) : Tensor();
    return known.count() == 1 && read_reals(known)[0] == 0;
  };
  const ValueId x = node.input(0);
  if (!node.has(2) || is_zero(2) || is_zero(1)) {
    if (!node.wants(1)) return {x};
    return {x, filled(node, node.opset() < 10 ? node.dtype(x) : DType::boolean, 1, node.shape_of(x))};
  }
  const ValueId wide = widened(node, x);
  const ValueId stated =
      node.has(1) ? node.cast(as_scalar(node, node.input(1)), node.dtype(wide)) : node.scalar_like(wide, 0.5);
  const ValueId ratio = node.where(as_scalar(node, node.input(2)), stated, node.scalar_like(wide, 0));
  const ValueId kept =
      node.binary(Function::less_equal, ratio, draws_of(node).unit(node.shape_of(x), node.dtype(wide)));
  const ValueId enlarged = quotient(node, wide, difference(node, node.scalar_like(wide, 1), ratio));
  return {node.cast(node.where(kept, enlarged, node.scalar_like(wide, 0)), node.dtype(x)), kept};
}

}  // namespace

OperatorRows random_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", normal},
      {"RandomNormalLike", normal},
      {"RandomUniform", uniform},
      {"RandomUniformLike", uniform},
  });
  return rows;
}

}  // namespace ferrule::onnx
