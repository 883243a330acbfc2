#include "passes/new_sizes.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "passes/size_trial.hpp"

namespace ferrule {
namespace {

void mark_batch(std::vector<ChangedAxis>& changes, std::span<const TensorType> inputs) {
  auto first = std::ranges::find(changes, 0, &ChangedAxis::axis);
  const auto may_be_batch = [&](const ChangedAxis& change) {
    return change.declared == 1 && (change.axis == 1 || change.axis + 1 < inputs[change.input].shape.rank());
  };
  if (first == changes.end()) first = std::ranges::find_if(changes, may_be_batch);
  if (first == changes.end()) return;
  const ChangedAxis batch = *first;
  std::optional<std::size_t> marked;
  for (ChangedAxis& change : changes) {
    change.is_batch = change.declared == batch.declared && change.given == batch.given && marked != change.input;
    if (change.is_batch) marked = change.input;
  }
}

/// `given` with `extent(change)` on each changed axis, and on each open axis that is as long as one.
template <class Extent>
Types with_extents(const Graph& graph, Types given, const std::vector<ChangedAxis>& changes, const Extent& extent) {
  for (std::size_t input = 0; input < given.size(); ++input) {
    const Shape& declared = graph.shape(graph.inputs()[input].value);
    for (int axis = 0; axis < declared.rank(); ++axis) {
      const auto change = std::ranges::find(changes, given[input].shape[axis], &ChangedAxis::given);
      if (!is_known(declared[axis]) && change != changes.end() && change->is_batch == (axis == 0)) {
        given[input].shape[axis] = extent(*change);
      }
    }
  }
  for (const ChangedAxis& change : changes) given[change.input].shape[change.axis] = extent(change);
  return given;
}

/// From 1. Axes that grow in the same proportion have the same number, so a square stays one and nothing else does.
std::int64_t proportion_of(const ChangedAxis& change, const std::vector<ChangedAxis>& changes) {
  const auto ratio = [](const ChangedAxis& one) {
    return static_cast<double>(one.given) / static_cast<double>(one.declared);
  };
  std::int64_t number = 1;
  for (const ChangedAxis& other : changes) {
    if (other.is_batch) continue;
    if (ratio(other) == ratio(change)) break;
    ++number;
  }
  return number;
}

/// Whether the changes that are no batch, of which there must be one, are shown to be right at every size. If they are
/// not right even at the given one, it throws.
bool check_resized(const Graph& graph, const Types& inputs, const std::vector<ChangedAxis>& changes) {
  const ChangedAxis& resized = *std::ranges::find(changes, false, &ChangedAxis::is_batch);
  const Port& port = graph.inputs()[resized.input];
  const Types declared = with_extents(graph, inputs, changes, [](const ChangedAxis& one) { return one.declared; });
  const Error refusal{
      .code = ErrorCode::invalid_shape,
      .message = join("input ", quote(port.name), " cannot have the shape ", inputs[resized.input].shape,
                      ": this node fixes axis ", resized.axis, " at ", resized.declared),
      .hint = "resize the input to the declared size, or export the model for this size or with dynamic axes"};
  const auto passes = [&](const auto& extent, bool is_given = false) {
    const auto unless_batch = [&](const ChangedAxis& one) { return one.is_batch ? one.declared : extent(one); };
    return try_sizes(graph, declared, with_extents(graph, inputs, changes, unless_batch), is_given, refusal);
  };
  // The given size could hide a constant: 16x32 and 32x16 have as many pixels, and 299 and 300 as many cells after a
  // stride. Larger ones cannot. A multiple suits patches and windows, and 256 more suits any remainder under strides.
  const auto multiple = [&](const ChangedAxis& one) {
    return checked_product(one.declared, 1 + proportion_of(one, changes));
  };
  const auto longer = [&](const ChangedAxis& one) {
    return one.declared + checked_product(round_up(one.declared, 256), proportion_of(one, changes));
  };
  if (passes(multiple) || passes(longer)) return true;
  passes([](const ChangedAxis& one) { return one.given; }, true);
  return false;
}

}  // namespace

std::vector<ChangedAxis> changed_axes(const Graph& graph, std::span<const TensorType> inputs) {
  std::vector<ChangedAxis> changes;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const Shape& declared = graph.shape(graph.inputs()[input].value);
    const Shape& given = inputs[input].shape;
    if (declared.rank() != given.rank() || given.count() <= 0) continue;
    for (int axis = 0; axis < declared.rank(); ++axis) {
      if (declared[axis] > 0 && declared[axis] != given[axis])
        changes.push_back({input, axis, declared[axis], given[axis]});
    }
  }
  mark_batch(changes, inputs);
  return changes;
}

void SizeCheck::operator()(const Graph& graph, const Types& inputs) const {
  const std::vector<ChangedAxis> changes = changed_axes(graph, inputs);
  if (std::ranges::all_of(changes, &ChangedAxis::is_batch)) return;
  std::uint64_t key = 1;
  for (const ChangedAxis& change : changes) {
    if (!change.is_batch)
      key = hash_text(join(change.input, " ", change.axis, " ", proportion_of(change, changes)), key);
  }
  std::atomic<std::uint64_t>& shown = shown_[key % shown_.size()];
  if (shown == key) return;

  if (check_resized(graph, inputs, changes)) shown = key;
}

void check_without_batch(const Graph& graph, const Types& inputs) {
  std::vector<ChangedAxis> changes = changed_axes(graph, inputs);
  for (ChangedAxis& change : changes) change.is_batch = false;
  if (!changes.empty()) check_resized(graph, inputs, changes);
}

}  // namespace ferrule
