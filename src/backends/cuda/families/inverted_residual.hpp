// Expanding, depthwise and projecting convolutions as one step. See kernels/inverted_residual.cuh.
#pragma once

#include "backends/cuda/families/operands.hpp"
#include "ops/convolution.hpp"

namespace ferrule {

/// Inputs: data, and then weights and an optional bias for each of a 1 x 1 convolution, `depthwise`, and another
/// 1 x 1. The first or the last of the three may be left out.
struct InvertedResidual {
  static constexpr std::string_view name = "InvertedResidual";
  static constexpr std::size_t expand_weights = 1;
  static constexpr std::size_t depthwise_weights = 3;
  static constexpr std::size_t project_weights = 5;
  Conv depthwise;
  Program after_expand;
  Program after_depthwise;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

namespace cuda {

struct ResidualSizes {
  std::int64_t images = 1;
  std::int64_t channels = 0;
  std::int64_t expanded = 0;
  /// 0 if nothing projects.
  std::int64_t filters = 0;
  std::vector<WindowAxis> axes;
  bool expands = true;

  std::int64_t taps() const { return axes[0].kernel * axes[1].kernel; }
  std::int64_t slices() const { return divide_up(expanded, 16); }
  std::int64_t terms() const { return expands ? divide_up(channels, 16) : 0; }
  /// The size of the kernel's Record.
  std::int64_t record_bytes() const {
    return (terms() + divide_up(filters, 16)) * 512 + (divide_up(taps(), 4) + (expands ? 2 : 1)) * 128;
  }
};

/// How the kernel divides its work. The names are those of its macros.
struct ResidualTiling {
  std::int64_t tile_y = 4;
  std::int64_t tile_x = 4;
  std::int64_t team_warps = 1;
  std::int64_t teams = 1;
  std::int64_t parts = 1;

  std::int64_t rounds = 1;
  std::int64_t span_y = 1;
  std::int64_t span_x = 1;
  std::int64_t input_tiles = 1;
  std::int64_t output_tiles = 1;
  std::int64_t pitch = 0;
  std::int64_t resident = 1;
  std::int64_t shared_bytes = 0;
  /// Microseconds.
  double cost = 0;

  friend bool operator==(const ResidualTiling&, const ResidualTiling&) = default;
};

/// A few that fit the device, the quickest first. There may be none.
std::vector<ResidualTiling> likely_tilings(const ResidualSizes& sizes, const Properties& properties);

/// The sizes with an image so large that no span is cut short. A tiling for those suits every image.
ResidualSizes with_large_image(ResidualSizes sizes);
/// `tiling` for another image: itself if its spans cover that, or else with whole spans if those fit the device.
std::optional<ResidualTiling> tiling_for(ResidualTiling tiling, const ResidualSizes& sizes,
                                         const Properties& properties);

/// Makes an InvertedResidual of each chain that should be quicker so.
void fuse_inverted_residuals(Graph& graph, const Properties& properties, Precision precision);

}  // namespace cuda
}  // namespace ferrule
