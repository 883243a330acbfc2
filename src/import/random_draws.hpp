// The distributions that formats ask for, in terms of the operator Random.
#pragma once

#include <optional>

#include "import/builder.hpp"

namespace ferrule {

/// Makes the draws of one layer, each independent of the others. Shapes are int64 vectors.
class RandomDraws {
 public:
  /// `seed` is the layer's own, if the model gives it one.
  RandomDraws(Builder& builder, std::optional<std::uint64_t> seed) : b_(builder), seed_(seed) {}

  /// Float32 or float64 in [0, 1).
  ValueId unit(ValueId shape, DType dtype = DType::f32);
  /// In [low, high), also after rounding to `dtype`.
  ValueId uniform(ValueId shape, DType dtype, double low, double high);
  /// Float32, with mean 0 and variance 1.
  ValueId normal(ValueId shape);
  /// For `logits` [rows, classes], int64 [rows, samples]. `samples` is a vector of one.
  ValueId categorical(ValueId logits, ValueId samples);

 private:
  ValueId draw(ValueId shape, bool is_normal);

  Builder& b_;
  std::optional<std::uint64_t> seed_;
  std::uint64_t draws_ = 0;
};

}  // namespace ferrule
