#include "import/random_draws.hpp"

#include "base/hash.hpp"
#include "import/recipes.hpp"
#include "ops/random.hpp"

namespace ferrule {

ValueId RandomDraws::draw(ValueId shape, bool is_normal) {
  const Random op{.distribution = is_normal ? Random::Distribution::normal : Random::Distribution::uniform,
                  .stream = static_cast<std::int64_t>(hash_combine(seed_.value_or(0), draws_++)),
                  .has_own_seed = seed_.has_value()};
  const ValueId values = b_.add(op, {shape});
  // In 16 bits, a uniform draw could round up to 1.
  b_.graph().set_keep_fp32(b_.graph()[values].producer, true);
  return values;
}

ValueId RandomDraws::normal(ValueId shape) { return draw(shape, true); }

ValueId RandomDraws::unit(ValueId shape, DType dtype) {
  const ValueId coarse = draw(shape, false);
  if (dtype != DType::f64) return coarse;
  return sum(b_, b_.cast(coarse, dtype), scaled(b_, b_.cast(draw(shape, false), dtype), 0x1p-24));
}

ValueId RandomDraws::uniform(ValueId shape, DType dtype, double low, double high) {
  ValueId values = scaled(b_, unit(shape, dtype), high - low);
  if (low != 0) values = b_.binary(Function::add, values, low);
  values = b_.cast(values, dtype);
  const bool is_exact = low == 0 && high == 1 && size_of(dtype) >= size_of(DType::f32);
  if (is_exact || !(low < high)) return values;
  return b_.where(b_.binary(Function::less, values, high), values, b_.scalar(dtype, low));
}

/// The largest of the logits plus Gumbel noise. It never picks a class of minus infinity.
ValueId RandomDraws::categorical(ValueId logits, ValueId samples) {
  require(b_.rank(logits) == 2, "its logits must have two axes");
  const std::size_t first_node = b_.graph().node_capacity();
  const ValueId shape = b_.concat({b_.extent(logits, 0), samples, b_.extent(logits, 1)});
  const ValueId positive = b_.binary(Function::max, unit(shape), 0x1p-25);
  const ValueId noise = b_.unary(Function::log, b_.unary(Function::neg, b_.unary(Function::log, positive)));
  const ValueId wide = widened(b_, logits);
  const ValueId centred = difference(b_, wide, b_.reduce(Reduce::Mode::max, wide, {1}, true));
  const ValueId scores = difference(b_, b_.unsqueeze(b_.cast(centred, DType::f32), {1}), noise);
  const ValueId chosen = b_.add(ArgReduce{2, true, false}, {scores});
  keep_fp32_from(b_, first_node);
  return chosen;
}

}  // namespace ferrule
