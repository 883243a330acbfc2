// The protobuf wire format, without a schema.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/elements.hpp"

namespace ferrule {

enum class WireType : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

/// Walks the fields of one message:
///
///     for (WireReader field(bytes, "NodeProto"); field.next();) {
///       if (field.number() == 3) name = field.bytes();
///     }
///
/// A field that is not asked for is skipped. Truncation, and asking for a type that the field does not have, throw
/// ErrorCode::corrupt_file. Every view points into the message, which must outlive it.
class WireReader {
 public:
  /// `kind` names the message in errors, and must outlive the reader.
  WireReader(std::string_view message, std::string_view kind) : rest_(message), kind_(kind) {}

  /// Moves to the next field. False at the end.
  bool next();
  std::uint32_t number() const { return number_; }
  WireType type() const { return type_; }

  /// Any integer type, bool or enumeration.
  std::int64_t integer() const;
  float real32() const;
  double real64() const;
  /// A string, bytes or a nested message.
  std::string_view bytes() const;

  /// Each adds the elements of a repeated field, packed or not.
  void append(Integers& integers) const;
  void append(std::vector<float>& floats) const;
  void append(Reals& doubles) const;

 private:
  void expect(WireType type) const;
  template <class Real>
  void append_fixed(std::vector<Real>& reals, WireType single) const;
  [[noreturn]] void refuse(std::string_view problem) const;

  std::string_view rest_;
  std::string_view kind_;
  std::uint32_t number_ = 0;
  WireType type_ = WireType::varint;
  std::uint64_t scalar_ = 0;
  std::string_view payload_;
};

/// How often field `number` occurs. It lets a limit be checked before anything is stored.
std::int64_t count_fields(std::string_view message, std::string_view kind, std::uint32_t number);

/// The first fields of what may be a message, for telling formats apart.
struct WireOutline {
  struct Field {
    std::uint32_t number = 0;
    WireType type = WireType::varint;
    std::uint64_t varint = 0;
    /// As much of a length-delimited field as there is.
    std::string_view bytes;
  };
  /// Includes a last field that is cut short.
  std::vector<Field> fields;
  /// The bytes end inside a field.
  bool is_cut_short = false;
  /// What follows the last of `fields` is not protobuf.
  bool is_malformed = false;

  bool has(std::uint32_t number, WireType type) const;
};

/// Looks at no more than `most` fields, and never throws.
WireOutline outline_message(std::string_view message, std::size_t most = 256);

}  // namespace ferrule
