#include "results.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

/// The length of an output that is one vector of scores for each row, else 0.
std::int64_t class_count(const TensorType& type) {
  const Shape& shape = type.shape;
  if (!is_float(type.dtype) || shape.rank() == 0 || shape.count() == 0) return 0;
  if (shape.rank() == 1) return shape[0];
  const std::int64_t longest = *std::max_element(shape.begin() + 1, shape.end());
  return shape.count() == shape[0] * longest ? longest : 0;
}

std::int64_t class_count(const Tensor& output) { return class_count(output.type()); }

void print_classes(const std::string& title, std::span<const double> scores, const std::vector<std::string>& labels,
                   std::int64_t top) {
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  // NaN goes first, where it is seen.
  const auto rank = [&](std::size_t i) { return std::isnan(scores[i]) ? HUGE_VAL : scores[i]; };
  const auto count = std::min(std::ssize(order), top);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](std::size_t a, std::size_t b) { return rank(a) != rank(b) ? rank(a) > rank(b) : a < b; });
  order.resize(count);
  std::vector<std::vector<std::string>> rows;
  rows.reserve(order.size());
  for (const std::size_t i : order) {
    rows.push_back({"", fixed(scores[i], 4), join(i), labels.size() == scores.size() ? labels[i] : ""});
  }
  print(printable(title));
  print_table(rows, 0b110);
}

void print_summary(const std::string& name, const Tensor& output) {
  constexpr std::size_t shown = 10;
  const Reals values = read_reals(output);
  const int digits = is_float(output.dtype()) ? 6 : 19;
  std::string line = join(name, "  ", output.type(), " ");
  for (const double value : std::span(values).first(std::min(shown, values.size()))) {
    line += " " + rounded(value, digits);
  }
  if (values.size() > shown) {
    const auto [least, most] = std::ranges::minmax(values);
    line += join(" ...  from ", rounded(least, digits), " to ", rounded(most, digits));
  }
  print(printable(line));
}

void warn_if_not_finite(const std::string& name, const Tensor& output) {
  if (!is_float(output.dtype())) return;
  const auto count = std::ranges::count_if(read_reals(output), [](double value) { return !std::isfinite(value); });
  if (count > 0) {
    log_line(Severity::warning, join("output ", quote(name), " has ", count,
                                     " values that are NaN or infinite; `ferrule compare` finds where they start"));
  }
}

std::string list_of(const std::vector<TensorInfo>& outputs) {
  std::string found;
  for (const auto& [name, type] : outputs) found += join(found.empty() ? "" : ", ", quote(name), " is ", type);
  return found;
}

[[noreturn]] void refuse_labels(const std::vector<TensorInfo>& outputs, std::size_t labels, const std::string& path) {
  fail(ErrorCode::invalid_argument, join(quote(path), " has ", labels, " labels, but ", list_of(outputs)),
       "name each class of an output, counting from 0, with the background if the model has one");
}

void check_labels(const Results& results, std::size_t labels, const std::string& path) {
  std::vector<TensorInfo> outputs;
  bool has_scores = false;
  for (const auto& [name, output] : results) {
    if (std::cmp_equal(class_count(output), labels)) return;
    has_scores = has_scores || class_count(output) > 1;
    outputs.push_back({name, output.type()});
  }
  if (!path.empty()) refuse_labels(outputs, labels, path);
  if (has_scores) note(join("the model's ", labels, " labels are not used, since ", list_of(outputs)));
}

}  // namespace

void check_labels_fit(const std::vector<TensorInfo>& outputs, std::size_t labels, const std::string& path) {
  // The rows of SSD's table of boxes have seven numbers, and it may declare just one.
  const Shape one_box = {1, 1, 1, 7};
  bool has_scores = false;
  for (auto [name, type] : outputs) {
    if (!is_float(type.dtype)) continue;
    if (type.shape.rank() > 1) type.shape[0] = 1;
    if (!type.shape.is_concrete() || type.shape == one_box) return;
    const std::int64_t classes = class_count(type);
    if (classes == 0 || std::cmp_equal(classes, labels)) return;
    has_scores = true;
  }
  if (has_scores) refuse_labels(outputs, labels, path);
}

void print_results(const Results& results, const Batch& batch, const std::vector<std::string>& labels,
                   const Arguments& arguments) {
  if (!labels.empty() && arguments.mask.empty()) check_labels(results, labels.size(), arguments.labels);
  for (const auto& [name, output] : results) {
    warn_if_not_finite(name, output);
    const std::int64_t classes = class_count(output);
    const bool is_likely = labels.empty() ? !batch.paths.empty() && results.size() == 1 : classes == std::ssize(labels);
    if (classes < 2 || !(is_likely || arguments.top)) {
      print_summary(name, output);
      continue;
    }
    const Reals scores = read_reals(output);
    const std::int64_t rows = output.count() / classes;
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::string source = rows == std::ssize(batch.paths) ? batch.paths[row] : join("row ", row);
      print_classes(join(source, ": ", name), std::span(scores).subspan(row * classes, classes), labels,
                    arguments.top.value_or(5));
    }
  }
}

}  // namespace ferrule::cli
