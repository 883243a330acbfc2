#include "import/text_proto.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/fail.hpp"
#include "base/unicode.hpp"
#include "import/format.hpp"

namespace ferrule {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t deepest_nesting = 64;
/// A list copies its name into each element, so a bound keeps memory linear in the file's size.
constexpr std::size_t longest_name = 256;
/// A field of four bytes takes over a hundred once it is read.
constexpr std::size_t most_fields = 4'000'000;

constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
constexpr bool is_name_part(char c) { return is_letter(c) || (c >= '0' && c <= '9'); }
constexpr bool is_word_part(char c) { return is_name_part(c) || c == '.' || c == '-' || c == '+'; }

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {
    // Some editors end a file with zeros or with DOS's end-of-file mark.
    text_ = text_.substr(0, text_.find_last_not_of("\0\x1A"sv) + 1);
  }

  /// Without `keeps_fields` it only checks the text.
  TextField file(bool keeps_fields, std::span<const std::string_view> node_names) {
    keeps_fields_ = keeps_fields;
    node_names_ = node_names;
    TextField root;
    while (skip_blanks()) read_field(root, 0);
    return root;
  }

  std::string first_name() {
    if (!skip_blanks() || !is_letter(peek())) return {};
    const std::string_view name = take_while(is_name_part);
    return skip_blanks() && ":{<"sv.find(peek()) != std::string_view::npos ? std::string(name) : std::string();
  }

 private:
  char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  /// Counts characters, not bytes, and only those since the last call.
  std::int64_t column() {
    for (; counted_ < at_; ++counted_) column_ += (text_[counted_] & 0xC0) != 0x80 ? 1 : 0;
    return column_;
  }

  [[noreturn]] void refuse(std::string problem, std::string hint, ErrorCode code = ErrorCode::corrupt_file) {
    throw Exception(Error{.code = code,
                          .message = code == ErrorCode::corrupt_file ? "syntax error: " + problem : std::move(problem),
                          .places = {join("at line ", line_, ", column ", column())},
                          .hint = std::move(hint)});
  }

  [[noreturn]] void refuse_token(std::string_view wanted, std::string hint = "write `name: value` or `name { ... }`") {
    const std::string_view rest = text_.substr(at_, 24);
    if (rest.starts_with('\0')) refuse_zero_bytes();
    if (rest.starts_with("“") || rest.starts_with("”") || rest.starts_with("‘")) hint = "use straight quotes";
    if (rest.starts_with("//") || rest.starts_with("/*")) hint = "start a comment with #";
    if (rest.starts_with('}')) hint = "check that the braces pair up, and that each field has a value";
    const std::string found = rest.empty() ? "the end of the file" : quote(rest.substr(0, rest.find_first_of(" \r\n")));
    refuse(join("expected ", wanted, " but found ", found), std::move(hint));
  }

  /// Skips spaces and comments. False at the end of the text.
  bool skip_blanks() {
    while (at_ < text_.size()) {
      const char c = text_[at_];
      if (c > '#' && c <= '~') return true;
      const std::string_view rest = text_.substr(at_);
      if (c == '\n' || c == '\r') {
        at_ += rest.starts_with("\r\n") ? 2 : 1;
        ++line_;
        counted_ = at_;
        column_ = 1;
      } else if (c == ' ' || c == '\t' || c == '\f' || c == '\v') {
        ++at_;
      } else if (c == '#') {
        at_ += std::min(rest.find_first_of("\r\n"), rest.size());
      } else if (rest.starts_with("\xC2\xA0")) {  // the no-break space of text pasted from a web page
        at_ += 2;
      } else if (rest.starts_with("\xEF\xBB\xBF")) {  // a byte-order mark, also where files were joined
        column();
        counted_ = at_ += 3;
      } else {
        return true;
      }
    }
    return false;
  }

  bool take(char wanted) {
    if (!skip_blanks() || peek() != wanted) return false;
    ++at_;
    return true;
  }

  std::string_view take_while(bool (*accepts)(char)) {
    const std::size_t first = at_;
    while (accepts(peek())) ++at_;
    return text_.substr(first, at_ - first);
  }

  std::string read_name() {
    // An extension or the type of an Any is named in square brackets.
    const bool bracketed = take('[');
    if (!is_letter(peek())) refuse_token("a field name");
    const std::string_view name =
        bracketed ? take_while([](char c) { return is_word_part(c) || c == '/'; }) : take_while(is_name_part);
    if (bracketed && !take(']')) refuse_token("\"]\"");
    if (name.size() > longest_name) refuse("a field name is too long", "check that this file is a model");
    return std::string(name);
  }

  void add(TextField& parent, TextField&& field) {
    if (++fields_ > most_fields) {
      refuse(join("the text passes the limit of ", most_fields, " fields"), "save the model in its binary form",
             ErrorCode::limit_exceeded);
    }
    if (field.kind == TextField::Kind::message && std::ranges::find(node_names_, field.name) != node_names_.end()) {
      check_node_count(++nodes_);
    }
    if (keeps_fields_) parent.fields.push_back(std::move(field));
  }

  // NOLINTBEGIN(misc-no-recursion): `deepest_nesting` bounds it.
  void read_field(TextField& parent, std::size_t depth) {
    TextField field{.line = line_, .column = column()};
    field.name = read_name();
    const bool has_colon = take(':');
    if (take('[')) {
      while (!take(']')) {
        add(parent, read_value(field, depth));
        if (!take(',') && peek() != ']') refuse_token("\",\" or \"]\"", "separate the values of a list with commas");
      }
    } else {
      if (!has_colon && peek() != '{' && peek() != '<') refuse_token(join(R"(":" or "{" after )", quote(field.name)));
      add(parent, read_value(std::move(field), depth));
    }
    if (!take(',')) take(';');
  }

  TextField read_value(TextField field, std::size_t depth) {
    skip_blanks();
    const char first = peek();
    if (first == '{' || first == '<') {
      if (depth >= deepest_nesting) {
        refuse(join("blocks nest deeper than the limit of ", deepest_nesting), "check for a missing \"}\"",
               ErrorCode::limit_exceeded);
      }
      ++at_;
      while (!take(first == '{' ? '}' : '>')) {
        if (!skip_blanks()) {
          refuse(join("the file ends inside ", quote(field.name), ", which opens on line ", field.line),
                 "add the missing \"}\", or fetch the whole file if it was cut short");
        }
        read_field(field, depth + 1);
      }
    } else if (first == '"' || first == '\'') {
      field.kind = TextField::Kind::string;
      while (skip_blanks() && (peek() == '"' || peek() == '\'')) read_string(field.value);
    } else {
      field.kind = TextField::Kind::word;
      field.value = take_while(is_word_part);
      if (field.value == "-" && skip_blanks()) field.value += take_while(is_word_part);
      if (field.value.empty()) refuse_token(join("a value for ", quote(field.name)));
    }
    return field;
  }
  // NOLINTEND(misc-no-recursion)

  void read_string(std::string& value) {
    const std::size_t opening = at_;
    const char mark = text_[at_++];
    while (peek() != mark) {
      if (at_ >= text_.size() || peek() == '\n' || peek() == '\r') {
        at_ = opening;
        refuse("a string is not closed on its line", "add the closing quote");
      }
      const char c = text_[at_++];
      if (c == '\\') {
        read_escape(value);
      } else {
        value += c;
      }
    }
    ++at_;
  }

  /// Up to `most` digits, or nothing if there is not one.
  std::optional<std::uint32_t> take_digits(std::size_t skipped, std::size_t most, int base) {
    const std::string_view digits = text_.substr(std::min(at_ + skipped, text_.size()), most);
    std::uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, base);
    if (error != std::errc()) return std::nullopt;
    at_ = static_cast<std::size_t>(end - text_.data());
    return code;
  }

  /// An unknown escape stands for itself, since Windows paths in fields that nobody reads are full of them.
  void read_escape(std::string& value) {
    constexpr std::string_view letters = "abfnrtv\\'\"?";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"?";
    const char c = peek();
    if (const std::size_t index = letters.find(c); index != std::string_view::npos) {
      value += meanings[index];
      ++at_;
    } else if (const auto byte = c == 'x' || c == 'X' ? take_digits(1, 2, 16) : take_digits(0, 3, 8)) {
      value += static_cast<char>(*byte);
    } else if (const auto code = c == 'u' || c == 'U' ? take_digits(1, c == 'u' ? 4 : 8, 16) : std::nullopt) {
      append_utf8(value, *code);
    } else {
      value += '\\';
    }
  }

  std::string_view text_;
  bool keeps_fields_ = true;
  std::span<const std::string_view> node_names_;
  std::int64_t nodes_ = 0;
  std::size_t fields_ = 0;
  std::size_t at_ = 0;
  std::int64_t line_ = 1;
  /// `column_` is the column of the byte at `counted_`.
  std::size_t counted_ = 0;
  std::int64_t column_ = 1;
};

}  // namespace

TextField parse_text_proto(std::string_view bytes, std::initializer_list<std::string_view> node_names) {
  // As in protobuf, any byte may stand in a comment or a string, so only wide text is decoded.
  const std::string decoded = is_wide_text(bytes) ? decode_text(bytes) : "";
  if (is_wide_text(bytes)) bytes = decoded;
  // A text that is long enough to pass a limit is counted first, so that its refusal takes no memory.
  if (std::ssize(bytes) > 2 * most_nodes) Parser(bytes).file(false, node_names);
  return Parser(bytes).file(true, node_names);
}

std::string first_text_field(std::string_view bytes) {
  constexpr std::size_t enough = std::size_t{1} << 20;
  const std::string_view start = bytes.substr(0, enough);
  return is_wide_text(start) ? Parser(decode_start(start)).first_name() : Parser(start).first_name();
}

}  // namespace ferrule
