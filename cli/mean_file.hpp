#pragma once

#include <string>

namespace ferrule::cli {

/// A Preprocessing::mean, from a .npy file or from Caffe's .binaryproto.
std::string read_mean_file(const std::string& path);

}  // namespace ferrule::cli
