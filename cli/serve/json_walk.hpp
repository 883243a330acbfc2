// JSON read as a stream of values, so that a large array takes no memory.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace ferrule::serve {

/// A member of an object, or an element of an array.
struct JsonStep {
  std::string key;
  /// Negative in an object.
  std::int64_t index = -1;
};

using JsonPath = std::span<const JsonStep>;
/// An integer is signed only if it is negative.
using JsonScalar = std::variant<std::nullptr_t, bool, std::int64_t, std::uint64_t, double, std::string_view>;

/// Calls `visit` for each value that is no array or object. Throws ErrorCode::invalid_argument for bad or deep JSON.
void walk_json(std::string_view text, const std::function<void(JsonPath, const JsonScalar&)>& visit);

/// Such as `inputs[0].shape[2]`.
std::string to_string(JsonPath path);

}  // namespace ferrule::serve
