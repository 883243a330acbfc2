#include "engine/calibration/errors.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "ops/detection.hpp"
#include "ops/reshape.hpp"
#include "ops/select.hpp"
#include "passes/codes.hpp"

namespace ferrule {
namespace {

bool selects(const Op& op) {
  return op.is<NonMaxSuppression>() || op.is<MulticlassNms>() || op.is<PaddedNms>() || op.is<ClusterBoxes>() ||
         op.is<TopK>() || op.is<NonZero>();
}

double squared_distance(std::span<const double> a, std::span<const double> b) {
  double total = 0;
  for (std::size_t i = 0; i < a.size(); ++i) total += a[i] == b[i] ? 0 : (a[i] - b[i]) * (a[i] - b[i]);
  return total;
}

/// For lists whose order and length may change: the distances from the expected rows to the nearest actual ones, over
/// their lengths. Nothing is squared, so a score that crosses a threshold costs one row's share and not its root.
class ListDeviation {
 public:
  void add(const Tensor& actual, const Tensor& expected, std::int64_t width) {
    constexpr std::int64_t most_work = 1 << 26;
    const Reals got = read_reals(actual);
    const Reals wanted = read_reals(expected);
    const Reals nothing(width);
    const std::int64_t stride = width * (expected.count() / width * actual.count() / most_work + 1);
    for (std::int64_t first = 0; first + width <= expected.count(); first += stride) {
      const std::span row = std::span(wanted).subspan(first, width);
      const double size = squared_distance(row, nothing);
      if (!std::isfinite(size)) continue;
      double nearest = size;
      for (std::int64_t other = 0; other + width <= actual.count(); other += width)
        nearest = std::min(nearest, squared_distance(row, std::span(got).subspan(other, width)));
      distance_ += std::sqrt(nearest);
      length_ += std::sqrt(size);
    }
  }
  double value() const { return length_ > 0 ? distance_ / length_ : 0; }

 private:
  double distance_ = 0;
  double length_ = 0;
};

/// What has happened on the way to a value. Of two, the later counts.
enum class History : std::uint8_t { plain, multiplied, multiplied_after_selection, selected };

/// Of an output that follows a selection. A detector's scores and classes are lists along their last axis.
std::int64_t row_width(const Shape& shape, History history) {
  constexpr std::int64_t longest_record = 8;
  if (shape.rank() < 2 || (shape.rank() == 2 && history == History::selected && shape[1] > longest_record)) return 1;
  return std::max<std::int64_t>(shape[-1], 1);
}

}  // namespace

void Deviation::add(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) {
    difference_ = HUGE_VAL;
    return;
  }
  count_ += static_cast<double>(actual.count());
  if (!is_float(actual.dtype())) {
    const Integers got = read_integers(actual);
    const Integers wanted = read_integers(expected);
    for (std::size_t i = 0; i < got.size(); ++i) differing_ += got[i] != wanted[i] ? 1 : 0;
    return;
  }
  const Reals got = read_reals(actual);
  const Reals wanted = read_reals(expected);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      difference_ += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      size_ += wanted[i] * wanted[i];
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      difference_ = HUGE_VAL;
    }
  }
}

double Deviation::value() const {
  if (differing_ > 0 && std::isfinite(difference_)) return differing_ / count_;
  return difference_ == 0 ? 0 : std::sqrt(difference_ / (size_ > 0 ? size_ : count_));
}

OutputComparison::OutputComparison(Graph& graph) : own_outputs_(graph.outputs().size()) {
  std::vector<History> histories(graph.value_capacity());
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    History history = is_product(node.op) ? History::multiplied : History::plain;
    for (const ValueId input : node.inputs) {
      if (input != ValueId::none && !node.op.is<ShapeOf>()) history = std::max(history, histories[index_of(input)]);
    }
    if (selects(node.op) && history == History::multiplied) {
      for (const ValueId input : node.inputs) {
        if (input == ValueId::none || histories[index_of(input)] == History::plain || graph.is_output(input)) continue;
        const std::string& name = graph[input].name;
        if (is_float(graph.dtype(input)))
          graph.add_output(join(name.empty() ? join("value ", index_of(input)) : name, ", before ", node.op.name()),
                           input);
      }
    }
    if (selects(node.op) && history != History::plain) history = History::selected;
    if (is_product(node.op) && history == History::selected) history = History::multiplied_after_selection;
    for (const ValueId output : node.outputs) histories[index_of(output)] = history;
  }
  for (const auto& [name, value] : graph.outputs()) {
    const History history = histories[index_of(value)];
    if (history <= History::multiplied) {
      outputs_.push_back({name});
    } else if (is_float(graph.dtype(value))) {
      outputs_.push_back({name, row_width(graph.shape(value), history)});
    }
  }
}

Errors OutputComparison::errors(std::span<const Tensors> actual, std::span<const Tensors> expected) const {
  Errors errors;
  for (const auto& [name, width] : outputs_) {
    Deviation deviation;
    ListDeviation of_list;
    for (std::size_t run = 0; run < actual.size(); ++run) {
      if (width > 0) {
        of_list.add(actual[run].at(name), expected[run].at(name), width);
      } else {
        deviation.add(actual[run].at(name), expected[run].at(name));
      }
    }
    errors[name] = width > 0 ? of_list.value() : deviation.value();
  }
  return errors;
}

void OutputComparison::restore_outputs(Graph& graph) const {
  std::vector<Port> outputs = graph.outputs();
  outputs.resize(own_outputs_);
  graph.set_outputs(std::move(outputs));
}

double worst_of(const Errors& errors) {
  double worst = 0;
  for (const auto& [name, error] : errors) worst = std::max(worst, error);
  return worst;
}

}  // namespace ferrule
