#pragma once

#include "arguments.hpp"

namespace ferrule::cli {

/// Whether `run` is given videos. Its other inputs may have any name, so a file must end as a video's does.
bool names_video(const std::vector<std::string>& inputs);
void run_on_video(const Arguments& arguments);

}  // namespace ferrule::cli
