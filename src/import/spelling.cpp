#include "import/spelling.hpp"

#include <cstdlib>

#include "base/text.hpp"

namespace ferrule {

std::optional<std::string> resembling(const std::string& name, std::span<const std::string> known) {
  for (const std::string& near : nearest_names(name, known)) {
    // The nearest names include those that only contain it, or that it contains.
    if (std::abs(std::ssize(near) - std::ssize(name)) <= 2) return near;
  }
  return std::nullopt;
}

}  // namespace ferrule
