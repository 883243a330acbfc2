// A matrix product that does its share of the layer norms beside it. See kernels/gemm/row_norms.cuh.
#pragma once

#include "graph/graph.hpp"
#include "plan/program.hpp"

namespace ferrule {

/// A LayerNorm along the last axis, without its scale and bias.
struct RowNorm {
  double epsilon = 0;
  bool centre = true;
};

/// A MatMul by constant weights, and its epilogue. The moments of a tensor are float32, and hold the sum and the sum of
/// squares of each `moment_span` elements along its last axis.
struct NormedProduct {
  static constexpr std::string_view name = "NormedProduct";
  static constexpr std::int64_t moment_span = 32;
  enum Input : std::uint8_t {
    data,
    weights,
    bias,
    data_moments,
    data_gain,
    residual_moments,
    residual_gains,
    first_extra
  };

  /// What the data goes through, before it is multiplied by one gain.
  std::optional<RowNorm> data_norm;
  /// What the first extra goes through, before it is multiplied by a gain for each column.
  std::optional<RowNorm> residual_norm;
  Program epilogue;
  /// Whether the result's moments are a second output.
  bool gives_moments = false;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
