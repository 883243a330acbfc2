#include "vision/instances.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::vision {
namespace {

/// Where a pixel's centre lies between two cells of a plane.
struct Sample {
  std::int64_t before = 0;
  std::int64_t after = 0;
  float share = 0;
};

/// One axis of a mask: a run of the image's pixels, each with its place in the plane.
struct MaskAxis {
  std::int64_t first = 0;
  std::vector<Sample> samples;

  std::int64_t first_cell() const { return samples.empty() ? 0 : samples.front().before; }
  std::int64_t end_cell() const { return samples.empty() ? 0 : samples.back().after + 1; }
};

struct Span {
  double from = 0;
  double to = 0;
};

/// The image's `pixels`, under `cells` that cover `covered` of the input. The image lies in it at `scale` and `offset`.
MaskAxis mask_axis(Span pixels, std::int64_t cells, Span covered, double scale, double offset) {
  MaskAxis axis{.first = static_cast<std::int64_t>(std::ceil(pixels.from))};
  const double cells_a_pixel = static_cast<double>(cells) / std::max(covered.to - covered.from, 1e-3);
  for (auto pixel = static_cast<double>(axis.first); pixel < pixels.to; ++pixel) {
    const double centre = ((pixel + 0.5) * scale + offset - covered.from) * cells_a_pixel - 0.5;
    const double cell = std::clamp(centre, 0.0, static_cast<double>(cells - 1));
    const auto before = static_cast<std::int64_t>(cell);
    axis.samples.push_back({before, std::min(before + 1, cells - 1), static_cast<float>(cell - std::floor(cell))});
  }
  return axis;
}

/// Interpolates a plane of values at the image's own pixels, so that a mask's outline is smooth.
class MaskSampler {
 public:
  /// `window` is in the image's pixels. The plane covers `covered`, in the input's.
  MaskSampler(const Outputs& outputs, const Detection& window, Size plane, const Candidate& covered)
      : across(mask_axis({window.left, window.right}, plane.width, {covered.left, covered.right},
                         outputs.placement.scale_x, outputs.placement.offset_x)),
        down(mask_axis({window.top, window.bottom}, plane.height, {covered.top, covered.bottom},
                       outputs.placement.scale_y, outputs.placement.offset_y)),
        outputs_(outputs),
        width_(plane.width) {}

  /// It reads only the cells that `across` and `down` reach.
  Mask above(const float* plane, float threshold) const {
    const std::int64_t columns = std::ssize(across.samples);
    Mask mask{across.first, down.first, uninitialised_tensor({DType::boolean, {std::ssize(down.samples), columns}})};
    std::vector<float> wide((down.end_cell() - down.first_cell()) * columns);
    const auto wide_row = [&](std::int64_t cell) { return wide.data() + (cell - down.first_cell()) * columns; };
    for (std::int64_t y = down.first_cell(); y < down.end_cell(); ++y) {
      const float* row = plane + y * width_;
      const float* end = row + across.end_cell();
      const float* bad = std::find_if(row + across.first_cell(), end, [](float cell) { return std::isnan(cell); });
      if (bad != end) outputs_.contradict("a mask's value", *bad);
      std::ranges::transform(across.samples, wide_row(y),
                             [&](const Sample& x) { return mix(row[x.before], row[x.after], x.share); });
    }
    auto* target = static_cast<bool*>(mask.pixels.data());
    for (const Sample y : down.samples) {
      const float* upper = wide_row(y.before);
      const float* lower = wide_row(y.after);
      for (std::int64_t x = 0; x < columns; ++x) *target++ = mix(upper[x], lower[x], y.share) > threshold;
    }
    return mask;
  }

  MaskAxis across;
  MaskAxis down;

 private:
  static float mix(float a, float b, float share) { return a + (b - a) * share; }

  const Outputs& outputs_;
  std::int64_t width_;
};

Candidate whole_input(const Outputs& outputs) {
  return {.right = static_cast<float>(outputs.placement.width), .bottom = static_cast<float>(outputs.placement.height)};
}

/// torchvision pastes a mask with a margin of a 28th of its box, and a pixel or two of rounding.
Detection with_margin(const Outputs& outputs, const Candidate& box) {
  const float x = (box.right - box.left) / 28 + 3;
  const float y = (box.bottom - box.top) / 28 + 3;
  return {image_x(outputs, box.left - x), image_y(outputs, box.top - y), image_x(outputs, box.right + x),
          image_y(outputs, box.bottom + y)};
}

Keypoint keypoint(const Outputs& outputs, const Candidate& box, float x, float y, float score) {
  if (!std::isfinite(x + y + score)) outputs.contradict("a key point", x + y + score);
  const Size unit = box.was_in_fractions ? outputs.size() : Size{1, 1};
  return {image_x(outputs, x * static_cast<double>(unit.width)), image_y(outputs, y * static_cast<double>(unit.height)),
          score};
}

/// The `count` values that an output holds for one candidate.
const float* values_of(const Outputs& outputs, const Tensor& output, const Candidate& box, std::int64_t count) {
  if (count == 0 || (box.row + 1) * count > output.count()) outputs.contradict("a box lacks its mask or key points");
  return output.values<const float>().data() + box.row * count;
}

}  // namespace

float image_x(const Outputs& outputs, double x) {
  const double moved = (x - outputs.placement.offset_x) / outputs.placement.scale_x;
  return static_cast<float>(std::clamp(moved, 0.0, static_cast<double>(outputs.image.width)));
}

float image_y(const Outputs& outputs, double y) {
  const double moved = (y - outputs.placement.offset_y) / outputs.placement.scale_y;
  return static_cast<float>(std::clamp(moved, 0.0, static_cast<double>(outputs.image.height)));
}

Completion prototype_masks(const Table& table, const TensorInfo& prototypes, bool channels_last) {
  return [=](const Outputs& outputs, std::span<const Candidate> boxes, std::span<Detection> found) {
    const TableValues weights(outputs, table);
    Tensor planes = outputs.reals(prototypes, channels_last ? 3 : 1);
    if (channels_last) planes = permuted_view(planes, Integers{0, 3, 1, 2}).as(DType::f32);
    const std::int64_t count = planes.shape()[1];
    const Size size{planes.shape()[2], planes.shape()[3]};
    const float* values = values_of(outputs, planes, {}, planes.count());
    std::vector<float> sums(size.height * size.width);
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      const MaskSampler sampler(outputs, found[i], size, whole_input(outputs));
      const std::int64_t left = sampler.across.first_cell();
      const std::int64_t right = sampler.across.end_cell();
      for (std::int64_t y = sampler.down.first_cell(); y < sampler.down.end_cell(); ++y) {
        float* sum = sums.data() + y * size.width;
        std::fill(sum + left, sum + right, 0.0F);
        for (std::int64_t k = 0; k < count; ++k) {
          const float weight = weights.at(boxes[i].row, table.fields() - count + k);
          const float* row = values + (k * size.height + y) * size.width;
          for (std::int64_t x = left; x < right; ++x) sum[x] += weight * row[x];
        }
      }
      found[i].mask = sampler.above(sums.data(), 0);
    }
  };
}

Completion plane_masks(const TensorInfo& planes) {
  return [=](const Outputs& outputs, std::span<const Candidate> boxes, std::span<Detection> found) {
    const Tensor values = outputs.reals(planes);
    const Size size{values.shape()[-2], values.shape()[-1]};
    const bool is_pasted = size.height == outputs.placement.height && size.width == outputs.placement.width;
    if (!is_pasted && (size.height != size.width || size.width > 56)) {
      outputs.contradict("the masks have neither the input's size nor that of a box's own small square");
    }
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      const float* plane = values_of(outputs, values, boxes[i], size.height * size.width);
      outputs.check_probability(plane[size.height / 2 * size.width + size.width / 2]);
      outputs.check_probability(plane[0]);
      const MaskSampler sampler(outputs, is_pasted ? with_margin(outputs, boxes[i]) : found[i], size,
                                is_pasted ? whole_input(outputs) : boxes[i]);
      found[i].mask = sampler.above(plane, 0.5F);
    }
  };
}

Completion table_keypoints(const Table& table, std::int64_t points, std::int64_t fields) {
  return [=](const Outputs& outputs, std::span<const Candidate> boxes, std::span<Detection> found) {
    const TableValues values(outputs, table);
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      for (std::int64_t first = table.fields() - points * fields; first < table.fields(); first += fields) {
        const auto field = [&](int offset) { return values.at(boxes[i].row, first + offset); };
        found[i].keypoints.push_back(keypoint(outputs, boxes[i], field(0), field(1), fields == 3 ? field(2) : 1));
      }
    }
  };
}

Completion listed_keypoints(const TensorInfo& points, const std::optional<TensorInfo>& scores) {
  return [=](const Outputs& outputs, std::span<const Candidate> boxes, std::span<Detection> found) {
    const Tensor places = outputs.reals(points);
    const Tensor own_scores = scores ? outputs.reals(*scores) : Tensor();
    const std::int64_t count = places.shape()[-2];
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      const float* point = values_of(outputs, places, boxes[i], 3 * count);
      const float* score = scores ? values_of(outputs, own_scores, boxes[i], count) : nullptr;
      for (std::int64_t k = 0; k < count; ++k, point += 3) {
        found[i].keypoints.push_back(keypoint(outputs, boxes[i], point[0], point[1], scores ? score[k] : point[2]));
      }
    }
  };
}

}  // namespace ferrule::vision
