#include "vision/drawing/mask.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/heads/head.hpp"

namespace ferrule::vision {
namespace {

/// Where the scores of one row of an output lie.
struct ScoreLayout {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t classes = 1;
  bool classes_last = false;
};

/// The class axis is the one whose length stands apart: an image's sides are nearer to each other than to it.
ScoreLayout likelier_layout(const Shape& shape) {
  if (shape.rank() == 3) return {shape[1], shape[2]};
  const auto apart = [](std::int64_t a, std::int64_t b) {
    return std::abs(std::log(static_cast<double>(a) / static_cast<double>(b)));
  };
  const bool last = shape[3] < shape[1] && apart(shape[1], shape[2]) < apart(shape[2], shape[3]);
  return last ? ScoreLayout{shape[1], shape[2], shape[3], true} : ScoreLayout{shape[2], shape[3], shape[1]};
}

/// Whether one scale takes the input's sides to the map's, give or take the rounding and the borders of convolutions.
bool covers(const ScoreLayout& map, const Placement& input, DType dtype) {
  constexpr double coarsest_stride = 32;
  const auto height = static_cast<double>(map.height);
  const auto width = static_cast<double>(map.width);
  const double down = height / static_cast<double>(input.height);
  const double across = width / static_cast<double>(input.width);
  // Scores that are finer than the input are a picture, as from super-resolution, or a table.
  const bool is_finer = is_float(dtype) && std::min(down, across) > 1.25;
  const bool is_coarser = (height + 1) * coarsest_stride < static_cast<double>(input.height);
  return !is_finer && !is_coarser && std::min(height, width) > 1 &&
         std::abs(std::log(down / across)) < 0.03 + 1 / std::min(height, width);
}

/// Nothing unless the output is a map of the input. An input of no size is unknown.
std::optional<ScoreLayout> score_layout(const TensorType& type, const Placement& input) {
  const Shape& shape = type.shape;
  if (shape.rank() < 3 || shape.rank() > 4 || shape.count() == 0) return {};
  const ScoreLayout likelier = likelier_layout(shape);
  if (input.height < 1 || input.width < 1 || covers(likelier, input, type.dtype)) return likelier;
  if (shape.rank() == 3) return {};
  const ScoreLayout other = likelier.classes_last ? ScoreLayout{shape[2], shape[3], shape[1]}
                                                  : ScoreLayout{shape[1], shape[2], shape[3], true};
  // Any output can pass for a coarse map in one layout or the other, so this needs an exact stride.
  const bool is_exact = input.height % other.height == 0 && input.height / other.height * other.width == input.width;
  return is_exact && covers(other, input, type.dtype) ? std::optional(other) : std::nullopt;
}

/// One plane is either class numbers, or a score for class 1: a probability, or a logit if any is clearly negative.
void classify_plane(std::span<const float> values, std::span<std::int32_t> classes) {
  // An interpolated probability can overshoot its range a little.
  constexpr float overshoot = 0.25F;
  const bool numbers = std::ranges::all_of(values, [](float v) { return v >= -1 && v < 1e9F && v == std::floor(v); });
  const auto [least, most] = std::ranges::minmax(values);
  const bool logits = least < -overshoot;
  if (!numbers && !logits && most > 1 + overshoot) {
    fail(ErrorCode::unsupported,
         join("the output's values, from ", least, " to ", most, ", are not class numbers, probabilities or logits"),
         "a depth map or a picture is no segmentation");
  }
  std::ranges::transform(values, classes.begin(), [&](float value) {
    return static_cast<std::int32_t>(numbers ? std::max(value, 0.0F) : value > (logits ? 0 : 0.5) ? 1 : 0);
  });
}

/// The cell under the centre of an image's pixel, or -1 where a crop left the pixel out.
std::int64_t cell_under(std::int64_t pixel, double scale, double offset, std::int64_t input, std::int64_t cells) {
  const double share = ((static_cast<double>(pixel) + 0.5) * scale + offset) / static_cast<double>(input);
  if (!(share >= 0 && share < 1)) return -1;
  return std::min(static_cast<std::int64_t>(share * static_cast<double>(cells)), cells - 1);
}

}  // namespace

std::size_t find_segmentation(std::span<const TensorInfo> outputs, std::int64_t rows, const Placement& input) {
  const auto refuse = [&](std::string_view finding) {
    fail(ErrorCode::invalid_argument, join(finding, ": ", describe(outputs)),
         "choose an --output with scores or a class for each pixel; `ferrule detect -o` draws a detector's objects");
  };
  std::optional<std::size_t> first;
  ScoreLayout chosen;
  bool has_other_grids = false;
  bool has_table = false;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Shape& shape = outputs[i].type.shape;
    const std::optional<ScoreLayout> layout = score_layout(outputs[i].type, input);
    if (!layout || shape[0] != rows) {
      has_table |= shape.rank() == 3 || (shape.rank() == 2 && shape[1] == 4);
    } else if (!first) {
      first = i;
      chosen = *layout;
    } else {
      has_other_grids |= layout->height != chosen.height && chosen.height * 4 < input.height;
    }
  }
  if (!first) refuse(join("no output is a segmentation of an input of ", input.height, "x", input.width));
  if (has_table || has_other_grids) refuse("these outputs are a detector's, not a segmentation");
  return *first;
}

Tensor best_classes(const Tensor& output, std::int64_t row, const Placement& placement) {
  const std::optional<ScoreLayout> found = score_layout(output.type(), placement);
  if (!found || row < 0 || row >= output.shape()[0]) {
    fail(ErrorCode::invalid_shape, join("a ", output.type(), " tensor has no segmentation in row ", row),
         "pass [batch, classes, height, width], [batch, height, width, classes] or [batch, height, width], with the "
         "input's proportions");
  }
  const ScoreLayout layout = *found;
  const std::int64_t pixels = layout.height * layout.width;
  const Tensor reals = output.as(DType::f32);
  const auto scores = reals.values<const float>().subspan(row * pixels * layout.classes, pixels * layout.classes);
  if (std::ranges::any_of(scores, [](float score) { return std::isnan(score); })) {
    fail(ErrorCode::invalid_model, join("the ", output.type(), " scores of the segmentation hold NaN"),
         "`ferrule compare` finds the layer where that starts");
  }
  Tensor result(DType::i32, {layout.height, layout.width});
  const auto classes = result.values<std::int32_t>();
  if (layout.classes == 1) {
    classify_plane(scores, classes);
    return result;
  }
  const std::int64_t class_step = layout.classes_last ? 1 : pixels;
  for (std::int64_t i = 0; i < pixels; ++i) {
    const float* pixel = &scores[layout.classes_last ? i * layout.classes : i];
    for (std::int32_t c = 1; c < layout.classes; ++c) {
      if (pixel[c * class_step] > pixel[classes[i] * class_step]) classes[i] = c;
    }
  }
  return result;
}

Tensor draw_mask(const Tensor& image, const Tensor& classes, const Placement& placement) {
  if (classes.shape().rank() != 2 || classes.count() == 0) {
    fail(ErrorCode::invalid_shape, join("a ", classes.type(), " tensor is not a mask"),
         "pass a class for each pixel, as best_classes gives");
  }
  const Tensor cells = classes.as(DType::i32);
  const auto numbers = cells.values<const std::int32_t>();
  const std::int64_t columns = cells.shape()[1];
  const Pixels result = colour_copy(Pixels(image));
  for (std::int64_t y = 0; y < result.height; ++y) {
    const std::int64_t row = cell_under(y, placement.scale_y, placement.offset_y, placement.height, cells.shape()[0]);
    for (std::int64_t x = 0; row >= 0 && x < result.width; ++x) {
      const std::int64_t column = cell_under(x, placement.scale_x, placement.offset_x, placement.width, columns);
      if (column < 0 || numbers[row * columns + column] == 0) continue;
      std::uint8_t* pixel = result.at(y, x);
      for (const int tint : class_colour(numbers[row * columns + column])) {
        *pixel = (*pixel + tint) / 2;
        ++pixel;
      }
    }
  }
  return result.tensor;
}

}  // namespace ferrule::vision
