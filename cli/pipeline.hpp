#pragma once

#include <functional>
#include <string>

#include "ferrule/engine.hpp"
#include "vision/process.hpp"

namespace ferrule::cli {

/// A few frames take turns, so each field still holds what an earlier picture left in it.
struct Frame {
  /// Its place in the source, so a dropped frame leaves a gap.
  std::int64_t index = 0;
  /// Empty for a frame of a video.
  std::string path;
  Tensor image;
  Tensors inputs;
  Tensors outputs;
};

/// Fills a frame. False at the end, or once it is told to stop.
using FrameSource = std::function<bool(Frame&, const vision::StopCheck&)>;
using Stage = std::function<void(Frame&)>;

/// Runs the source and each stage on a thread of its own, until the source ends or Ctrl-C is pressed. When one fails,
/// the frames that are past it are finished before its error is thrown. With `drops_stale`, a stage other than the
/// last takes the newest frame that waits for it.
void run_pipeline(const FrameSource& source, const std::vector<Stage>& stages, bool drops_stale);

}  // namespace ferrule::cli
