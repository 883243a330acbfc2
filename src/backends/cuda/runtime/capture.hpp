// What a caller's CUDA graph needs of Ferrule. A graph keeps bare addresses, and may outlive the engine.
#pragma once

#include <memory>
#include <optional>

#include "backends/cuda/runtime/driver.hpp"

namespace ferrule::cuda {

/// A graph that is being captured.
struct Capture {
  /// Both are null where the driver, before CUDA 11.3, cannot tie an object's life to a graph's.
  Handle graph = nullptr;
  std::uint64_t id = 0;
};

/// Nothing if `stream` is not capturing.
std::optional<Capture> capture_of(Handle stream);

/// Keeps `object` until the graph and all executables made from it are destroyed and have finished running.
void keep_for_graph(Handle graph, std::shared_ptr<const void> object);

/// Lets go of what was kept for graphs that are gone. The driver reports them on a thread that must not call it.
void release_for_dead_graphs() noexcept;

}  // namespace ferrule::cuda
