// Outputs that are images, as from super-resolution, style transfer and depth estimation.
#pragma once

#include <optional>
#include <string>

#include "vision/input/settings.hpp"

namespace ferrule::vision {

/// Whether each of `rows` rows is a grey or colour image.
bool is_picture(const TensorType& output, std::int64_t rows);

/// Turns one model's outputs into images. It keeps the range of values that it chooses for the first, so that a video
/// does not flicker.
class PictureMaker {
 public:
  /// `range` is the values of black and of white, if the user has given them.
  PictureMaker(const Preprocessing& settings, bool has_colour_input, std::optional<std::array<float, 2>> range);

  /// One row of `output`, which was made from `image`, without the margins of a letterbox.
  Tensor make(const Tensor& output, std::int64_t row, const Tensor& image, const Placement& placement);
  /// How values became pixels, for a note.
  const std::string& description() const { return description_; }

 private:
  /// pixel = value * gain + offset, for each of the output's channels.
  struct Levels {
    std::array<float, 3> gain;
    std::array<float, 3> offset;
  };

  static Levels between(float black, float white);
  static Pixels to_pixels(const Tensor& values, const Levels& levels, bool bgr);
  Levels choose_levels(const Tensor& values, float least, float most, const Tensor& image);

  Settings settings_;
  bool has_colour_input_;
  std::optional<Levels> levels_;
  std::string description_;
};

}  // namespace ferrule::vision
