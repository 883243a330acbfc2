#include "results.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "files.hpp"
#include "npy.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

/// The length of an output that is one vector of scores for each row, else 0.
std::int64_t class_count(const Tensor& output) {
  const Shape& shape = output.shape();
  if (!is_float(output.dtype()) || shape.rank() == 0 || output.count() == 0) return 0;
  if (shape.rank() == 1) return shape[0];
  const std::int64_t longest = *std::max_element(shape.begin() + 1, shape.end());
  return output.count() == shape[0] * longest ? longest : 0;
}

void print_classes(const std::string& title, std::span<const double> scores, const std::vector<std::string>& labels,
                   std::int64_t top) {
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  // NaN goes first, where it is seen.
  const auto rank = [&](std::size_t i) { return std::isnan(scores[i]) ? HUGE_VAL : scores[i]; };
  std::ranges::stable_sort(order, std::greater<>(), rank);
  order.resize(std::min(std::ssize(order), top));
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

void check_labels(const Results& results, const std::vector<std::string>& labels, const std::string& path) {
  std::string found;
  for (const auto& [name, output] : results) {
    if (class_count(output) == std::ssize(labels)) return;
    found += join(found.empty() ? "" : ", ", quote(name), " is ", output.type());
  }
  fail(ErrorCode::invalid_argument, join(quote(path), " has ", labels.size(), " labels, but ", found),
       "give one line for each class of an output, with the background if the model has one");
}

std::string file_stem(std::string_view name) {
  std::string stem;
  for (const char letter : name) {
    // The later bytes of a UTF-8 character add nothing.
    if ((letter & 0xc0) == 0x80) continue;
    const bool is_kept = std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '.' || letter == '-';
    stem += is_kept ? letter : '_';
  }
  return stem;
}

bool can_join(const std::vector<Tensor>& parts) {
  const Shape& first = parts[0].shape();
  return parts.size() == 1 || std::ranges::all_of(parts, [&](const Tensor& part) {
           const Shape& shape = part.shape();
           return shape.rank() > 0 && first.rank() > 0 &&
                  std::equal(shape.begin() + 1, shape.end(), first.begin() + 1, first.end());
         });
}

}  // namespace

void print_results(const Results& results, const Batch& batch, const std::vector<std::string>& labels,
                   const Arguments& arguments) {
  if (!arguments.labels.empty() && arguments.mask.empty()) check_labels(results, labels, arguments.labels);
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

void write_masks(const Results& results, const Batch& batch, const std::string& target, bool to_folder) {
  const auto found = std::ranges::find_if(results, [](const auto& result) {
    const int rank = result.second.shape().rank();
    return (rank == 3 || rank == 4) && class_count(result.second) == 0;
  });
  if (batch.images.empty() || found == results.end()) {
    fail(ErrorCode::invalid_argument,
         batch.images.empty() ? "--mask has no image to draw on" : "no output of the model is a segmentation",
         "give images as --input, and choose an --output with scores or a class for each pixel");
  }
  if (to_folder) make_folder(target);
  for (std::int64_t row = 0; row < std::ssize(batch.images); ++row) {
    const Tensor classes = vision::best_classes(found->second, row);
    vision::write_image(to_folder ? picture_path(target, batch.paths[row]) : target,
                        vision::draw_mask(batch.images[row], classes, batch.placements[row]));
  }
}

Archive::Archive(std::string folder) : folder_(std::move(folder)) {
  if (!folder_.empty()) make_folder(folder_);
}

void Archive::add(const std::string& name, const Tensor& tensor) {
  if (!folder_.empty()) parts_[name].push_back(tensor);
}

void Archive::write() const {
  std::map<std::string, std::string> names;
  for (const auto& [name, parts] : parts_) {
    const auto [other, is_new] = names.emplace(file_stem(name), name);
    if (is_new) continue;
    fail(ErrorCode::invalid_argument,
         join(quote(other->second), " and ", quote(name), " would both be saved as ", other->first, ".npy"),
         "save them in two runs, choosing each with --output");
  }
  for (const auto& [stem, name] : names) {
    const std::vector<Tensor>& parts = parts_.at(name);
    if (can_join(parts)) {
      write_npy(join(folder_, "/", stem, ".npy"), parts);
      continue;
    }
    note(join("the batches of ", quote(name), " differ in shape, so they are saved as ", stem, ".0.npy and so on"));
    for (std::size_t i = 0; i < parts.size(); ++i) write_npy(join(folder_, "/", stem, ".", i, ".npy"), {&parts[i], 1});
  }
}

}  // namespace ferrule::cli
