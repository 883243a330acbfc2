#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "vision/image/image.hpp"

namespace ferrule::vision {

struct Size {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const Size&) const = default;
};

/// A Preprocessing, parsed.
struct Settings {
  std::optional<Size> resize;
  std::int64_t shorter_side = 0;
  /// With a limit on the longer side, an image is never cropped: an input of fixed size stretches it.
  std::int64_t longest_side = 0;
  bool letterbox = false;
  /// Whether a letterbox has all its margin below and to the right, as YOLOX's does.
  bool top_left = false;
  std::optional<Size> crop;
  Filter filter = Filter::bilinear;
  bool bgr = false;
  /// Channel after channel, each of `mean_size`.
  std::vector<float> mean{0};
  Size mean_size{1, 1};
  std::vector<float> scale{1};
};

Settings parse_settings(const Preprocessing& text);
/// Throws unless the input's type can hold what the mean and the scale make of every pixel.
void check_pixels_fit(const TensorInfo& input, const Settings& settings);

/// Numbers or fractions between commas. Nothing if any is misspelt or not finite.
std::optional<std::vector<float>> parse_numbers(std::string_view text);

/// The parts between separators, without spaces at their ends.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Of ASCII letters only.
std::string lower_case(std::string_view text);

}  // namespace ferrule::vision
