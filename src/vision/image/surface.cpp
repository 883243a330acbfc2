#include "vision/image/surface.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/image/image.hpp"

namespace ferrule::vision {
namespace {

using fragments::YuvWeights;

/// `chroma` has U and V for each pixel, so that the loop is vectorised.
[[gnu::always_inline]] inline void convert_row(const std::uint8_t* __restrict luma,
                                               const std::uint16_t* __restrict chroma, std::int64_t width,
                                               YuvWeights weights, std::uint8_t* __restrict target) {
  for (std::int64_t x = 0; x < width; ++x) {
    const fragments::Rgb colour = fragments::rgb_of(weights, luma[x], chroma[x] & 255, chroma[x] >> 8);
    for (int c = 0; c < 3; ++c) target[3 * x + c] = colour.at[c];
  }
}

/// Each pixel takes the chroma of its square, as in FFmpeg and OpenCV.
[[gnu::always_inline]] inline void convert(const Pixels& luma, const std::uint8_t* squares, YuvWeights weights,
                                           const Pixels& image) {
  const std::int64_t across = (luma.width + 1) / 2;
  std::vector<std::uint16_t> chroma(2 * across);
  for (std::int64_t y = 0; y < luma.height; ++y) {
    const std::uint8_t* row = squares + y / 2 * across * 2;
    for (std::int64_t x = 0; x < (y % 2 == 0 ? across : 0); ++x)
      chroma[2 * x] = chroma[2 * x + 1] = row[2 * x] | row[2 * x + 1] << 8;
    convert_row(luma.row(y), chroma.data(), luma.width, weights, image.row(y));
  }
}

#ifdef __x86_64__
/// SSE2 can neither multiply words nor interleave three colours.
[[gnu::target("avx2")]] void convert_with_avx2(const Pixels& luma, const std::uint8_t* squares, YuvWeights weights,
                                               const Pixels& image) {
  convert(luma, squares, weights, image);
}
#endif

}  // namespace

void check_surface(const Surface& surface) {
  check_image(surface.pixels);
  if (!surface.chroma) return;
  const Shape& shape = surface.pixels.shape();
  const TensorType expected{DType::u8, {(shape[0] + 1) / 2, (shape[1] + 1) / 2, 2}};
  if (shape[2] != 1 || surface.chroma.type() != expected || surface.chroma.memory() != surface.pixels.memory()) {
    fail(ErrorCode::invalid_argument,
         join("the luma ", surface.pixels.type(), " and the chroma ", surface.chroma.type(), " are not an NV12 frame"),
         join("pass one channel of luma, and ", expected, " in the same memory"));
  }
}

YuvWeights yuv_weights(const Surface& surface) {
  // The shares of red and of blue in luma.
  const auto [red, blue] = surface.matrix == ColourMatrix::bt709    ? std::pair(0.2126, 0.0722)
                           : surface.matrix == ColourMatrix::bt2020 ? std::pair(0.2627, 0.0593)
                                                                    : std::pair(0.299, 0.114);
  const double green = 1 - red - blue;
  const double chroma = surface.is_full_range ? 2 : 2 * 255.0 / 224;
  const auto fixed = [](double weight) { return static_cast<std::int32_t>(std::lround(weight * 65536)); };
  return {.black = surface.is_full_range ? 0 : 16,
          .luma = fixed(surface.is_full_range ? 1 : 255.0 / 219),
          .red_v = fixed(chroma * (1 - red)),
          .green_u = fixed(-chroma * (1 - blue) * blue / green),
          .green_v = fixed(-chroma * (1 - red) * red / green),
          .blue_u = fixed(chroma * (1 - blue))};
}

Tensor upright_view(const Tensor& plane, unsigned orientation) {
  if (orientation < 2 || orientation > 8) return plane;
  const std::array is_mirrored = {orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7,
                                  orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8};
  Strides steps = plane.strides();
  std::int64_t corner = 0;
  for (int axis = 0; axis < 2; ++axis) {
    if (!is_mirrored[axis]) continue;
    corner += (plane.shape()[axis] - 1) * steps[axis];
    steps[axis] = -steps[axis];
  }
  const Tensor mirrored = strided_view(plane, plane.shape(), steps, corner);
  return orientation >= 5 ? permuted_view(mirrored, Integers{1, 0, 2}) : mirrored;
}

Surface nv12_surface(const Tensor& planes, ColourMatrix matrix, bool is_full_range) {
  const Shape& shape = planes.shape();
  if (!planes || planes.dtype() != DType::u8 || !(shape.rank() == 2 || (shape.rank() == 3 && shape[2] == 1)) ||
      shape[0] % 3 != 0 || shape[1] % 2 != 0) {
    fail(ErrorCode::invalid_argument, join("a ", planes.type(), " tensor is not an NV12 frame"),
         "pass uint8[height * 3 / 2, width], with an even height and width");
  }
  const std::int64_t height = shape[0] / 3 * 2;
  const Strides& steps = planes.strides();
  return {strided_view(planes, {height, shape[1], 1}, {steps[0], steps[1], 1}),
          strided_view(planes, {height / 2, shape[1] / 2, 2}, {steps[0], 2 * steps[1], steps[1]}, height * steps[0]),
          matrix, is_full_range};
}

Tensor to_image(const Surface& surface) {
  check_surface(surface);
  if (!surface.chroma) return surface.pixels;
  const Pixels luma(surface.pixels);
  const Tensor chroma = surface.chroma.as(DType::u8);
  const Pixels image(luma.height, luma.width, 3);
  const YuvWeights weights = yuv_weights(surface);
  const std::uint8_t* const squares = chroma.values<const std::uint8_t>().data();
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    convert_with_avx2(luma, squares, weights, image);
    return image.tensor;
  }
#endif
  convert(luma, squares, weights, image);
  return image.tensor;
}

}  // namespace ferrule::vision
