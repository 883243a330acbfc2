#pragma once

#include <functional>
#include <span>
#include <string>

#include "ferrule/engine.hpp"
#include "vision/video/video.hpp"

namespace ferrule::cli {

/// A few frames take turns, so each field still holds what an earlier picture of its source left in it.
struct Frame {
  /// Its source's place among the sources.
  std::size_t source = 0;
  /// Its place in the source, so a dropped frame leaves a gap.
  std::int64_t index = 0;
  /// Empty for a frame of a video.
  std::string path;
  vision::FrameTiming timing;
  /// On the host or on the GPU.
  vision::Surface surface;
  Tensors inputs;
  Tensors outputs;
};

struct FrameSource {
  /// Fills a frame, up to its inputs. False at the end, or once it is told to stop.
  std::function<bool(Frame&, const vision::StopCheck&)> read;
  /// Whether a frame that still waits for the model gives way to a newer one.
  bool drops_stale = false;
};

/// Runs each source, `infer` and `present` on threads of their own, until the sources end or Ctrl-C is pressed. `infer`
/// gets all the frames that wait for it. When any part fails, the frames that are past it are finished before its error
/// is thrown. With `infers_twice`, two calls of `infer` may overlap.
void run_pipeline(const std::vector<FrameSource>& sources, const std::function<void(std::span<Frame* const>)>& infer,
                  const std::function<void(const Frame&)>& present, bool infers_twice = false);

}  // namespace ferrule::cli
