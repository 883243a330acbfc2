#pragma once

#include <string>
#include <vector>

#include "ferrule/network.hpp"

namespace ferrule::vision {

/// At any line ending. Blank lines at the end are left out.
std::vector<std::string> lines_of(std::string_view text);

/// An entry for BuildOptions::metadata.
Metadata::value_type labels_entry(const std::vector<std::string>& labels);
/// The class names of labels_entry, else those that Ultralytics' exporter writes, else none.
std::vector<std::string> stored_labels(const Metadata& metadata);

}  // namespace ferrule::vision
