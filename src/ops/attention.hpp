#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// softmax(scale * Q K' + mask) V, for Q [B, H, S, D], K [B, H, T, D], V [B, H, T, E] and an optional
/// floating-point mask that broadcasts to [B, H, S, T]. The result is [B, H, S, E]. A query whose every
/// score is minus infinity gives zeros.
struct Attention {
  static constexpr std::string_view name = "Attention";
  double scale = 1;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
