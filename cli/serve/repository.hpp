// The models that a command line names: files, and Triton's model repositories.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ferrule::serve {

struct ModelFile {
  std::string name;
  std::int64_t version = 1;
  std::string path;
  /// A repository's `max_batch_size`, if that is above 0.
  std::optional<std::int64_t> most_rows;
  /// Whether its configuration asks for `dynamic_batching`, and so vouches that rows are independent.
  bool is_declared_batchable = false;
};

/// Sorted by name and version. Throws if two would share both.
std::vector<ModelFile> find_models(const std::vector<std::string>& paths);

}  // namespace ferrule::serve
