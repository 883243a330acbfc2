// The typed accessors of TextField.
#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>

#include "base/fail.hpp"
#include "import/text_proto.hpp"

namespace ferrule {
namespace {

[[noreturn]] void refuse_value(const TextField& field, std::string_view wanted, std::string hint = {}) {
  constexpr std::size_t most_shown = 60;
  const std::string found = field.kind == TextField::Kind::message
                                ? "a block in braces"
                                : join(field.kind == TextField::Kind::string ? "the string " : "",
                                       quote(std::string_view(field.value).substr(0, most_shown)));
  field.refuse(join(quote(field.name), " must be ", wanted, ", not ", found), std::move(hint));
}

struct Magnitude {
  std::uint64_t value = 0;
  bool negative = false;
};

/// Decimal, hexadecimal or octal, as in C.
std::optional<Magnitude> read_magnitude(const TextField& field) {
  if (field.kind != TextField::Kind::word) return std::nullopt;
  std::string_view digits = field.value;
  Magnitude number{.negative = digits.starts_with('-')};
  if (number.negative || digits.starts_with('+')) digits.remove_prefix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  if (digits.starts_with("0x") || digits.starts_with("0X")) {
    base = 16;
    digits.remove_prefix(2);
  }
  const char* const last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number.value, base);
  return error == std::errc() && end == last ? std::optional(number) : std::nullopt;
}

std::int64_t read_integer(const TextField& field, std::uint64_t largest) {
  const std::optional<Magnitude> number = read_magnitude(field);
  if (!number || number->value > (number->negative ? std::uint64_t{1} << 63 : largest)) {
    refuse_value(field, "a whole number within 64 bits");
  }
  return static_cast<std::int64_t>(number->negative ? 0 - number->value : number->value);
}

void expect_message(const TextField& field) {
  if (field.kind != TextField::Kind::message) refuse_value(field, "a block in braces");
}

}  // namespace

void TextField::refuse(std::string problem, std::string hint) const {
  Error error{.code = ErrorCode::invalid_model, .message = std::move(problem), .hint = std::move(hint)};
  if (line > 0) error.places.push_back(join("at line ", line, ", column ", column));
  if (error.hint.empty()) error.hint = "correct that field";
  throw Exception(std::move(error));
}

std::int64_t TextField::as_integer() const { return read_integer(*this, std::numeric_limits<std::int64_t>::max()); }
std::int64_t TextField::as_integer_bits() const {
  return read_integer(*this, std::numeric_limits<std::uint64_t>::max());
}

double TextField::as_real() const {
  std::string_view digits = value;
  if (digits.starts_with('+')) digits.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  const std::string_view rest = digits.substr(static_cast<std::size_t>(end - digits.data()));
  if (kind != Kind::word || error != std::errc() || !(rest.empty() || rest == "f" || rest == "F")) {
    refuse_value(*this, "a number");
  }
  return number;
}

bool TextField::as_bool() const {
  if (kind == Kind::word) {
    if (value == "true" || value == "True" || value == "t" || value == "1") return true;
    if (value == "false" || value == "False" || value == "f" || value == "0") return false;
  }
  refuse_value(*this, "true or false");
}

const std::string& TextField::as_text() const {
  if (kind == Kind::message) refuse_value(*this, "a string");
  return value;
}

std::size_t TextField::as_choice(std::span<const std::string_view> choices) const {
  const std::optional<Magnitude> number = read_magnitude(*this);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (choices[i].empty()) continue;
    if (value == choices[i] || (number && !number->negative && number->value == i)) return i;
    names.emplace_back(choices[i]);
  }
  refuse_value(*this, "a known choice", join("use one of ", quote_all(names)));
}

const TextField* TextField::find(std::string_view field) const {
  expect_message(*this);
  const TextField* found = nullptr;
  for (const TextField& other : fields) {
    if (other.name != field) continue;
    if (found != nullptr && (other.kind == Kind::message || other.value != found->value)) {
      other.refuse(join(quote(field), " is given twice, first on line ", found->line), "remove one of the two");
    }
    found = &other;
  }
  return found;
}

const TextField& TextField::message(std::string_view field) const {
  static const TextField empty;
  const TextField* found = find(field);
  if (found != nullptr) expect_message(*found);
  return found != nullptr ? *found : empty;
}

const TextField& TextField::required(std::string_view field) const {
  const TextField* found = find(field);
  if (found == nullptr) {
    refuse(join("the field ", quote(field), " is missing", name.empty() ? "" : join(" from ", quote(name))), "add it");
  }
  return *found;
}

std::int64_t TextField::integer(std::string_view field, std::int64_t otherwise) const {
  const TextField* found = find(field);
  return found != nullptr ? found->as_integer() : otherwise;
}

double TextField::real(std::string_view field, double otherwise) const {
  const TextField* found = find(field);
  return found != nullptr ? found->as_real() : otherwise;
}

bool TextField::boolean(std::string_view field, bool otherwise) const {
  const TextField* found = find(field);
  return found != nullptr ? found->as_bool() : otherwise;
}

std::string TextField::text(std::string_view field, std::string_view otherwise) const {
  const TextField* found = find(field);
  return found != nullptr ? found->as_text() : std::string(otherwise);
}

std::size_t TextField::choice(std::string_view field, std::initializer_list<std::string_view> choices,
                              std::size_t otherwise) const {
  const TextField* found = find(field);
  return found != nullptr ? found->as_choice({choices.begin(), choices.size()}) : otherwise;
}

bool TextField::has(std::string_view field) const {
  return std::ranges::any_of(fields, [&](const TextField& other) { return other.name == field; });
}

std::vector<const TextField*> TextField::all(std::string_view field) const {
  expect_message(*this);
  std::vector<const TextField*> found;
  for (const TextField& other : fields) {
    if (other.name == field) found.push_back(&other);
  }
  return found;
}

Integers TextField::integers(std::string_view field) const {
  Integers values;
  for (const TextField* found : all(field)) values.push_back(found->as_integer());
  return values;
}

Reals TextField::reals(std::string_view field) const {
  Reals values;
  for (const TextField* found : all(field)) values.push_back(found->as_real());
  return values;
}

std::vector<std::string> TextField::texts(std::string_view field) const {
  std::vector<std::string> values;
  for (const TextField* found : all(field)) values.push_back(found->as_text());
  return values;
}

}  // namespace ferrule
