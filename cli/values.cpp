#include "values.hpp"

#include <charconv>

#include "ferrule/error.hpp"

namespace ferrule::cli {

std::optional<std::int64_t> parse_count(std::string_view text) {
  std::int64_t value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < 0) return std::nullopt;
  return value;
}

std::int64_t parse_bounded(const std::string& flag, std::string_view text, std::int64_t least, std::int64_t most) {
  const std::optional<std::int64_t> value = parse_count(text);
  if (value && *value >= least && *value <= most) return *value;
  refuse_value(flag, text, "give a whole number from " + std::to_string(least) + " to " + std::to_string(most));
}

void refuse_value(std::string_view flag, std::string_view text, std::string wanted) {
  const std::string message = "\"" + std::string(text) + "\" is not a value for " + std::string(flag);
  throw Exception({.code = ErrorCode::invalid_argument, .message = message, .hint = std::move(wanted)});
}

}  // namespace ferrule::cli
