#include "ops/select.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/define_op.hpp"
#include "ops/pool.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

/// Integers that order as the elements do, with NaN last and both zeros equal.
Integers order_keys(const Tensor& tensor) {
  constexpr std::int64_t top = std::numeric_limits<std::int64_t>::max();
  if (!is_float(tensor.dtype())) {
    Integers keys = read_integers(tensor);
    if (tensor.dtype() != DType::u64) return keys;
    for (std::int64_t& key : keys) key ^= ~top;
    return keys;
  }
  Integers keys;
  keys.reserve(tensor.count());
  for (const double value : read_reals(tensor)) {
    const std::int64_t size = std::bit_cast<std::int64_t>(value) & top;
    const std::int64_t key = value < 0 ? -size : size;
    keys.push_back(std::isnan(value) ? top : key);
  }
  return keys;
}

Integers first_integers(std::int64_t count) {
  Integers values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// The low corner, then the high one.
using Corners = std::array<float, 4>;

std::vector<Corners> read_boxes(const Tensor& tensor, bool centred) {
  const Tensor floats = tensor.as(DType::f32);
  const std::span<const float> x = floats.values<const float>();
  std::vector<Corners> boxes;
  for (std::size_t i = 0; i < x.size(); i += 4) {
    Corners box{x[i], x[i + 1], x[i + 2], x[i + 3]};
    if (centred) box = {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
    boxes.push_back(
        {std::min(box[0], box[2]), std::min(box[1], box[3]), std::max(box[0], box[2]), std::max(box[1], box[3])});
  }
  return boxes;
}

float overlap(const Corners& a, const Corners& b) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (height <= 0 || width <= 0) return 0;
  const float shared = height * width;
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

/// The boxes kept so far, listed under each strip of the first axis that they touch, so that a box meets only its
/// neighbours. Exporters move each class's boxes apart and suppress tens of thousands at once.
class KeptBoxes {
 public:
  KeptBoxes(const Corners* boxes, const Integers& candidates, float most_overlap) : most_overlap_(most_overlap) {
    double high = -HUGE_VAL;
    double heights = 0;
    for (const std::int64_t box : candidates) {
      low_ = std::min<double>(low_, boxes[box][0]);
      high = std::max<double>(high, boxes[box][2]);
      heights += double{boxes[box][2]} - boxes[box][0];
    }
    // Under a negative threshold, boxes that lie apart suppress each other too.
    if (most_overlap < 0 || !std::isfinite(heights) || heights == 0) return;
    const auto count = static_cast<double>(candidates.size());
    strip_ = std::max(heights, high - low_) / count;
    strips_.resize(static_cast<std::size_t>((high - low_) / strip_) + 1);
  }

  /// False if a kept box suppresses it.
  bool try_keep(const Corners& box) {
    const auto touched = std::span(strips_).first(strip_of(box[2]) + 1).subspan(strip_of(box[0]));
    const auto suppresses = [&](const Corners& other) { return overlap(box, other) > most_overlap_; };
    if (std::ranges::any_of(touched, [&](const auto& strip) { return std::ranges::any_of(strip, suppresses); }))
      return false;
    for (std::vector<Corners>& strip : touched) strip.push_back(box);
    return true;
  }

 private:
  std::size_t strip_of(double place) const {
    return strips_.size() == 1 ? 0 : static_cast<std::size_t>((place - low_) / strip_);
  }

  float most_overlap_;
  double low_ = HUGE_VAL;
  double strip_ = 1;
  std::vector<std::vector<Corners>> strips_{1};
};

/// The position in `plane` of the largest element that the window of `output` covers, or 0 if it covers none.
std::int64_t best_in_window(const std::vector<WindowAxis>& axes, const Shape& output, const double* plane) {
  // Only the taps inside the input are visited, however large the window is.
  Shape first = output;
  Shape taps = output;
  for (int i = 0; i < output.rank(); ++i) {
    const WindowAxis& axis = axes[i];
    const std::int64_t start = output[i] * axis.stride - axis.pad_begin;
    const std::int64_t skipped = divide_up(std::max<std::int64_t>(-start, 0), axis.dilation);
    first[i] = start + skipped * axis.dilation;
    taps[i] =
        std::min(axis.kernel - skipped, divide_up(std::max<std::int64_t>(axis.input - first[i], 0), axis.dilation));
    if (taps[i] <= 0) return 0;
  }
  std::int64_t best = -1;
  Shape tap = Shape::filled(output.rank(), 0);
  for (bool more = true; more; more = advance(tap, taps)) {
    std::int64_t at = 0;
    for (int i = 0; i < output.rank(); ++i) at = at * axes[i].input + first[i] + tap[i] * axes[i].dilation;
    if (best < 0 || plane[at] > plane[best] || (std::isnan(plane[at]) && !std::isnan(plane[best]))) best = at;
  }
  return best;
}

}  // namespace

void TopK::fields(Fields& field) {
  field("axis", axis);
  field("largest", largest);
}

Types TopK::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  expect_same_extent(list_length(in, 1, "k"), 1, "number of values in k and the number allowed");
  Shape shape = in.shape(0);
  if (shape.has_rank()) {
    const int along = normalise_axis(axis, shape.rank());
    const std::optional<Integers> k = in.integers(1);
    if (k && (k->front() < 0 || (is_known(shape[along]) && k->front() > shape[along]))) {
      fail(ErrorCode::invalid_shape,
           join("the best ", k->front(), " cannot be taken along axis ", along, " of ", shape),
           "k must be from 0 to that extent; give the network a larger input");
    }
    shape[along] = k ? k->front() : unknown_extent;
  }
  return {{in.dtype(0), shape}, {DType::i64, shape}};
}

void TopK::evaluate(const Arguments& in, Results out) const {
  const int along = normalise_axis(axis, in[0].shape().rank());
  const Tensor rows = with_axis_last(in[0], along).as(in[0].dtype());
  const Integers keys = order_keys(rows);
  const std::int64_t length = in[0].shape()[along];
  const std::int64_t k = out[0].shape()[along];
  Integers indices;
  Integers sources;
  for (std::int64_t first = 0; first < std::ssize(keys); first += length) {
    Integers order = first_integers(length);
    const std::int64_t* row = &keys[first];
    std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](std::int64_t a, std::int64_t b) {
      return row[a] == row[b] ? a < b : (row[a] > row[b]) == largest;
    });
    for (std::int64_t i = 0; i < k; ++i) {
      indices.push_back(order[i]);
      sources.push_back(first + order[i]);
    }
  }
  const Tensor values = with_axis_last(out[0], along);
  copy_elements(take_along(rows.reshaped({rows.count()}), 0, sources).reshaped(values.shape()), values);
  write_integers(indices, with_axis_last(out[1], along));
}

FERRULE_DEFINE_OP(TopK)

Types NonZero::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  return {{DType::i64, {in.shape(0).has_rank() ? in.shape(0).rank() : unknown_extent, unknown_extent}}};
}

void NonZero::evaluate(const Arguments& in, Results out) const {
  const Shape& shape = in[0].shape();
  Integers found;
  std::int64_t count = 0;
  Shape index = Shape::filled(shape.rank(), 0);
  for (const std::int64_t is_set : read_integers(in[0].as(DType::boolean))) {
    if (is_set != 0) found.insert(found.end(), index.begin(), index.end());
    count += is_set != 0 ? 1 : 0;
    advance(index, shape);
  }
  out[0] = Tensor(DType::i64, {shape.rank(), count});
  write_integers(found, with_axis_last(out[0], 0));
}

FERRULE_DEFINE_OP(NonZero)

void Unique::fields(Fields& field) { field("sorted", sorted); }

Types Unique::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  in.expect_rank_at_least(0, 1, "input");
  const TensorType list{DType::i64, {unknown_extent}};
  return {list, {DType::i64, {in.shape(0).has_rank() ? in.shape(0)[0] : unknown_extent}}, list};
}

void Unique::evaluate(const Arguments& in, Results out) const {
  const Integers keys = order_keys(in[0]);
  const std::int64_t width = extent_product(in[0].shape(), 1, in[0].shape().rank());
  const auto precedes = [&](std::int64_t a, std::int64_t b) {
    const auto slice = [&](std::int64_t i) { return std::span(keys).subspan(i * width, width); };
    return std::ranges::lexicographical_compare(slice(a), slice(b));
  };
  Integers order = first_integers(in[0].shape()[0]);
  std::stable_sort(order.begin(), order.end(), precedes);
  Integers firsts;
  Integers first_of(order.size());
  for (const std::int64_t slice : order) {
    if (firsts.empty() || precedes(firsts.back(), slice)) firsts.push_back(slice);
    first_of[slice] = firsts.back();
  }
  if (!sorted) std::sort(firsts.begin(), firsts.end());
  Integers which(order.size());
  Integers counts(firsts.size());
  for (std::int64_t i = 0; i < std::ssize(firsts); ++i) which[firsts[i]] = i;
  for (std::size_t slice = 0; slice < which.size(); ++slice) {
    which[slice] = which[first_of[slice]];
    ++counts[which[slice]];
  }
  out[0] = integer_tensor(firsts);
  out[1] = integer_tensor(which);
  out[2] = integer_tensor(counts);
}

FERRULE_DEFINE_OP(Unique)

void NonMaxSuppression::fields(Fields& field) { field("centred", centred); }

Types NonMaxSuppression::infer(const Facts& in) const {
  expect_at_most_inputs(in, 5);
  in.expect_float(0, "boxes");
  in.expect_float(1, "scores");
  in.expect_rank(0, 3, "boxes");
  in.expect_rank(1, 3, "scores");
  in.expect_integer(2, "most boxes to keep");
  if (in.shape(0).has_rank() && in.shape(1).has_rank()) {
    expect_same_extent(in.shape(0)[0], in.shape(1)[0], "batch sizes of the boxes and the scores");
    expect_same_extent(in.shape(0)[1], in.shape(1)[2], "numbers of boxes and of scores");
    expect_same_extent(in.shape(0)[2], 4, "number of coordinates of a box and the number required");
  }
  for (std::size_t i = 2; i < in.size(); ++i) {
    if (in.has(i)) expect_same_extent(in.shape(i).count(), 1, "number of values in a threshold and the number allowed");
  }
  return {{DType::i64, {unknown_extent, 3}}};
}

void NonMaxSuppression::evaluate(const Arguments& in, Results out) const {
  const std::vector<Corners> boxes = read_boxes(in[0], centred);
  const Tensor all_scores = in[1].as(DType::f32);
  const std::int64_t most = read_integers(in[2])[0];
  const auto most_overlap = static_cast<float>(in[3] ? read_reals(in[3])[0] : 0);
  const auto least_score = static_cast<float>(in[4] ? read_reals(in[4])[0] : -HUGE_VAL);
  const std::int64_t classes = in[1].shape()[1];
  const std::int64_t count = in[1].shape()[2];
  Integers rows;
  for (std::int64_t list = 0; list * count < all_scores.count(); ++list) {
    const float* scores = &all_scores.values<const float>()[list * count];
    const Corners* own = &boxes[list / classes * count];
    Integers candidates;
    for (std::int64_t box = 0; box < count; ++box) {
      if (scores[box] > least_score) candidates.push_back(box);
    }
    std::stable_sort(candidates.begin(), candidates.end(),
                     [&](std::int64_t a, std::int64_t b) { return scores[a] > scores[b]; });
    KeptBoxes kept(own, candidates, most_overlap);
    std::int64_t room = most;
    for (const std::int64_t box : candidates) {
      if (room <= 0) break;
      if (!kept.try_keep(own[box])) continue;
      --room;
      rows.insert(rows.end(), {list / classes, list % classes, box});
    }
  }
  out[0] = integer_tensor(rows).reshaped({std::ssize(rows) / 3, 3});
}

FERRULE_DEFINE_OP(NonMaxSuppression)

void ArgMaxPool::fields(Fields& field) {
  field("kernel", kernel);
  window.fields(field);
}

Types ArgMaxPool::infer(const Facts& in) const {
  if (!in.shape(0).has_rank()) return {{DType::i64, Shape::unranked()}};
  return {{DType::i64, Pool{.kernel = kernel, .window = window}.infer(in)[0].shape}};
}

void ArgMaxPool::evaluate(const Arguments& in, Results out) const {
  if (in[0].count() == 0) return;
  const std::vector<WindowAxis> axes = window.axes(in[0].shape(), kernel);
  const Reals x = read_reals(in[0]);
  const Shape outputs(std::span(out[0].shape().begin() + 2, out[0].shape().end()));
  const std::int64_t plane_size = extent_product(in[0].shape(), 2, in[0].shape().rank());
  const double* plane = x.data();
  Shape output = Shape::filled(outputs.rank(), 0);
  for (std::int64_t& best : out[0].values<std::int64_t>()) {
    best = best_in_window(axes, output, plane);
    if (!advance(output, outputs)) plane += plane_size;
  }
}

FERRULE_DEFINE_OP(ArgMaxPool)

}  // namespace ferrule
