#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ferrule {

void append_utf8(std::string& text, std::uint32_t code);

/// UTF-16 or UTF-32 as UTF-8, or nothing if `bytes` are neither. Without a mark, the zeros in the first character
/// tell, if it is ASCII.
std::optional<std::string> from_wide_text(std::string_view bytes);

}  // namespace ferrule
