#pragma once

#include "graph/patch.hpp"
#include "ops/normalise.hpp"
#include "plan/program.hpp"

namespace ferrule {

/// A LayerNorm whose result is read both as real numbers and as codes, as by a residual and a GEMM. Those are its two
/// outputs. Inputs: data, scale, an optional bias, and then the other inputs of `quantise`, which are constants.
struct QuantisingNorm {
  static constexpr std::string_view name = "QuantisingNorm";
  static constexpr std::size_t first_constant = 3;
  LayerNorm norm;
  Program quantise;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

namespace cuda {

/// The rule that makes them.
bool quantise_beside_norm(Graph& graph, NodeId id);

}  // namespace cuda
}  // namespace ferrule
