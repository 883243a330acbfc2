// Batch normalisation is not here: it is a multiplication and an addition, and folds as those do.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

struct Softmax {
  static constexpr std::string_view name = "Softmax";
  std::int64_t axis = -1;
  bool logarithm = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// (x - mean) / sqrt(variance + epsilon) over the axes from `axis` on, times an optional scale, plus an optional
/// bias. Both broadcast to the input.
struct LayerNorm {
  static constexpr std::string_view name = "LayerNorm";
  std::int64_t axis = -1;
  double epsilon = 1e-5;
  /// False gives RMS normalisation: the mean is taken as zero.
  bool centre = true;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// x / (bias + alpha / size * sum(x^2)) ^ beta, over channels c - (size - 1) / 2 to c + size / 2 of [N, C, ...].
struct LocalResponseNorm {
  static constexpr std::string_view name = "LocalResponseNorm";
  std::int64_t size = 5;
  double alpha = 1e-4;
  double beta = 0.75;
  double bias = 1;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
