// What the attention operators of ONNX and of ONNX Runtime have in common.
#pragma once

#include "import/onnx/layer.hpp"

namespace ferrule::onnx {

/// [B, S, heads * D] to [B, heads, S, D], and back.
ValueId split_heads(Builder& node, ValueId x, std::int64_t heads);
ValueId merge_heads(Builder& node, ValueId x);

/// 0 where `allowed`, and `penalty` elsewhere.
ValueId mask_from(Builder& node, ValueId allowed, DType dtype, double penalty);
/// The sum of two masks, of which either may be absent.
ValueId both_masks(Builder& node, ValueId a, ValueId b);
/// Lets each query see the keys from `before` places earlier to `after` places later; a negative one sets no limit.
/// The first query is at key `start`, which broadcasts to [B, 1, S, 1].
ValueId window_mask(Builder& node, ValueId queries, ValueId keys, ValueId start, std::int64_t before,
                    std::int64_t after);

struct Heads {
  /// Each is [B, heads, length, width].
  ValueId queries = ValueId::none;
  ValueId keys = ValueId::none;
  ValueId values = ValueId::none;
  ValueId mask = ValueId::none;
  /// 0 means one over the square root of the width.
  double scale = 0;
  /// If positive, the scores are squeezed to within it by tanh.
  double cap = 0;
  /// Whether there may be fewer heads of keys than of queries.
  bool is_grouped = false;
  /// Whether the mask may hide every key from a query, which then gives zeros.
  bool may_hide_all = false;
  /// Whether minus infinity in the mask stands for a key that is left out, and so may hold anything.
  bool selects = false;
};

/// The result [B, heads, S, E]. If `stages` is given, it receives the scores when scaled, capped, masked and
/// normalised.
ValueId attend(Builder& node, Heads heads, ValueIds* stages = nullptr);

/// Rotates pairs of the first 2 R elements of each head of `x` [B, heads, S, D]; the angles broadcast to [B, S, R].
ValueId rotate(Builder& node, ValueId x, ValueId cosines, ValueId sines, bool interleaved);

}  // namespace ferrule::onnx
