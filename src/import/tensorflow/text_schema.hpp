// Turns protobuf text into the wire format, so that a format with both forms needs one reader.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ferrule::tensorflow {

/// Every nested message gains a field of this number that holds its line in the text.
inline constexpr std::uint32_t line_field = 2047;

struct SchemaField {
  enum class Kind : std::uint8_t { integer, boolean, real32, real64, bytes, enumerator, message };
  std::string_view message;
  std::string_view name;
  std::uint32_t number = 0;
  Kind kind = Kind::integer;
  /// For a message, its type. No type may contain itself.
  std::string_view type;
};

struct Schema {
  /// Those of the root message come first. The first of the type `node` holds the graph's nodes.
  std::span<const SchemaField> fields;
  std::optional<std::int64_t> (*enumerator)(std::string_view name);
};

/// Fields that the schema lacks are left out.
std::string text_to_wire(std::string_view text, const Schema& schema);

}  // namespace ferrule::tensorflow
