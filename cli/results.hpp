// What `run` does with outputs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "feed.hpp"

namespace ferrule::cli {

/// Outputs in the model's order.
using Results = std::vector<std::pair<std::string, Tensor>>;

/// Prints the best classes of outputs that are class scores, and a summary of the others.
void print_results(const Results& results, const Batch& batch, const std::vector<std::string>& labels,
                   const Arguments& arguments);

/// Draws the first output that is a segmentation over each image. With `to_folder`, `target` is a folder.
void write_masks(const Results& results, const Batch& batch, const std::string& target, bool to_folder);

/// Gathers tensors over batches, and writes them to a folder as NAME.npy.
class Archive {
 public:
  /// With no folder it does nothing.
  explicit Archive(std::string folder);

  void add(const std::string& name, const Tensor& tensor);
  /// Batches are joined if their shapes allow it, and are numbered if not.
  void write() const;

 private:
  std::string folder_;
  std::map<std::string, std::vector<Tensor>> parts_;
};

}  // namespace ferrule::cli
