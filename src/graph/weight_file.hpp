// A back end packs a copy of the weights. The originals are read again only for another packing, or to save the engine,
// so a large model keeps them in a temporary file that has no name.
#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// The file lasts as long as any constant in it. One thread adds to it, and any may read those constants.
class WeightFile {
 public:
  /// The same constant, deferred to the file. It stays as it is if it is small or in the first megabyte, or if the file
  /// would take memory itself or much of a disk.
  Constant hold(const Constant& constant);

 private:
  struct Descriptor;

  std::shared_ptr<const Descriptor> file_;
  std::int64_t offered_bytes_ = 0;
  std::int64_t written_bytes_ = 0;
};

/// Defers the graph's large constants to a WeightFile.
void move_weights_to_file(Graph& graph);

}  // namespace ferrule
