#include "import/wire.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/exception.hpp>
#include <protozero/varint.hpp>

#include "base/fail.hpp"

namespace ferrule {
namespace {

static_assert(std::endian::native == std::endian::little, "fixed-width fields are copied as they are");

enum class Outcome : std::uint8_t { read, cut_short, malformed };

Outcome take_varint(std::string_view& rest, std::uint64_t& value) {
  try {
    const char* position = rest.data();
    value = protozero::decode_varint(&position, rest.data() + rest.size());
    rest.remove_prefix(static_cast<std::size_t>(position - rest.data()));
    return Outcome::read;
  } catch (const protozero::end_of_buffer_exception&) {
    return Outcome::cut_short;
  } catch (const protozero::exception&) {
    return Outcome::malformed;
  }
}

/// Fixed-width payloads go to `field.bytes` too. `field.varint` holds the declared length of any payload.
Outcome take_field(std::string_view& rest, WireOutline::Field& field) {
  std::uint64_t key = 0;
  if (const Outcome outcome = take_varint(rest, key); outcome != Outcome::read) return outcome;
  if (key >> 3 == 0 || key >> 32 != 0) return Outcome::malformed;
  field.number = static_cast<std::uint32_t>(key >> 3);
  field.type = static_cast<WireType>(key & 7);
  if (field.type == WireType::varint) return take_varint(rest, field.varint);
  if (field.type == WireType::bytes) {
    if (const Outcome outcome = take_varint(rest, field.varint); outcome != Outcome::read) return outcome;
  } else if (field.type == WireType::fixed32 || field.type == WireType::fixed64) {
    field.varint = field.type == WireType::fixed32 ? 4 : 8;
  } else {
    return Outcome::malformed;
  }
  field.bytes = rest.substr(0, field.varint);
  rest.remove_prefix(field.bytes.size());
  return field.bytes.size() == field.varint ? Outcome::read : Outcome::cut_short;
}

std::string_view describe(WireType type) {
  if (type == WireType::varint) return "an integer";
  if (type == WireType::bytes) return "a string or message";
  return type == WireType::fixed32 ? "a 32-bit float" : "a 64-bit float";
}

template <class Real>
Real load(std::string_view bytes) {
  Real value = 0;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace

bool WireReader::next() {
  if (rest_.empty()) return false;
  WireOutline::Field field;
  const Outcome outcome = take_field(rest_, field);
  number_ = field.number;
  type_ = field.type;
  scalar_ = field.varint;
  payload_ = field.bytes;
  if (outcome == Outcome::malformed) refuse("is not valid protobuf");
  if (outcome == Outcome::cut_short) {
    fail(ErrorCode::corrupt_file,
         join("the data is cut short in field ", number_, " of a ", kind_,
              scalar_ > payload_.size() ? join(": it has ", payload_.size(), " of its ", scalar_, " bytes") : ""),
         "copy or download the file again, and compare its size with the original's");
  }
  return true;
}

void WireReader::refuse(std::string_view problem) const {
  fail(ErrorCode::corrupt_file, join("field ", number_, " of a ", kind_, " ", problem),
       "the file is damaged; copy it again in binary mode, or export it again");
}

void WireReader::expect(WireType type) const {
  if (type_ != type) refuse(join("holds ", describe(type_), " where ", describe(type), " belongs"));
}

std::int64_t WireReader::integer() const {
  expect(WireType::varint);
  return static_cast<std::int64_t>(scalar_);
}

float WireReader::real32() const {
  expect(WireType::fixed32);
  return load<float>(payload_);
}

double WireReader::real64() const {
  expect(WireType::fixed64);
  return load<double>(payload_);
}

std::string_view WireReader::bytes() const {
  expect(WireType::bytes);
  return payload_;
}

void WireReader::append(Integers& integers) const {
  if (type_ != WireType::bytes) {
    integers.push_back(integer());
    return;
  }
  for (std::string_view packed = payload_; !packed.empty();) {
    std::uint64_t value = 0;
    if (take_varint(packed, value) != Outcome::read) refuse("holds a broken list of integers");
    integers.push_back(static_cast<std::int64_t>(value));
  }
}

template <class Real>
void WireReader::append_fixed(std::vector<Real>& reals, WireType single) const {
  if (type_ != WireType::bytes) expect(single);
  if (payload_.size() % sizeof(Real) != 0) refuse(join("has ", payload_.size(), " bytes, which is no list of floats"));
  if (payload_.empty()) return;
  const std::size_t known = reals.size();
  reals.resize(known + payload_.size() / sizeof(Real));
  std::memcpy(reals.data() + known, payload_.data(), payload_.size());
}

void WireReader::append(std::vector<float>& floats) const { append_fixed(floats, WireType::fixed32); }
void WireReader::append(Reals& doubles) const { append_fixed(doubles, WireType::fixed64); }

std::int64_t count_fields(std::string_view message, std::string_view kind, std::uint32_t number) {
  std::int64_t count = 0;
  for (WireReader field(message, kind); field.next();) count += field.number() == number ? 1 : 0;
  return count;
}

bool WireOutline::has(std::uint32_t number, WireType type) const {
  return std::ranges::any_of(fields, [&](const Field& field) { return field.number == number && field.type == type; });
}

WireOutline outline_message(std::string_view message, std::size_t most) {
  WireOutline outline;
  while (!message.empty() && outline.fields.size() < most && !outline.is_cut_short && !outline.is_malformed) {
    WireOutline::Field field;
    const Outcome outcome = take_field(message, field);
    outline.is_cut_short = outcome == Outcome::cut_short;
    outline.is_malformed = outcome == Outcome::malformed;
    if (!outline.is_malformed && field.number != 0) outline.fields.push_back(field);
  }
  return outline;
}

}  // namespace ferrule
