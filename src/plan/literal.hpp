#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// Writes its one input, a short constant, into memory. The constant differs from size to size, so a kernel takes it
/// among its parameters and nothing is uploaded.
struct Literal {
  static constexpr std::string_view name = "Literal";

  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
