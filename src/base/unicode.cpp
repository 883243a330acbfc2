#include "base/unicode.hpp"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <locale>

#include "base/fail.hpp"

namespace ferrule {
namespace {

using namespace std::string_view_literals;

/// By the byte-order mark alone.
const char* encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ? "UTF-16" : "UTF-8";
}

/// Decodes up to the first fault, and leaves the rest in `bytes`.
std::string take_text(std::string_view& bytes) {
  std::string text(bytes.size() / 2 * 3 + 1, '\0');
  iconv_t converter = iconv_open("UTF-8", encoding_of(bytes));
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return {};
  char* source = const_cast<char*>(bytes.data());
  char* target = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter, &source, &unread, &target, &room);
  iconv_close(converter);
  bytes.remove_prefix(bytes.size() - unread);
  text.resize(text.size() - room);
  return text.starts_with("\uFEFF") ? text.substr(3) : text;
}

bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/// The number of bytes in the first character, or 0 if they are not UTF-8.
std::size_t first_character(std::string_view text, char32_t& code) {
  static const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* start = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* next = start;
  char32_t* end = &code;
  std::mbstate_t state{};
  utf8.in(state, start, start + text.size(), next, &code, &code + 1, end);
  return end == &code ? 0 : static_cast<std::size_t>(next - start);
}

}  // namespace

void append_utf8(std::string& text, std::uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int followers = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xFF80U >> followers) | (code >> (6 * followers) & 0x3FU));
  for (int i = followers - 1; i >= 0; --i) text += static_cast<char>(0x80U | (code >> (6 * i) & 0x3FU));
}

bool is_wide_text(std::string_view bytes) { return encoding_of(bytes) != "UTF-8"sv; }

std::string decode_start(std::string_view bytes) { return take_text(bytes); }

void refuse_zero_bytes() {
  fail(ErrorCode::wrong_format,
       "the file has zero bytes, so it is not text, or is UTF-16 or UTF-32 with no byte-order mark",
       "save it as UTF-8, as with: iconv -f UTF-16LE -t UTF-8 FILE");
}

std::string decode_text(std::string_view bytes) {
  std::string_view rest = bytes;
  std::string text = take_text(rest);
  // Some editors end a file with zeros.
  text.erase(text.find_last_not_of('\0') + 1);
  if (text.find('\0') != std::string::npos) refuse_zero_bytes();
  if (rest.empty()) return text;
  const auto line = 1 + std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
  fail(ErrorCode::wrong_format,
       fmt::format("the text cannot be read as {}: line {} has the byte 0x{:02X}", encoding_of(bytes), line,
                   static_cast<unsigned char>(rest[0])),
       is_wide_text(bytes) ? "it is cut short or is not text; copy it again, or save it as UTF-8"
                           : "save it as UTF-8; from a Windows code page: iconv -f WINDOWS-1252 -t UTF-8 FILE");
}

std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    char32_t code = byte;
    const std::size_t length = byte < 0x80 ? 1 : first_character(text, code);
    if (length == 0 || (byte < 0x20 && kept.find(text[0]) == std::string_view::npos)) {
      result += fmt::format("\\x{:02x}", byte);
    } else if (byte >= 0x20 && is_control(code)) {
      // JSON spells it so too, and therefore stays valid.
      result += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(code));
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

}  // namespace ferrule
