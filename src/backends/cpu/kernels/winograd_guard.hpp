// Winograd's transforms mix all the pixels of a tile, so each output's rounding error follows the tile's loudest pixel,
// whether or not its filter reaches that one. This keeps the error in proportion to what the filter does reach.
//
// A pixel's level is its largest magnitude in any channel. A tile is doubtful if its top level is huge or not a number,
// or if some output's window lacks two pixels within a factor of 16 of it; a single one might lie under a zero
// weight. Direct sums replace a doubtful tile's results.
#pragma once

#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/epilogue.hpp"
#include "backends/cpu/kernels/winograd_tiles.hpp"

namespace ferrule::cpu {

/// What the weights of a Conv allow. It keeps them packed, and is itself shared for as long as anything holds it.
struct FilterSurvey {
  PackedWeights weights;
  /// Whether every filter, unless it is all zeros, sees all of its window: no tap and no channel is zero throughout,
  /// few single weights are, and none is huge. Only then do the pixels' levels tell what it reaches.
  bool is_dense = false;
};
std::shared_ptr<const FilterSurvey> survey_filters(const Step& step, const Device& device);

class TileGuard {
 public:
  /// `step` is the model's convolution, before any folding. The plan must outlive this.
  TileGuard(const Step& step, const Device& device, const WinogradPlan& plan);

  /// Sets a flag for each tile of the run. `image` is what the plan reads, and `spare` has room for the run's pixels.
  void inspect(const float* image, Index pitch, const Run& run, std::uint8_t* doubtful, float* spare) const;

  /// The scratch memory of `recompute`, for each thread.
  Index thread_floats() const { return thread_share(patch_rows_ * patch_columns_ * patch_pitch_); }
  /// Overwrites the outputs of the tiles whose flags are set. It leaves to the caller what the epilogue does not do in
  /// registers if the columns are dilated.
  void recompute(const Call& call, const Epilogue& epilogue, const std::uint8_t* doubtful, float* scratch) const;

 private:
  bool is_doubtful(const std::int32_t* levels, const Footprint& read, Index start, Index inputs, Index rows,
                   Index columns) const;
  void gather_patch(const float* input, const Run& tile, float* patch) const;
  void recompute_tile(const Call& call, const Epilogue& epilogue, const Run& tile, float* patch) const;

  const Routines* simd_;
  const WinogradPlan& plan_;
  std::shared_ptr<const FilterSurvey> survey_;
  std::vector<WindowAxis> axes_;
  Layout input_;
  /// The pixels of the plan's image that lie wholly under a filter.
  Index window_rows_;
  Index window_columns_;
  /// A patch is a copy of one tile's inputs, with its padding and without the gaps of a dilation.
  Index patch_rows_;
  Index patch_columns_;
  Index patch_pitch_;
  Integers depth_offsets_;
  Blocking blocking_;
};

}  // namespace ferrule::cpu
