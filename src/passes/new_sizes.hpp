// Inputs whose extents are not those that the model declares.
#pragma once

#include <array>
#include <atomic>

#include "graph/graph.hpp"

namespace ferrule {

struct ChangedAxis {
  std::size_t input = 0;
  int axis = 0;
  std::int64_t declared = 0;
  std::int64_t given = 0;
  /// The batch is axis 0, or else an axis declared as 1; in other inputs, whatever changes in the same way.
  bool is_batch = false;
};

/// The axes on which `inputs` contradict what `graph` declares.
std::vector<ChangedAxis> changed_axes(const Graph& graph, std::span<const TensorType> inputs);

/// Shows, for one graph, that it holds no constant made for the declared extents. It remembers what it has shown for
/// all sizes, and any thread may use it.
class SizeCheck {
 public:
  /// Throws an error that names a node which may depend on an extent that these concrete types change. The batch is
  /// left to `specialise`.
  void operator()(const Graph& graph, const Types& inputs) const;

 private:
  /// Hashes of the sets of axes that may change together.
  mutable std::array<std::atomic<std::uint64_t>, 16> shown_{};
};

/// The same check, for inputs of which no changed axis is a batch after all.
void check_without_batch(const Graph& graph, const Types& inputs);

}  // namespace ferrule
