// Questions about files and folders that several commands ask.
#pragma once

#include <string>
#include <vector>

#include "api/file_guard.hpp"

namespace ferrule::cli {

/// The program's one guard. It already knows the model's files, the plugins, the labels and the mean.
FileGuard& file_guard();

/// Enough to tell the format. Throws if the file cannot be read.
std::string first_bytes(const std::string& path);
/// By its content or its name, so that a damaged image is reported as one.
bool is_image_file(const std::string& path);
/// Sorted by name. Throws if there are none.
std::vector<std::string> images_in(const std::string& folder);
void make_folder(const std::string& folder);
/// Where in `folder` the picture that is drawn over the image `source` goes.
std::string picture_path(const std::string& folder, const std::string& source);

}  // namespace ferrule::cli
