// Images on their way into and out of a network. They are in the library ferrule_vision; docs/vision.md is its manual.
//
// An image is a host tensor of uint8[height, width, channels], with one channel (grey) or three (red, green, blue).
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/network.hpp"

namespace ferrule::vision {

/// Reads JPEG, PNG, WebP, TIFF, BMP or PNM as a viewer shows it: upright, with 8 bits a channel, and white behind
/// transparency.
FERRULE_API Tensor read_image(const std::string& path);
FERRULE_API Tensor decode_image(std::string_view bytes);
/// The path ends in .png, .jpg, .jpeg or .ppm.
FERRULE_API void write_image(const std::string& path, const Tensor& image);

/// How an image becomes a network's input, spelt as on the command line. An empty field has its default.
struct Preprocessing {
  /// `HEIGHTxWIDTH`, the length of the shorter side, `SHORTER..LONGEST`, `letterbox` or `letterbox-top-left`.
  /// Default: stretch to the input's size, if any.
  std::string resize;
  /// The `HEIGHTxWIDTH` or side of the centre that is kept. Default: the input's size.
  std::string crop;
  /// `bilinear` (the default) and `bicubic` smooth as they shrink, as in Pillow; `linear` does not, as in OpenCV.
  std::string filter;
  /// `rgb` (the default) or `bgr`. The mean and the scale follow this order.
  std::string channels;
  /// Subtracted from values of 0 to 255: one number, one for each channel, or what `mean_image` gives.
  std::string mean;
  /// Applied after the mean: one number or one for each channel. Fractions such as `1/255` work.
  std::string scale;
};

/// A Preprocessing::mean that differs from pixel to pixel, from a [channels, height, width] tensor.
FERRULE_API std::string mean_image(const Tensor& mean);
/// Entries for BuildOptions::metadata. Throws if a field is misspelt.
FERRULE_API Metadata to_metadata(const Preprocessing& settings);
/// `settings`, with its empty fields taken from an engine's or a network's metadata.
FERRULE_API Preprocessing with_stored(Preprocessing settings, const Metadata& metadata);
/// `settings`, with its empty fields taken from timm's config.json or Hugging Face's preprocessor_config.json.
FERRULE_API Preprocessing with_config(const Preprocessing& settings, const std::string& path);

/// Where an image lies in an input of `width` by `height`: input x = image x * scale_x + offset_x.
struct Placement {
  std::int64_t width = 0;
  std::int64_t height = 0;
  double scale_x = 1;
  double scale_y = 1;
  double offset_x = 0;
  double offset_y = 0;
};

/// Makes batches for one input, whose shape tells whether channels come first or last. Any thread may use it.
class FERRULE_API Preprocessor {
 public:
  explicit Preprocessor(const TensorInfo& input, const Preprocessing& settings = {});

  /// Throws unless the images come to one size.
  Tensor batch(std::span<const Tensor> images) const;
  /// What a batch of `rows` images of this size would be.
  TensorType type(std::int64_t rows, const Tensor& image) const;
  /// Fills one row of a batch in the caller's own dense host tensor.
  void fill(const Tensor& batch, std::int64_t row, const Tensor& image) const;
  Placement placement(const Tensor& image) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// The name of each class, from a file in any form that docs/cli.md lists. A class that it leaves out has an empty one.
FERRULE_API std::vector<std::string> read_labels(const std::string& path);

/// The best class of each pixel, as int32[height, width], from one row of a segmentation network's output. That holds
/// class numbers, scores with the classes first or last, or one score that is class 1 above a half. Throws if its
/// values are none of these, or if it does not have the proportions of the input that `placement` gives.
FERRULE_API Tensor best_classes(const Tensor& output, std::int64_t row = 0, const Placement& placement = {});
/// A copy of `image` tinted with a colour for each class but 0.
FERRULE_API Tensor draw_mask(const Tensor& image, const Tensor& classes, const Placement& placement);

}  // namespace ferrule::vision
