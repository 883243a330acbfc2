// What `run` does with outputs.
#pragma once

#include <string>
#include <vector>

#include "feed.hpp"

namespace ferrule::cli {

/// Outputs in the model's order.
using Results = std::vector<std::pair<std::string, Tensor>>;

/// Throws if the outputs are all class scores, and none has one for each of the labels from the file `path`.
void check_labels_fit(const std::vector<TensorInfo>& outputs, std::size_t labels, const std::string& path);

/// Prints the best classes of outputs that are class scores, and a summary of the others.
void print_results(const Results& results, const Batch& batch, const std::vector<std::string>& labels,
                   const Arguments& arguments);

}  // namespace ferrule::cli
