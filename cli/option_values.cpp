#include "option_values.hpp"

#include "base/fail.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

/// `N`, `LEAST..MOST` or `LEAST..MOST:STEP`.
std::optional<Range> parse_range(std::string_view text) {
  const std::size_t dots = std::min(text.find(".."), text.size());
  const std::string_view rest = dots < text.size() ? text.substr(dots + 2) : text;
  const std::size_t colon = rest.find(':');
  const std::optional<std::int64_t> least = parse_count(text.substr(0, dots));
  const std::optional<std::int64_t> most = parse_count(rest.substr(0, colon));
  const std::optional<std::int64_t> step = colon == std::string_view::npos ? 1 : parse_count(rest.substr(colon + 1));
  if (!least || !most || !step || *most < *least || *step == 0) return std::nullopt;
  return Range{*least, *most, *step};
}

}  // namespace

void refuse(std::string message, std::string hint) {
  fail(ErrorCode::invalid_argument, std::move(message), std::move(hint));
}

void parse_shape(const std::string& text, Arguments& to) {
  const std::size_t equals = text.rfind('=');
  const std::string name = equals == std::string::npos ? "" : text.substr(0, equals);
  Shape shape;
  for (const std::string_view part : vision::split(std::string_view(text).substr(equals + 1), 'x')) {
    const std::optional<Range> extent = parse_range(part);
    if (!extent || shape.rank() == Shape::max_rank) {
      refuse(join(quote(text), " is not a value for --shape"),
             join("give up to ", Shape::max_rank,
                  " whole numbers, as in 1x3x224x224 or image=1x3x224x224; bench also takes ranges, as in 1x8..256"));
    }
    shape.push_back(extent->middle());
    if (text.find("..", equals + 1) != std::string::npos) to.ranges[name].push_back(*extent);
  }
  // An input's second shape goes with the others' second, and so on.
  if (to.shapes.emplace(name, shape).second) return;
  for (Shapes& more : to.more_shapes) {
    if (more.emplace(name, shape).second) return;
  }
  to.more_shapes.push_back({{name, shape}});
}

std::string parse_device(const std::string& text) {
  if (text != "auto" && text != "cpu" && text != "cuda" &&
      !(text.starts_with("cuda:") && parse_count(text.substr(5)))) {
    refuse(join(quote(text), " is not a value for --device"), "use auto, cpu, cuda or cuda:N");
  }
  return text;
}

Precision parse_precision(const std::string& text) {
  try {
    return precision_named(text);
  } catch (const Exception& exception) {
    refuse(join(quote(text), " is not a value for --precision"), exception.error().hint);
  }
}

float parse_real(const std::string& flag, const std::string& text, float most, float least) {
  const std::vector<float> numbers = vision::parse_numbers(text).value_or(std::vector<float>{});
  if (numbers.size() != 1 || numbers[0] < least || numbers[0] > most) {
    refuse(join(quote(text), " is not a value for ", flag), join("give a number from ", rounded(least), " to ", most));
  }
  return numbers[0];
}

}  // namespace ferrule::cli
