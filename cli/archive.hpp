// The folders of --save and --save-input.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule::cli {

/// Writes tensors to a folder as NAME.npy, batch by batch. It keeps none in memory, and its files are always valid.
class Archive {
 public:
  /// Makes the folder, and claims a file for each of `names`. With no folder it does nothing.
  Archive(std::string folder, std::string option, const std::vector<std::string>& names, bool has_batches);

  /// Batches are joined while their shapes allow it, and are all numbered if not.
  void add(const std::string& name, const Tensor& tensor);

 private:
  struct Entry {
    std::string path;
    /// A numbered file's path up to its number.
    std::string prefix;
    /// The type of each batch so far, as runs of equal ones.
    std::vector<std::pair<TensorType, std::int64_t>> joined;
    std::int64_t batches = 0;
    bool is_numbered = false;
  };

  void claim(const std::string& path, const std::string& name);
  void write_numbered(const std::string& name, Entry& entry, const Tensor& tensor);
  void split(const std::string& name, Entry& entry);

  std::string folder_;
  std::string option_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> claimed_;
};

}  // namespace ferrule::cli
