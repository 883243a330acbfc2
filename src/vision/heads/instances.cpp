#include "vision/heads/instances.hpp"

#include <algorithm>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/heads/gpu_masks.hpp"

namespace ferrule::vision {
namespace {

struct Span {
  double from = 0;
  double to = 0;
};

/// One axis of a plane, and where it lies.
struct PlaneAxis {
  std::int64_t cells = 0;
  /// In the image's pixels.
  Span covered;
  /// It is first interpolated to this many times its cells, and cut to those of them that lie `within` these pixels.
  std::int64_t refinement = 1;
  Span within = covered;

  Sample sample(double pixel) const {
    const double fine_a_pixel = static_cast<double>(cells * refinement) / std::max(covered.to - covered.from, 1e-3);
    const auto fine_at = [&](double place) { return (place - covered.from) * fine_a_pixel; };
    const double first = std::round(fine_at(within.from));
    const double last = std::max(first, std::round(fine_at(within.to)) - 1);
    const double fine = std::clamp(fine_at(pixel + 0.5) - 0.5, first, last);
    const auto cell_at = [&](double place) {
      return std::clamp((place + 0.5) / static_cast<double>(refinement) - 0.5, 0.0, static_cast<double>(cells - 1));
    };
    const double share = fine - std::floor(fine);
    const double before = cell_at(std::floor(fine));
    const double after = cell_at(std::floor(fine) + 1);
    Sample result{};
    for (int i = 0; i < 3; ++i) {
      const double cell = std::floor(before) + i;
      const auto tent = [&](double place) { return std::max(0.0, 1 - std::abs(place - cell)); };
      result.cells[i] = static_cast<std::int32_t>(std::min(static_cast<std::int64_t>(cell), cells - 1));
      result.weights[i] = static_cast<float>((1 - share) * tent(before) + share * tent(after));
    }
    return result;
  }
};

/// One axis of a mask: a run of the image's pixels, each with its place in the plane.
struct MaskAxis {
  MaskAxis(Span pixels, const PlaneAxis& plane) : first(static_cast<std::int64_t>(std::ceil(pixels.from))) {
    for (auto pixel = static_cast<double>(first); pixel < pixels.to; ++pixel) samples.push_back(plane.sample(pixel));
  }

  std::int64_t first_cell() const { return samples.empty() ? 0 : samples.front().cells[0]; }
  std::int64_t end_cell() const { return samples.empty() ? 0 : samples.back().cells[2] + 1; }

  std::int64_t first;
  std::vector<Sample> samples;
};

struct Plane {
  PlaneAxis across;
  PlaneAxis down;
};

/// A plane of `size` that covers `box`, which is in the input's pixels.
Plane plane_over(const Candidate& box, Size size, const Placement& at) {
  return {PlaneAxis{size.width, {(box.left - at.offset_x) / at.scale_x, (box.right - at.offset_x) / at.scale_x}},
          PlaneAxis{size.height, {(box.top - at.offset_y) / at.scale_y, (box.bottom - at.offset_y) / at.scale_y}}};
}

/// A plane that covers the input. It is refined until the image's edges fall between cells, so that nothing of a
/// letterbox's margins is blended in. Ultralytics does the same.
Plane plane_over_input(const Outputs& outputs, Size size) {
  const Placement& at = outputs.placement;
  Plane plane = plane_over({.right = static_cast<float>(at.width), .bottom = static_cast<float>(at.height)}, size, at);
  plane.across.within = {0, static_cast<double>(outputs.image.width)};
  plane.down.within = {0, static_cast<double>(outputs.image.height)};
  const std::int64_t stride = std::max<std::int64_t>(1, at.width / size.width);
  std::int64_t step = stride;
  for (const double edge :
       {at.offset_x, at.offset_y, plane.across.within.to * at.scale_x, plane.down.within.to * at.scale_y}) {
    step = std::gcd(step, std::llround(edge));
  }
  plane.across.refinement = plane.down.refinement = stride / step;
  return plane;
}

/// Interpolates a plane of values at the image's own pixels, so that a mask's outline is smooth.
struct MaskSampler {
  /// `window` is in the image's pixels.
  MaskSampler(const Detection& window, const Plane& plane)
      : across({window.left, window.right}, plane.across),
        down({window.top, window.bottom}, plane.down),
        width(plane.across.cells) {}

  /// It reads only the cells that `across` and `down` reach.
  Mask above(const float* values, float threshold, const Outputs& outputs) const {
    const std::int64_t columns = std::ssize(across.samples);
    Mask mask{across.first, down.first, uninitialised_tensor({DType::boolean, {std::ssize(down.samples), columns}})};
    std::vector<float> wide((down.end_cell() - down.first_cell()) * columns);
    const auto wide_row = [&](std::int64_t cell) { return wide.data() + (cell - down.first_cell()) * columns; };
    for (std::int64_t y = down.first_cell(); y < down.end_cell(); ++y) {
      const float* row = values + y * width;
      const float* end = row + across.end_cell();
      const float* bad = std::find_if(row + across.first_cell(), end, [](float cell) { return !std::isfinite(cell); });
      if (bad != end) outputs.contradict("a mask's value", *bad);
      std::ranges::transform(across.samples, wide_row(y), [&](const Sample& x) { return x.of(row); });
    }
    auto* target = static_cast<bool*>(mask.pixels.data());
    for (const Sample y : down.samples) {
      const std::array rows = {wide_row(y.cells[0]), wide_row(y.cells[1]), wide_row(y.cells[2])};
      for (std::int64_t x = 0; x < columns; ++x) *target++ = y.sum(rows[0][x], rows[1][x], rows[2][x]) > threshold;
    }
    return mask;
  }

  MaskAxis across;
  MaskAxis down;
  std::int64_t width;
};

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

void sum_prototypes(const Outputs& outputs, const Tensor& prototypes, std::span<const float> weights,
                    std::span<Detection> found) {
  const Tensor planes = prototypes.as(DType::f32);
  const std::int64_t count = planes.shape()[1];
  const Size size{planes.shape()[2], planes.shape()[3]};
  const float* values = values_of(outputs, planes, {}, planes.count());
  std::vector<float> sums(size.height * size.width);
  for (std::size_t i = 0; i < found.size(); ++i) {
    const MaskSampler sampler(found[i], plane_over_input(outputs, size));
    const std::int64_t left = sampler.across.first_cell();
    const std::int64_t right = sampler.across.end_cell();
    for (std::int64_t y = sampler.down.first_cell(); y < sampler.down.end_cell(); ++y) {
      float* sum = sums.data() + y * size.width;
      std::fill(sum + left, sum + right, 0.0F);
      for (std::int64_t k = 0; k < count; ++k) {
        const float weight = weights[i * count + k];
        const float* row = values + (k * size.height + y) * size.width;
        for (std::int64_t x = left; x < right; ++x) sum[x] += weight * row[x];
      }
    }
    found[i].mask = sampler.above(sums.data(), 0, outputs);
  }
}

}  // namespace

TableValues::TableValues(const Outputs& outputs, const Table& table) {
  const auto kept = outputs.tensors.find(table.kept_name());
  const bool is_whole = kept == outputs.tensors.end();
  const bool is_transposed = is_whole && table.is_transposed;
  tensor_ = is_whole ? outputs.reals(table.output, is_transposed ? -2 : -1) : kept->second;
  values_ = tensor_.values<const float>().data();
  fields_ = tensor_.shape()[is_transposed ? -2 : -1];
  rows_ = tensor_.count() / fields_;
  row_step_ = is_transposed ? 1 : fields_;
  field_step_ = is_transposed ? rows_ : 1;
}

std::vector<Sample> samples_over_input(const Outputs& outputs, Size size) {
  const Plane plane = plane_over_input(outputs, size);
  std::vector<Sample> samples = MaskAxis(plane.across.within, plane.across).samples;
  std::ranges::copy(MaskAxis(plane.down.within, plane.down).samples, std::back_inserter(samples));
  return samples;
}

void PrototypeMasks::operator()(const Outputs& outputs, std::span<const Candidate> boxes,
                                std::span<Detection> found) const {
  const TableValues values(outputs, table);
  const std::int64_t count = prototypes.type.shape[channels_last ? 3 : 1];
  std::vector<float> weights;
  for (const Candidate& box : boxes) {
    for (std::int64_t k = 0; k < count; ++k) weights.push_back(values.at(box.row, values.fields() - count + k));
  }
  const auto as_planes = [&](const Tensor& output) {
    return channels_last ? permuted_view(output, Integers{0, 3, 1, 2}) : output;
  };
  const auto given = outputs.tensors.find(prototypes.name);
  if (!on_gpu || given == outputs.tensors.end() || given->second.memory() == Memory::host)
    return sum_prototypes(outputs, as_planes(outputs.reals(prototypes, channels_last ? 3 : 1)), weights, found);
  if (on_gpu->make(outputs, as_planes(given->second), weights, found)) return;
  // The host says what is wrong.
  sum_prototypes(outputs, as_planes(on_gpu->gpu().fetch(given->second)), weights, found);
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
      const MaskSampler sampler = is_pasted
                                      ? MaskSampler(with_margin(outputs, boxes[i]), plane_over_input(outputs, size))
                                      : MaskSampler(found[i], plane_over(boxes[i], size, outputs.placement));
      found[i].mask = sampler.above(plane, 0.5F, outputs);
    }
  };
}

Completion table_keypoints(const Table& table, std::int64_t points, std::int64_t fields) {
  return [=](const Outputs& outputs, std::span<const Candidate> boxes, std::span<Detection> found) {
    const TableValues values(outputs, table);
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      for (std::int64_t first = values.fields() - points * fields; first < values.fields(); first += fields) {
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
