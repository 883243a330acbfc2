// Resizing, cropping and non-maximum suppression.
#include "import/tensorflow/layer.hpp"
#include "ops/detection.hpp"
#include "ops/resize.hpp"
#include "ops/select.hpp"

namespace ferrule::tensorflow {
namespace {

ValueIds resize(Layer& node) { return {resize_images(node.b, node.def, node[0], node[1])}; }

/// Where the samples of each box fall along one axis of the image. Each value is [boxes, samples].
struct Samples {
  ValueId low = ValueId::none;
  ValueId high = ValueId::none;
  /// The weight of `high`.
  ValueId share = ValueId::none;
  ValueId is_inside = ValueId::none;
};

Samples crop_samples(Layer& node, std::int64_t axis, std::int64_t count, bool is_nearest) {
  Builder& b = node.b;
  const ValueId last = b.binary(Function::sub, b.cast(b.extent(node[0], axis + 1), DType::f32), 1);
  const ValueId from = b.slice(node[1], 1, axis, axis + 1);
  const ValueId to = b.slice(node[1], 1, axis + 2, axis + 3);
  ValueId at = product(b, scaled(b, sum(b, from, to), 0.5), last);
  if (count > 1) {
    const ValueId step =
        b.binary(Function::div, product(b, difference(b, to, from), last), static_cast<double>(count - 1));
    at = sum(b, product(b, from, last), product(b, b.cast(positions(b, b.integer(count)), DType::f32), step));
  }
  const ValueId is_inside = b.binary(Function::logical_and, b.binary(Function::less_equal, b.scalar_like(at, 0), at),
                                     b.binary(Function::less_equal, at, last));
  at = b.where(is_inside, at, b.scalar_like(at, 0));
  const ValueId low = b.unary(Function::floor, is_nearest ? b.binary(Function::add, at, 0.5) : at);
  return {b.cast(low, DType::i64), b.cast(b.unary(Function::ceil, at), DType::i64), difference(b, at, low), is_inside};
}

ValueIds crop_and_resize(Layer& node) {
  Builder& b = node.b;
  const std::size_t first_node = b.graph().node_capacity();
  const Integers size = node.integers(3, "crop size");
  require(size.size() == 2 && size[0] >= 1 && size[1] >= 1, "the crop size must be a height and a width");
  const bool is_nearest = node.def.text("method") == "nearest";
  const Samples y = crop_samples(node, 0, size[0], is_nearest);
  const Samples x = crop_samples(node, 1, size[1], is_nearest);
  const ValueId pixels = merge_axes(b, b.cast(node[0], DType::f32), 0, 3);
  const ValueId first_row = b.unsqueeze(product(b, node.int64s(2), b.extent(node[0], 1)), {1});
  const auto pixel = [&](ValueId row, ValueId column) {
    const ValueId start = product(b, sum(b, first_row, row), b.extent(node[0], 2));
    return b.gather(pixels, sum(b, b.unsqueeze(start, {2}), b.unsqueeze(column, {1})));
  };
  const auto blend = [&](ValueId low, ValueId high, ValueId share) {
    return sum(b, low, product(b, difference(b, high, low), share));
  };
  const auto line = [&](ValueId row) {
    return blend(pixel(row, x.low), pixel(row, x.high), b.unsqueeze(x.share, {1, 3}));
  };
  const ValueId crops =
      is_nearest ? pixel(y.low, x.low) : blend(line(y.low), line(y.high), b.unsqueeze(y.share, {2, 3}));
  const ValueId is_inside =
      b.binary(Function::logical_and, b.unsqueeze(y.is_inside, {2, 3}), b.unsqueeze(x.is_inside, {1, 3}));
  const ValueId result = b.where(is_inside, crops, b.scalar_like(crops, node.def.real("extrapolation_value")));
  keep_fp32_from(b, first_node);
  return {result};
}

ValueIds image_patches(Layer& node) {
  Builder& b = node.b;
  const Integers sizes = node.def.integers("ksizes");
  const Integers strides = node.def.integers("strides");
  const Integers rates = node.def.integers("rates");
  require(sizes.size() == 4 && strides.size() == 4 && rates.size() == 4,
          "sizes, strides and rates must have 4 entries");
  constexpr std::int64_t longest_side = 64;
  ValueId x = node[0];
  for (const std::int64_t axis : {2, 1}) {
    require(sizes[axis] >= 1 && sizes[axis] <= longest_side && strides[axis] >= 1 && rates[axis] >= 1,
            "a patch's sides must be from 1 to 64, and its strides and rates at least 1");
    const std::int64_t reach = checked_product(sizes[axis] - 1, rates[axis]);
    if (node.def.text("padding") == "SAME") {
      const ValueId spare =
          b.binary(Function::mod, b.binary(Function::sub, b.extent(x, axis), 1), b.integer(strides[axis]));
      const ValueId total = b.binary(Function::max, difference(b, b.integer(reach), spare), 0);
      const ValueId before = b.binary(Function::div, total, 2);
      x = pad_axis(b, x, axis, before, difference(b, total, before));
    }
    ValueIds parts;
    for (std::int64_t i = 0; i < sizes[axis]; ++i) {
      const std::int64_t first = i * rates[axis];
      parts.push_back(b.slice(x, axis, first, first == reach ? to_the_end : first - reach, strides[axis]));
    }
    x = b.concat(parts, 3);
  }
  return {x};
}

/// Versions 1 to 5. The later ones add a score threshold, padding, and the scores that were kept.
ValueIds suppress(Layer& node) {
  Builder& b = node.b;
  const bool gives_scores = node.def.op.ends_with("V5");
  if (gives_scores && node.real(5, "soft suppression's sigma") != 0) refuse_feature("soft non-maximum suppression");
  const ValueId overlap = node.inputs.size() > 3 ? node[3] : b.scalar(DType::f32, node.def.real("iou_threshold", 0.5));
  const ValueId least_score = node.inputs.size() > 4 ? node[4] : ValueId::none;
  const ValueId most = as_vector(b, node.int64s(2));
  node.scope.sheet().note_boxes(node[0]);
  node.scope.sheet().note_boxes(node[1]);
  const ValueId kept =
      b.add(NonMaxSuppression{}, {b.unsqueeze(node[0], {0}), b.unsqueeze(node[1], {0, 1}), most, overlap, least_score});
  const ValueId indices = b.squeeze(b.slice(kept, 1, 2, 3), {1});
  const ValueId count = b.shape_of(indices);
  ValueIds results{b.cast(indices, DType::i32)};
  if (gives_scores) results.push_back(b.gather(node[1], indices));
  if (node.def.flag("pad_to_max_output_size")) {
    for (ValueId& result : results) result = pad_axis(b, result, 0, b.integers({0}), difference(b, most, count));
  }
  results.push_back(b.cast(as_scalar(b, count), DType::i32));
  return results;
}

ValueIds suppress_combined(Layer& node) {
  Builder& b = node.b;
  const MulticlassNms nms{
      .rows = node.integer(3, "most detections"),
      .pad_per_class = node.def.flag("pad_per_class"),
      .kept_per_class = node.integer(2, "most detections of a class"),
      .score_threshold = node.real(5, "score threshold"),
      .iou_threshold = node.real(4, "overlap threshold"),
      .clip = node.def.flag("clip_boxes", true) ? MulticlassNms::Clip::output : MulticlassNms::Clip::never};
  require(nms.rows >= 1 && nms.kept_per_class >= 1, "the limits on the number of detections must be at least 1");
  ValueIds found = b.add_all(nms, {node[0], node[1]});
  b.graph().set_keep_fp32(b.graph()[found[0]].producer, true);
  found[2] = b.cast(found[2], DType::f32);
  node.scope.sheet().note_boxes(found[2]);
  return found;
}

constexpr auto rows = std::to_array<OperatorRow>({
    {"CombinedNonMaxSuppression", suppress_combined},
    {"CropAndResize", crop_and_resize, Use::image},
    {"ExtractImagePatches", image_patches},
    {"NonMaxSuppression", suppress},
    {"NonMaxSuppressionV2", suppress},
    {"NonMaxSuppressionV3", suppress},
    {"NonMaxSuppressionV4", suppress},
    {"NonMaxSuppressionV5", suppress},
    {"ResizeBicubic", resize, Use::image},
    {"ResizeBilinear", resize, Use::image},
    {"ResizeNearestNeighbor", resize, Use::image},
});

}  // namespace

OperatorRows image_operators() { return rows; }

ValueId resize_images(Builder& b, const NodeDef& def, ValueId images, ValueId size) {
  using Coordinates = Resize::Coordinates;
  const bool is_centred = def.flag("half_pixel_centers");
  const bool is_aligned = def.flag("align_corners");
  Resize op{.coordinates = is_aligned ? Coordinates::align_corners : Coordinates::asymmetric, .axes = {2, 3}};
  if (def.op.ends_with("NearestNeighbor")) {
    op.nearest = is_aligned ? Resize::Nearest::round_up : Resize::Nearest::floor;
    if (is_centred) op.coordinates = Coordinates::tf_half_pixel;
  } else {
    images = b.cast(images, DType::f32);
    op.mode = def.op.ends_with("Bicubic") ? Resize::Mode::cubic : Resize::Mode::linear;
    if (is_centred) op.coordinates = Coordinates::half_pixel;
    if (is_centred && op.mode == Resize::Mode::cubic) {
      op.cubic_coefficient = -0.5;
      op.exclude_outside = true;
    }
  }
  op.rounds_as_tensorflow = op.mode != Resize::Mode::linear;
  const Geometry geometry;
  return geometry.leave(b, b.add(op, {geometry.enter(b, images), b.cast(size, DType::i64)}));
}

}  // namespace ferrule::tensorflow
