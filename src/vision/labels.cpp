#include "vision/labels.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/unicode.hpp"
#include "vision/settings.hpp"

namespace ferrule::vision {
namespace {

constexpr const char* labels_key = "ferrule.labels";

std::vector<std::string> lines_of(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n' && i > 0 && text[i - 1] == '\r') continue;
    plain += text[i] == '\r' ? '\n' : text[i];
  }
  const std::vector<std::string_view> parts = split(plain, '\n');
  std::vector<std::string> lines(parts.begin(), parts.end());
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

/// The strings of a Python literal such as `{0: 'person', 1: "driver's seat"}`, in order.
std::vector<std::string> python_strings(std::string_view text) {
  std::vector<std::string> strings;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char mark = text[i];
    if (mark != '\'' && mark != '"') continue;
    std::string value;
    for (++i; i < text.size() && text[i] != mark; ++i) value += text[text[i] == '\\' && i + 1 < text.size() ? ++i : i];
    // JSON quotes its keys too.
    if (i + 1 >= text.size() || text[i + 1] != ':') strings.push_back(value);
  }
  return strings;
}

}  // namespace

std::vector<std::string> read_labels(const std::string& path) {
  const std::string bytes = read_file(path);
  std::string text = from_wide_text(bytes).value_or(bytes);
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  std::vector<std::string> labels = lines_of(text);
  if (labels.empty() || text.find('\0') != std::string::npos) {
    fail(ErrorCode::wrong_format, join(quote(path), labels.empty() ? " holds no labels" : " is not a text file"),
         "write one class name a line, in the order of the model's classes");
  }
  return labels;
}

Metadata::value_type labels_entry(const std::vector<std::string>& labels) {
  std::string text;
  for (const std::string& label : labels) text += label + '\n';
  return {labels_key, text};
}

std::vector<std::string> stored_labels(const Metadata& metadata) {
  if (const auto ours = metadata.find(labels_key); ours != metadata.end()) return lines_of(ours->second);
  const auto names = metadata.find("names");
  return names == metadata.end() ? std::vector<std::string>{} : python_strings(names->second);
}

}  // namespace ferrule::vision
