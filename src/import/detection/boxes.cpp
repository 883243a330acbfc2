#include "import/detection/boxes.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/sequence.hpp"

namespace ferrule {
namespace {

std::int64_t values_per_image(const Builder& b, ValueId x) { return extent_product(b.graph().shape(x), 1, b.rank(x)); }

/// The reshapes would refuse these too, but could not say why.
void check_sizes(const Builder& b, const SsdHead& head) {
  if (head.classes < 1) {
    fail(ErrorCode::invalid_model, join("the number of classes is ", head.classes), "count the background as a class");
  }
  const std::int64_t locations = values_per_image(b, head.locations);
  const std::int64_t confidences = values_per_image(b, head.confidences);
  const std::int64_t prior_values = values_per_image(b, head.priors);
  if (!is_known(locations) || !is_known(confidences) || !is_known(prior_values)) return;
  const std::int64_t priors = prior_values / 8;
  const bool locations_fit = locations == checked_product(priors * 4, head.share_location ? 1 : head.classes);
  if (prior_values % 8 == 0 && locations_fit && confidences == checked_product(priors, head.classes)) return;
  const bool only_classes_differ = locations_fit && priors > 0 && confidences % priors == 0;
  fail(ErrorCode::invalid_shape,
       join(priors, " priors and ", head.classes, " classes do not go with ", locations, " location values and ",
            confidences, " confidences"),
       only_classes_differ ? join("set the number of classes to ", confidences / priors, ", background included")
                           : "check the order of the inputs (locations, confidences, priors; `inputOrder` in NMS_TRT), "
                             "and that the anchors' parameters suit the input's size");
}

}  // namespace

ValueId count_along(Builder& b, ValueId x, std::int64_t axis) {
  return b.add(Range{}, {b.integer(0), b.squeeze(b.extent(x, axis), {0}), b.integer(1)});
}

// Boxes are seen as [N, B, V, corner, coordinate], so that both corners come from one elementwise expression.
ValueId decode_boxes(Builder& b, ValueId offsets, ValueId anchors, ValueId variances, BoxCode code) {
  const std::size_t first_node = b.graph().node_capacity();
  const auto in_pairs = [&](ValueId x) { return b.reshape(b.cast(x, DType::f32), {0, 0, 0, 2, 2}); };
  const auto first = [&](ValueId x) { return b.slice(x, 3, 0, 1); };
  const auto second = [&](ValueId x) { return b.slice(x, 3, 1, 2); };
  const auto times = [&](ValueId x, ValueId y) { return b.binary(Function::mul, x, y); };
  const auto plus = [&](ValueId x, ValueId y) { return b.binary(Function::add, x, y); };

  ValueId t = in_pairs(offsets);
  if (code == BoxCode::tf_centre) t = b.slice(t, 4, -1, -3, -1);
  const ValueId corners = in_pairs(anchors);
  const ValueId scales =
      variances != ValueId::none ? in_pairs(variances) : b.expand(b.scalar(DType::f32, 1), b.integers({1, 1, 1, 2, 2}));
  const ValueId size = b.binary(Function::sub, second(corners), first(corners));
  ValueId boxes = ValueId::none;
  if (code == BoxCode::corner || code == BoxCode::corner_size) {
    boxes = plus(times(t, code == BoxCode::corner ? scales : times(scales, size)), corners);
  } else {
    const ValueId middle = b.binary(Function::mul, plus(first(corners), second(corners)), 0.5);
    const ValueId centre = plus(times(first(t), times(first(scales), size)), middle);
    const ValueId growth = b.unary(Function::exp, times(second(t), second(scales)));
    boxes = plus(times(growth, b.binary(Function::sub, corners, middle)), centre);
  }
  boxes = b.reshape(boxes, {0, 0, 0, 4});
  keep_fp32_from(b, first_node);
  return boxes;
}

ValueIds lower_ssd_head(Builder& b, const SsdHead& head) {
  check_sizes(b, head);
  const std::size_t first_node = b.graph().node_capacity();
  const ValueId priors = b.reshape(head.priors, {0, 2, -1, 4});
  const auto half = [&](std::int64_t row) { return b.reshape(b.slice(priors, 1, row, row + 1), {0, -1, 1, 4}); };
  const ValueId offsets = b.reshape(head.locations, {0, -1, head.share_location ? 1 : head.classes, 4});
  const ValueId boxes = decode_boxes(b, offsets, half(0), head.use_variances ? half(1) : ValueId::none, head.code);
  ValueId scores = b.cast(b.reshape(head.confidences, {0, -1, head.classes}), DType::f32);
  if (head.apply_sigmoid) scores = b.unary(Function::sigmoid, scores);

  const ValueIds found = b.add_all(head.nms, {boxes, scores});
  const ValueId best = b.unsqueeze(found[1], {2});
  const ValueId labels = b.unsqueeze(b.cast(found[2], DType::f32), {2});
  const ValueId images = b.expand(b.unsqueeze(b.cast(count_along(b, best, 0), DType::f32), {1, 2}), b.shape_of(best));
  const ValueId rows = b.unsqueeze(b.concat({images, labels, best, found[0]}, 2), {1});
  keep_fp32_from(b, first_node);
  return {rows, found[3]};
}

ValueId priors_with_variances(Builder& b, ValueId anchors, const Reals& variances) {
  if (variances.size() != 1 && variances.size() != 4) {
    fail(ErrorCode::invalid_model, join("there are ", variances.size(), " variances"), "give four, or one for all");
  }
  const std::size_t first_node = b.graph().node_capacity();
  const ValueId values = b.constant(real_tensor({DType::f32, {std::ssize(variances)}}, variances));
  const ValueId priors = b.reshape(b.concat({anchors, b.expand(values, b.shape_of(anchors))}), {1, 2, -1});
  keep_fp32_from(b, first_node);
  return priors;
}

}  // namespace ferrule
