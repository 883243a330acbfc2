#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/unicode.hpp"

namespace ferrule {
namespace {

std::string lower_case(std::string_view text) {
  std::string result(text.substr(0, 256));
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Piece::Piece(const char* text) : text_(text) {}
Piece::Piece(std::string_view text) : text_(text) {}
Piece::Piece(const std::string& text) : Piece(std::string_view(text)) {}
Piece::Piece(char letter) : text_(1, letter) {}
Piece::Piece(double number) : text_(fmt::format("{:g}", number)) {}
Piece::Piece(DType dtype) : text_(to_string(dtype)) {}
Piece::Piece(const Shape& shape) : text_(to_string(shape)) {}
Piece::Piece(const TensorType& type) : text_(to_string(type)) {}
Piece::Piece(const std::vector<std::int64_t>& numbers) : text_(fmt::format("[{}]", fmt::join(numbers, ", "))) {}
Piece::Piece(std::uint64_t bits, bool is_signed)
    : text_(is_signed ? std::to_string(static_cast<std::int64_t>(bits)) : std::to_string(bits)) {}
Piece::~Piece() = default;

std::string join_pieces(std::initializer_list<Piece> pieces) {
  std::string result;
  for (const Piece& piece : pieces) result += piece.text();
  return result;
}

std::string quote(std::string_view name) {
  constexpr std::size_t longest = 300;
  return join('"', printable(name.substr(0, longest)), name.size() > longest ? "...\"" : "\"");
}

std::string quote_all(std::span<const std::string> names, std::size_t most) {
  std::string result;
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i) {
    if (i > 0) result += i + 1 == names.size() ? " and " : ", ";
    result += quote(names[i]);
  }
  return names.size() > most ? join(result, " and ", names.size() - most, " more") : result;
}

std::vector<std::string> nearest_names(std::string_view wanted, std::span<const std::string> names) {
  const std::string target = lower_case(wanted);
  std::vector<std::pair<std::size_t, std::size_t>> ranked;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string name = lower_case(names[i]);
    const std::size_t distance = edit_distance(target, name);
    const bool contains = std::min(name.size(), target.size()) >= 3 &&
                          (name.find(target) != std::string::npos || target.find(name) != std::string::npos);
    if (contains || distance <= std::max<std::size_t>(2, target.size() / 3)) ranked.emplace_back(distance, i);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> result;
  for (std::size_t i = 0; i < std::min<std::size_t>(ranked.size(), 3); ++i) result.push_back(names[ranked[i].second]);
  return result;
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return join(bytes, " bytes");
  auto amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}iB", amount, "KMGTPE"[unit]);
}

}  // namespace ferrule
