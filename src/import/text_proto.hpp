// Protobuf's text format, read without a schema.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/elements.hpp"

namespace ferrule {

/// A field with its value, or a whole file. `name: [a, b]` becomes two fields. An accessor that finds the wrong
/// kind of value throws an error that gives the line and column.
struct TextField {
  enum class Kind : std::uint8_t {
    message,
    string,  ///< `value` has its escapes resolved, and may hold any bytes
    word,    ///< a number or an enumerator, as written
  };
  Kind kind = Kind::message;
  /// Of the name, from 1.
  std::int64_t line = 0;
  std::int64_t column = 0;
  std::string name;
  std::string value;
  std::vector<TextField> fields;

  // This field's own value.
  std::int64_t as_integer() const;
  /// Also takes the upper half of the unsigned range, which wraps.
  std::int64_t as_integer_bits() const;
  double as_real() const;
  bool as_bool() const;
  /// A string or a word.
  const std::string& as_text() const;
  /// An enumerator's number. `choices` names the numbers from 0; an empty name leaves a gap.
  std::size_t as_choice(std::span<const std::string_view> choices) const;

  // Fields of this message that occur at most once. Repeating one with another value is an error.
  /// Null if absent.
  const TextField* find(std::string_view field) const;
  /// An empty message if absent.
  const TextField& message(std::string_view field) const;
  const TextField& required(std::string_view field) const;
  std::int64_t integer(std::string_view field, std::int64_t otherwise = 0) const;
  double real(std::string_view field, double otherwise = 0) const;
  bool boolean(std::string_view field, bool otherwise = false) const;
  std::string text(std::string_view field, std::string_view otherwise = {}) const;
  std::size_t choice(std::string_view field, std::initializer_list<std::string_view> choices,
                     std::size_t otherwise = 0) const;

  // Repeated fields of this message, in the file's order.
  bool has(std::string_view field) const;
  std::vector<const TextField*> all(std::string_view field) const;
  Integers integers(std::string_view field) const;
  Reals reals(std::string_view field) const;
  std::vector<std::string> texts(std::string_view field) const;

  /// Throws ErrorCode::invalid_model at this field's line and column.
  [[noreturn]] void refuse(std::string problem, std::string hint = {}) const;
};

/// Reads UTF-8, or UTF-16 or UTF-32 that has a byte-order mark, with any line ends. Blocks with a name in
/// `node_names` count towards the limit on nodes.
TextField parse_text_proto(std::string_view bytes, std::initializer_list<std::string_view> node_names = {});

/// The name of the first field, if `bytes` (the start of a file is enough) begin as a text message does; else empty.
std::string first_text_field(std::string_view bytes);

}  // namespace ferrule
