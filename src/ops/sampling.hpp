// Operators that read an image at positions that come from data. No position reaches outside the tensor.
#pragma once

#include <algorithm>

#include "graph/op.hpp"

namespace ferrule {

/// An element along one axis, and its share of a sample.
struct Tap {
  std::int64_t offset;
  double weight;
};

/// Inputs: data [N, C, spatial...] and a grid [N, outputs..., spatial axes] of positions, last axis first, in which
/// the data spans -1 to 1. The result is [N, C, outputs...].
struct GridSample {
  static constexpr std::string_view name = "GridSample";
  enum class Mode : std::uint8_t { linear, nearest, cubic };
  enum class Outside : std::uint8_t { zeros, border, reflection };
  Mode mode = Mode::linear;
  Outside outside = Outside::zeros;
  /// Whether -1 and 1 are the centres of the outermost elements, and not their edges.
  bool align_corners = false;
  /// The positions count elements from the centre of the first, and do not span -1 to 1.
  bool in_elements = false;

  static constexpr std::size_t most_taps = 4;
  /// Those of one coordinate of the grid. They are the start of `room`.
  std::span<Tap> taps(double position, std::int64_t extent, std::span<Tap, most_taps> room) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data [N, C, H, W], regions [R, 4] as x1, y1, x2, y2, and the image of each [R]. The result is
/// [R, C, height, width].
struct RoiAlign {
  static constexpr std::string_view name = "RoiAlign";
  /// `average` combines bilinear samples, and `max` takes the largest of their weighted terms. `whole_cells` is
  /// Fast R-CNN's pooling: the region is rounded, and each bin is the largest element it touches.
  enum class Mode : std::uint8_t { average, max, whole_cells };
  Mode mode = Mode::average;
  std::int64_t height = 1;
  std::int64_t width = 1;
  /// Along each side of a bin; 0 takes one for each element it spans.
  std::int64_t samples = 0;
  /// From the regions' units to elements.
  double scale = 1;
  /// Shifts regions by half an element. Without it they span at least one.
  bool half_pixel = true;

  /// A region along one axis of the image.
  struct Side {
    double from = 0;
    double to = 0;
    std::int64_t bins = 1;
    std::int64_t extent = 1;
  };
  std::int64_t most_taps(std::int64_t extent) const {
    return std::max(2 * samples, samples > 0 && mode != Mode::whole_cells ? 0 : 4 * extent + 16);
  }
  /// Those of one bin, whose weights add up to 1 for `average`. They are the start of `room`, which has `most_taps`.
  std::span<Tap> taps(const Side& side, std::int64_t bin, std::span<Tap> room) const;
  /// Throws unless each region's image is in the batch.
  static void check_images(std::span<const std::int64_t> images, std::int64_t batch);

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
