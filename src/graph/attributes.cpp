#include "graph/attributes.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.hpp"
#include "graph/graph.hpp"

namespace ferrule {
namespace {

std::string text_of(std::int64_t number) { return std::to_string(number); }
std::string text_of(const std::string& text) { return text; }
std::string text_of(const Subgraph& graph) { return graph ? join("graph#", graph->fingerprint()) : "none"; }

std::string text_of(double number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

template <class T>
std::string text_of(const std::vector<T>& numbers) {
  std::string text = "[";
  for (const T number : numbers) text += (text.size() > 1 ? "," : "") + text_of(number);
  return text + "]";
}

}  // namespace

/// Restoring takes the attribute off the list, so that the caller sees what no field claimed.
template <class T>
void Fields::visit(std::string_view name, T& field) {
  if (direction_ == Direction::save) {
    attributes_.push_back({std::string(name), field});
    return;
  }
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found == attributes_.end()) return;
  if constexpr (std::is_same_v<T, double>) {
    if (const auto* whole = std::get_if<std::int64_t>(&found->data)) found->data = static_cast<double>(*whole);
  }
  T* stored = std::get_if<T>(&found->data);
  if (stored == nullptr) {
    fail(ErrorCode::invalid_model, join("attribute ", quote(name), " has the wrong type"),
         join("give it a value like its default, ", text_of(field)));
  }
  field = std::move(*stored);
  attributes_.erase(found);
}

void Fields::operator()(std::string_view name, std::int64_t& field) { visit(name, field); }
void Fields::operator()(std::string_view name, double& field) { visit(name, field); }
void Fields::operator()(std::string_view name, std::string& field) { visit(name, field); }
void Fields::operator()(std::string_view name, Integers& field) { visit(name, field); }
void Fields::operator()(std::string_view name, Reals& field) { visit(name, field); }
void Fields::operator()(std::string_view name, Subgraph& field) { visit(name, field); }

void Fields::operator()(std::string_view name, bool& field) {
  std::int64_t number = field ? 1 : 0;
  visit(name, number);
  field = number != 0;
}

void Fields::operator()(std::string_view name, DType& field) {
  std::array<std::string_view, element_traits.size()> names;
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = to_string(static_cast<DType>(i));
  (*this)(name, field, names);
}

std::size_t Fields::choose(std::string_view name, std::size_t index, std::span<const std::string_view> choices) {
  FERRULE_ASSERT(index < choices.size());
  std::string choice(choices[index]);
  visit(name, choice);
  const auto found = std::ranges::find(choices, choice);
  if (found == choices.end()) {
    const std::vector<std::string> all(choices.begin(), choices.end());
    fail(ErrorCode::invalid_model, join("attribute ", quote(name), " cannot be ", quote(choice)),
         join("the choices are ", quote_all(all)));
  }
  return static_cast<std::size_t>(found - choices.begin());
}

std::string to_string(const Attributes& attributes) {
  std::string text;
  for (const auto& [name, data] : attributes) {
    if (!text.empty()) text += ' ';
    text += name + "=" + std::visit([](const auto& value) { return text_of(value); }, data);
  }
  return text;
}

}  // namespace ferrule
