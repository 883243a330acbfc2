// Operators that draw random numbers.
#include "base/hash.hpp"
#include "import/random_draws.hpp"
#include "import/tensorflow/layer.hpp"
#include "ops/select.hpp"

namespace ferrule::tensorflow {
namespace {

/// Two seeds of 0 mean none.
RandomDraws draws_of(Layer& node) {
  const auto first = static_cast<std::uint64_t>(node.def.integer("seed"));
  const auto second = static_cast<std::uint64_t>(node.def.integer("seed2"));
  if (first == 0 && second == 0) return {node.b, std::nullopt};
  return {node.b, hash_combine(first, second)};
}

ValueIds uniform(Layer& node) {
  const ValueId values = draws_of(node).uniform(node.int64s(0), node.def.dtype("dtype"), 0, 1);
  node.scope.sheet().note_random(values);
  return {values};
}

ValueIds uniform_integers(Layer& node) {
  Builder& b = node.b;
  const ValueId range = difference(b, b.cast(node[2], DType::f64), b.cast(node[1], DType::f64));
  const ValueId steps = b.unary(Function::floor, product(b, draws_of(node).unit(node.int64s(0), DType::f64), range));
  return {b.cast(sum(b, b.cast(steps, DType::i64), node.int64s(1)), b.dtype(node[1]))};
}

ValueIds normal(Layer& node) { return {node.b.cast(draws_of(node).normal(node.int64s(0)), node.def.dtype("dtype"))}; }

/// A draw beyond two deviations is made again. Four elements in a million fail every try, and are uniform instead.
ValueIds truncated_normal(Layer& node) {
  constexpr int tries = 4;
  Builder& b = node.b;
  RandomDraws draws = draws_of(node);
  const ValueId shape = node.int64s(0);
  ValueId values = draws.uniform(shape, DType::f32, -2, 2);
  for (int i = 0; i < tries; ++i) {
    const ValueId next = draws.normal(shape);
    values = b.where(b.binary(Function::less, b.unary(Function::abs, next), 2), next, values);
  }
  return {b.cast(values, node.def.dtype("dtype"))};
}

ValueIds multinomial(Layer& node) {
  const ValueId chosen = draws_of(node).categorical(node[0], as_vector(node.b, node.int64s(1)));
  return {node.b.cast(chosen, node.def.dtype("output_dtype", DType::i64))};
}

/// Sorts the rows by random keys.
ValueIds shuffle(Layer& node) {
  Builder& b = node.b;
  if (b.rank(node[0]) == 0) return {node[0]};
  const ValueId count = b.extent(node[0], 0);
  return {b.gather(node[0], b.add_all(TopK{}, {draws_of(node).unit(count, DType::f64), count})[1])};
}

constexpr auto rows = std::to_array<OperatorRow>({
    {"Multinomial", multinomial},
    {"RandomShuffle", shuffle},
    {"RandomStandardNormal", normal},
    {"RandomUniform", uniform},
    {"RandomUniformInt", uniform_integers},
    {"TruncatedNormal", truncated_normal},
});

}  // namespace

OperatorRows random_operators() { return rows; }

}  // namespace ferrule::tensorflow
