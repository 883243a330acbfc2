// Expanding, depthwise and projecting convolutions as one step. See kernels/inverted_residual.cuh.
#pragma once

#include "backends/cuda/families/operands.hpp"
#include "ops/convolution.hpp"

namespace ferrule {

/// A 1 x 1 convolution, a depthwise one and another 1 x 1, of which the first or the last may be left out. They are all
/// Convs, or all QuantisedProducts of integers. Inputs: data, and then for each its weights, an optional bias, and for
/// codes its scales.
struct InvertedResidual {
  static constexpr std::string_view name = "InvertedResidual";
  enum Layer : std::uint8_t { expand, depthwise, project };
  std::array<Op, 3> layers = {Conv{}, Conv{}, Conv{}};
  Program after_expand;
  Program after_depthwise;

  static constexpr std::size_t weights_of(Layer layer) { return 1 + 3 * std::size_t{layer}; }
  std::vector<WindowAxis> axes(const Shape& data, const Shape& depthwise_weights) const;
  /// Of the layer's input.
  std::int64_t zero_point(Layer layer) const;

  void fields(Fields& field) const;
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
  bool is_quantised = false;

  std::int64_t element_bytes() const { return is_quantised ? 1 : 2; }
  std::int64_t taps() const { return axes[0].kernel * axes[1].kernel; }
  std::int64_t slices() const { return divide_up(expanded, 16); }
  std::int64_t terms() const { return expands ? divide_up(channels * element_bytes(), 32) : 0; }
  /// The size of the kernel's Record.
  std::int64_t record_bytes() const {
    const std::int64_t constants = (expands ? 2 : 1) * (is_quantised ? 256 : 128);
    return terms() * 512 + divide_up(filters, 16) * 256 * element_bytes() +
           divide_up(taps() * element_bytes(), 8) * 128 + constants;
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

/// The kernel's Records, and the table that starts and scales the projection's sums.
Place records_of(const Step& step, const ResidualSizes& sizes);
Place projection_table_of(const Step& step, const ResidualSizes& sizes);

/// Makes an InvertedResidual of each chain that should be quicker so.
void fuse_inverted_residuals(Graph& graph, const Rewriting& rewriting);

}  // namespace cuda
}  // namespace ferrule
