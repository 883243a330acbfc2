#include "base/unicode.hpp"

namespace ferrule {

using namespace std::string_view_literals;

void append_utf8(std::string& text, std::uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int followers = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xFF80U >> followers) | (code >> (6 * followers) & 0x3FU));
  for (int i = followers - 1; i >= 0; --i) text += static_cast<char>(0x80U | (code >> (6 * i) & 0x3FU));
}

std::optional<std::string> from_wide_text(std::string_view bytes) {
  if (bytes.size() < 4) return std::nullopt;
  const bool big_endian = bytes[0] == 0 || bytes.starts_with("\xFE\xFF");
  if (!big_endian && bytes[1] != 0 && !bytes.starts_with("\xFF\xFE")) return std::nullopt;
  const std::size_t width = bytes.substr(big_endian ? 0 : 2, 2) == "\0\0"sv ? 4 : 2;
  std::string text;
  std::uint32_t high_surrogate = 0;
  for (std::size_t at = 0; at + width <= bytes.size(); at += width) {
    std::uint32_t code = 0;
    for (std::size_t i = 0; i < width; ++i) {
      code = code << 8 | static_cast<unsigned char>(bytes[at + (big_endian ? i : width - 1 - i)]);
    }
    if (code >> 10 == 0x36) {
      high_surrogate = code;
    } else {
      append_utf8(text, code >> 10 == 0x37 ? 0x10000 + ((high_surrogate & 0x3FFU) << 10 | (code & 0x3FFU)) : code);
    }
  }
  return text;
}

}  // namespace ferrule
