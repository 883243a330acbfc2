#pragma once

#include <optional>
#include <span>
#include <string>

namespace ferrule {

/// The known name that `name`, which is not known, is likely a slip for.
std::optional<std::string> resembling(const std::string& name, std::span<const std::string> known);

}  // namespace ferrule
