// The values of flags, as this program and trtexec read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ferrule::cli {

/// A whole number from 0 on, and nothing else.
std::optional<std::int64_t> parse_count(std::string_view text);
/// Throws an error that names `flag`, which has its dashes.
std::int64_t parse_bounded(const std::string& flag, std::string_view text, std::int64_t least, std::int64_t most);
/// `wanted` says what would work.
[[noreturn]] void refuse_value(std::string_view flag, std::string_view text, std::string wanted);

}  // namespace ferrule::cli
