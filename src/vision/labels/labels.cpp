#include "vision/labels/labels.hpp"

namespace ferrule::vision {
namespace {

constexpr const char* labels_key = "ferrule.labels";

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

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    lines.emplace_back(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(lines.back().size());
    // Windows makes the first of a "\r\n" that is written in text mode.
    text.remove_prefix(text.starts_with("\r\r\n") ? 3 : text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  }
  while (!lines.empty() && lines.back().find_first_not_of(" \t\x1a") == std::string::npos) lines.pop_back();
  return lines;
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
