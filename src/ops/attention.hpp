#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// softmax(scale * Q K' + mask) V, for Q [B, H, S, D], K [B, H, T, D], V [B, H, T, E] and an optional
/// floating-point mask that broadcasts to [B, H, S, T]. The result is [B, H, S, E].
///
/// With a mask there may be a fifth input, `visible`, of booleans that broadcast likewise. Where it is false the score
/// is the mask alone, whatever the key holds.
///
/// Kernels need not read the keys and values after the last that a query's mask does not hide. A plan may tell them
/// where that is by a sixth input, of counts that broadcast to [B, H, S, 1].
struct Attention {
  static constexpr std::string_view name = "Attention";
  /// What a query gives if its softmax is NaN.
  enum class Undefined : std::uint8_t {
    zeros_if_hidden,  ///< zeros if every score is minus infinity, and otherwise NaN
    nan,
    zeros,
  };
  double scale = 1;
  Undefined undefined = Undefined::zeros_if_hidden;
  /// Whether a key is also not visible where the mask is minus infinity.
  bool infinity_hides = false;

  /// A mask of this type hides a key if it is no greater. The key then has no weight beside one that is not hidden.
  static double hiding_level(DType dtype) { return dtype == DType::f16 ? -65504 : -1e30; }

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
