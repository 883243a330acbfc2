#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// [..., M, K] times [..., K, N], plus an optional bias [N]. Leading axes broadcast. Both have two axes or more.
struct MatMul {
  static constexpr std::string_view name = "MatMul";

  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
