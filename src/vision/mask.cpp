#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "vision/image.hpp"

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
ScoreLayout score_layout(const Shape& shape) {
  if (shape.rank() == 3) return {shape[1], shape[2]};
  const auto apart = [](std::int64_t a, std::int64_t b) {
    return std::abs(std::log(static_cast<double>(a) / static_cast<double>(b)));
  };
  const bool last = shape[3] < shape[1] && apart(shape[1], shape[2]) < apart(shape[2], shape[3]);
  return last ? ScoreLayout{shape[1], shape[2], shape[3], true} : ScoreLayout{shape[2], shape[3], shape[1]};
}

/// One plane is either class numbers, or a score for class 1: a probability, or a logit if it leaves [0, 1].
void classify_plane(std::span<const float> values, std::span<std::int32_t> classes) {
  const bool numbers = std::ranges::all_of(values, [](float v) { return v >= 0 && v < 1e9F && v == std::floor(v); });
  const bool logits = std::ranges::any_of(values, [](float value) { return value < 0; });
  std::ranges::transform(values, classes.begin(), [&](float value) {
    return numbers ? static_cast<std::int32_t>(value) : static_cast<std::int32_t>(value > (logits ? 0 : 0.5));
  });
}

/// The cell under the centre of an image's pixel, or -1 where a crop left the pixel out.
std::int64_t cell_under(std::int64_t pixel, double scale, double offset, std::int64_t input, std::int64_t cells) {
  const double share = ((static_cast<double>(pixel) + 0.5) * scale + offset) / static_cast<double>(input);
  if (!(share >= 0 && share < 1)) return -1;
  return std::min(static_cast<std::int64_t>(share * static_cast<double>(cells)), cells - 1);
}

}  // namespace

Tensor best_classes(const Tensor& output, std::int64_t row) {
  const Shape& shape = output.shape();
  if (shape.rank() < 3 || shape.rank() > 4 || output.count() == 0 || row < 0 || row >= shape[0]) {
    fail(ErrorCode::invalid_shape, join("a ", output.type(), " tensor has no segmentation in row ", row),
         "pass [batch, classes, height, width], [batch, height, width, classes] or [batch, height, width]");
  }
  const ScoreLayout layout = score_layout(shape);
  const std::int64_t pixels = layout.height * layout.width;
  const Tensor reals = output.as(DType::f32);
  const auto scores = reals.values<const float>().subspan(row * pixels * layout.classes, pixels * layout.classes);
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
