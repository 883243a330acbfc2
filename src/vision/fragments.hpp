// The work before and after a detector as small networks, so that it runs on whichever device the detector does.
#pragma once

#include "vision/table_decoders.hpp"

namespace ferrule::vision {

/// The names of each fragment's only input and output.
constexpr const char* fragment_input = "x";
constexpr const char* fragment_output = "y";

/// Whether preparation_fragment can make this input, with the filter `linear` if it must resize.
bool can_prepare(const TensorInfo& input, const Settings& settings);

/// From RGB frames, uint8[batch, height, width, 3], to `input`. Each is resized to `resized`, and laid on grey with its
/// corner at `top` and `left`.
struct FrameGeometry {
  Size frame;
  Size resized;
  std::int64_t top = 0;
  std::int64_t left = 0;
};
Network preparation_fragment(const TensorInfo& input, const Settings& settings, const FrameGeometry& geometry);

/// From the table of `head` to that of `head.summarised()`.
Network summary_fragment(const ScoredRows& head);

}  // namespace ferrule::vision
