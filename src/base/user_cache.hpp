// The folder in which a user's compiled kernels and tuning results are kept.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferrule {

/// From FERRULE_CACHE, else XDG_CACHE_HOME, else HOME. It need not exist.
std::string cache_folder();

/// Nothing if the file is absent or unreadable. Kernels are code, so a folder that another user could write to is
/// not read either.
std::optional<std::string> read_cached(std::string_view name);
/// Replaces the file in one step. Throws if the folder cannot be made private.
void write_cached(std::string_view name, std::string_view content);

}  // namespace ferrule
