// Bytes as text, and text that is safe to show.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ferrule/export.hpp"

namespace ferrule {

void append_utf8(std::string& text, std::uint32_t code);

/// Whether `bytes` start with the byte-order mark of UTF-16 or UTF-32.
bool is_wide_text(std::string_view bytes);
/// Such a file, or one in UTF-8, as UTF-8 with no mark. Throws, naming the cause, if it is neither.
std::string decode_text(std::string_view bytes);
/// The same, as far as the first fault.
std::string decode_start(std::string_view bytes);
/// The error for a text file that has a zero among its characters.
[[noreturn]] void refuse_zero_bytes();

/// `text` with escapes such as `\x1b` and `\u202e` for whatever could drive a terminal or reorder a line: controls
/// other than those in `kept`, bidirectional marks, and bytes that are not UTF-8. Exported for Ferrule's own programs.
FERRULE_API std::string printable(std::string_view text, std::string_view kept = {});

}  // namespace ferrule
