// The end of an SSD, which Caffe, UFF and ONNX files all spell in their own way.
#pragma once

#include "import/recipes.hpp"
#include "ops/detection.hpp"

namespace ferrule {

/// The int64 vector 0, 1, ... that is as long as `axis` of `x`.
ValueId count_along(Builder& builder, ValueId x, std::int64_t axis);

/// How a network states a box relative to its anchor. The numbers are TensorRT's.
enum class BoxCode : std::uint8_t {
  corner,       ///< added to each corner
  centre_size,  ///< the centre moves by (t0, t1) anchor sizes, and the size is scaled by exp(t2, t3)
  corner_size,  ///< each corner moves by that many anchor sizes
  tf_centre,    ///< as `centre_size`, with the offsets in the order (y, x, height, width)
};

/// Corner boxes [N, B, V, 4] from offsets of that shape. `anchors` are corners, and `variances` (which may be
/// absent) multiply the offsets; both have rank 4 and broadcast. It is computed in FP32.
ValueId decode_boxes(Builder& builder, ValueId offsets, ValueId anchors, ValueId variances, BoxCode code);

struct SsdHead {
  /// [N, ...] with 4 values for each prior, or for each prior and class.
  ValueId locations = ValueId::none;
  /// [N, ...] with a value for each prior and class.
  ValueId confidences = ValueId::none;
  /// [1 or N, 2, ...]: the priors' corners, then their variances.
  ValueId priors = ValueId::none;
  std::int64_t classes = 0;
  bool share_location = true;
  bool use_variances = true;
  bool apply_sigmoid = false;
  BoxCode code = BoxCode::centre_size;
  MulticlassNms nms;
};

/// Gives the rows [N, 1, M, 7] of (image, label, score, box), and the int32 number in use [N].
ValueIds lower_ssd_head(Builder& builder, const SsdHead& head);

/// Anchors [B, 4] as SSD-Caffe's priors [1, 2, B * 4]. There are four `variances`, or one for all.
ValueId priors_with_variances(Builder& builder, ValueId anchors, const Reals& variances);

}  // namespace ferrule
