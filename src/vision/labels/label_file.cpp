// Reading a file of class names. docs/cli.md lists the forms.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/unicode.hpp"
#include "ferrule/companions.hpp"
#include "vision/input/settings.hpp"
#include "vision/labels/label_formats.hpp"
#include "vision/labels/labels.hpp"

namespace ferrule::vision {
namespace {

using Lines = std::vector<std::string>;

constexpr std::uint64_t largest_file = 16 << 20;
constexpr std::int64_t most_classes = 1'000'000;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

bool is_quoted(std::string_view text) {
  return text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
}

/// Without the quotes, or the last comma, of a spreadsheet's cell or a program's list.
std::string_view bare(std::string_view text) {
  text = trimmed(text);
  if (text.ends_with(',') && is_quoted(text.substr(0, text.size() - 1))) text.remove_suffix(1);
  return is_quoted(text) ? text.substr(1, text.size() - 2) : text;
}

bool is_comment(std::string_view line) { return trimmed(line).starts_with("# "); }

/// What follows the first word of `line`.
std::string_view after_word(std::string_view line) {
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return trimmed({std::ranges::find_if_not(line, is_letter), line.end()});
}

/// A vocabulary may start with `[PAD]`, which is no list.
bool opens_a_document(std::string_view line) {
  return line.starts_with('{') || line == "---" ||
         (line.starts_with('[') && !(line.ends_with(']') && line.find_first_of(",\"'") == std::string_view::npos));
}

struct Row {
  std::string_view number;
  std::string_view name;
};

Row cut(std::string_view line, char separator, bool is_number_first) {
  const std::size_t at = is_number_first ? line.find(separator) : line.rfind(separator);
  if (at == std::string_view::npos) return {};
  const std::string_view left = bare(line.substr(0, at));
  const std::string_view right = bare(line.substr(at + 1));
  return is_number_first ? Row{left, right} : Row{right, left};
}

/// Names such as `20 km/h` and `1 star` begin with numbers too, but those do not count up, or the rest repeats.
bool counts_classes(const LabelMap& labels) {
  std::set<std::string_view> names;
  for (const auto& [number, name] : labels) names.insert(name);
  const auto [least, most] = std::ranges::minmax_element(labels);
  return least->first <= 1 && most->first < 2 * std::ssize(labels) && 10 * names.size() > 9 * labels.size();
}

/// Lines such as `0: person`, `0 person` or `person,0`, perhaps under a heading.
std::optional<LabelMap> from_table(const Lines& lines, char separator, bool is_number_first) {
  LabelMap labels;
  bool is_marked = true;
  std::int64_t heading_columns = 2;
  for (const std::string& line : lines) {
    const Row row = cut(line, separator, is_number_first);
    const std::optional<std::int64_t> number = class_number(row.number);
    if (!number && &line == lines.data() && lines.size() > 2 && separator != ' ' && !row.name.empty()) {
      heading_columns = 1 + std::ranges::count(line, separator);
      continue;
    }
    if (!number) return std::nullopt;
    is_marked = is_marked && (separator == '\t' || (separator == ':' && line.find(": ") != std::string::npos));
    labels.emplace_back(*number, row.name);
  }
  if (heading_columns > 2)
    refuse_labels(join("the table has ", heading_columns, " columns"), "keep the numbers and the names");
  return is_marked || counts_classes(labels) ? std::optional(labels) : std::nullopt;
}

/// Where the place of a line is its class, nothing else may take a place.
LabelMap from_lines(const Lines& lines) {
  const bool are_quoted =
      std::ranges::all_of(lines, [](std::string_view line) { return is_comment(line) || bare(line) != trimmed(line); });
  LabelMap labels;
  for (const std::string& line : lines) {
    if (line.empty()) {
      refuse_labels(join("line ", &line - lines.data() + 1, " is empty, which may or may not stand for a class"),
                    "delete it, or give that class a name such as ???");
    }
    if (!is_comment(line)) labels.emplace_back(labels.size(), are_quoted ? bare(line) : trimmed(line));
  }
  if (labels.size() == 1 && (lines.back().find(';') != std::string::npos || std::ranges::count(lines.back(), ',') > 1))
    refuse_labels("the names are all on one line");
  return labels;
}

/// A table that is nearly right must not pass for a list of names.
void refuse_broken_table(const Lines& lines) {
  for (const char separator : {':', '\t', ',', ';'}) {
    const auto is_row = [&](const std::string& line) {
      return class_number(cut(line, separator, true).number).has_value();
    };
    const auto other = std::ranges::find_if_not(lines, is_row);
    if (other != lines.end() && 2 * std::ranges::count_if(lines, is_row) > std::ssize(lines)) {
      refuse_labels(join("most lines start with a class number, but ", quote(*other), " does not"),
                    "number every line, as in `0: person`, or none");
    }
  }
}

std::optional<LabelMap> from_any_table(Lines lines) {
  // A spreadsheet saves its empty cells too.
  for (std::string& line : lines) line.erase(line.find_last_not_of(",;") + 1);
  std::erase(lines, "");
  if (lines.empty()) return std::nullopt;
  for (const char separator : {':', '\t', ',', ';', '=', ' '}) {
    std::optional<LabelMap> labels = from_table(lines, separator, true);
    if (!labels && separator != ' ') labels = from_table(lines, separator, false);
    if (labels) return labels;
  }
  refuse_broken_table(lines);
  return std::nullopt;
}

LabelMap parse_labels(std::string_view path, std::string_view text) {
  const Lines lines = lines_of(text);
  Lines filled;
  for (const std::string& line : lines) {
    if (!trimmed(line).empty() && !is_comment(line)) filled.emplace_back(trimmed(line));
  }
  if (filled.empty()) return {};
  const std::string_view first = filled[0];
  const std::string_view rest = after_word(first);
  if (first.starts_with("<?xml") || first.starts_with("<!") || path.ends_with(".xml"))
    refuse_labels("the file is markup");
  if (first.starts_with("version https://git-lfs"))
    refuse_labels("the file is a Git LFS pointer", "fetch it: git lfs pull");
  if ((first.starts_with("item") && rest.find('{') <= 2) || path.ends_with(".pbtxt") || path.ends_with(".prototxt"))
    return parse_label_map(text);
  if (rest.starts_with('=') && opens_a_document(trimmed(rest.substr(1))))
    return parse_label_document(text.substr(text.find(first) + first.size() - rest.size() + 1));
  if (opens_a_document(first) || path.ends_with(".json") || path.ends_with(".yaml") || path.ends_with(".yml") ||
      std::ranges::any_of(filled, [](std::string_view line) { return line.starts_with("names:"); }) ||
      std::ranges::all_of(filled, [](std::string_view line) { return line.starts_with("- "); })) {
    return parse_label_document(text);
  }
  if (std::optional<LabelMap> labels = from_any_table(filled)) return *labels;
  if ((path.ends_with(".csv") || path.ends_with(".tsv")) && bare(first) == first &&
      first.find_first_of(",;\t") != std::string_view::npos)
    refuse_labels("the table has no column of class numbers");
  return from_lines(lines);
}

std::vector<std::string> in_order(LabelMap labels) {
  if (labels.empty()) refuse_labels("the file holds no labels");
  std::ranges::sort(labels);
  const auto twice = std::ranges::adjacent_find(labels, {}, &LabelMap::value_type::first);
  if (twice != labels.end()) {
    refuse_labels(join("class ", twice->first, " is both ", quote(twice->second), " and ", quote(twice[1].second)),
                  "give each class one name");
  }
  if (const std::int64_t wild = labels[0].first < 0 ? labels[0].first : labels.back().first;
      wild < 0 || wild >= most_classes)
    refuse_labels(join("there is a class ", wild), join("number the classes from 0 to at most ", most_classes - 1));
  std::vector<std::string> names(labels.back().first + 1);
  for (auto& [number, name] : labels) {
    std::ranges::replace_if(name, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
    names[number] = std::move(name);
  }
  return names;
}

}  // namespace

std::optional<std::int64_t> class_number(std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() ? std::optional(number) : std::nullopt;
}

void refuse_labels(std::string problem, std::string hint) {
  fail(ErrorCode::wrong_format, std::move(problem),
       hint.empty() ? "write one class name a line, in the order of the model's classes" : std::move(hint));
}

std::vector<std::string> read_labels(const std::string& path) {
  const InputFile file(path);
  if (file.size() > largest_file) {
    fail(ErrorCode::limit_exceeded,
         join(quote(path), " has ", format_bytes(file.size()), ", and the limit for labels is ",
              format_bytes(largest_file)),
         "name a file that holds only the class names");
  }
  return at_place([&] { return join("in the labels ", path); },
                  [&] { return in_order(parse_labels(path, decode_text(file.read(0, file.size())))); });
}

}  // namespace ferrule::vision
