#include "plan/draft.hpp"

#include <algorithm>

#include "plan/in_place.hpp"

namespace ferrule {
namespace {

std::optional<Layout> follow(Layout layout, const ViewStep& step, std::span<const std::int64_t> values) {
  switch (step.kind) {
    case ViewStep::Kind::transpose:
      return transposed(layout, {step.argument.begin(), step.argument.end()});
    case ViewStep::Kind::reshape:
      return reshaped(layout, value_of(step.argument, values));
    case ViewStep::Kind::expand:
      return broadcast(layout, value_of(step.argument, values));
    default:
      layout.shape = value_of(step.argument, values);
      const Shape starts = value_of(step.starts, values);
      for (int axis = 0; axis < layout.shape.rank() && layout.shape.count() > 0; ++axis) {
        layout.offset += starts[axis] * layout.strides[axis];
        if (layout.shape[axis] > 1) layout.strides[axis] *= step.steps[axis];
      }
      return layout;
  }
}

/// The path that leads back from `view` to its storage's root, if the view shows every element exactly once.
std::optional<std::vector<ViewStep>> way_back(const Draft& draft, const View& view) {
  std::vector<ViewStep> path;
  Shape shape = draft.storages[view.storage].extents;
  for (const ViewStep& step : view.path) {
    ViewStep inverse{step.kind, shape};
    if (step.kind == ViewStep::Kind::transpose) {
      const Shape before = shape;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        const auto source = static_cast<int>(step.argument[axis]);
        inverse.argument[source] = axis;
        shape[axis] = before[source];
      }
    } else if (step.kind == ViewStep::Kind::reshape) {
      shape = step.argument;
    } else {
      return std::nullopt;
    }
    path.push_back(inverse);
  }
  std::ranges::reverse(path);
  return path;
}

/// Whether a GPU kernel that stores halves or codes 16 bytes at a time would have to store them singly. That takes
/// several times as long, so beyond a size at which the launch counts, it is quicker to keep the copy.
bool breaks_groups(const Layout& before, const Layout& after) {
  constexpr std::int64_t large = 1 << 18;
  const int inner = innermost_axis(before);
  const auto group = static_cast<std::int64_t>(16 / size_of(after.dtype));
  if (group < 8 || after.shape.count() < large || innermost_axis(after) != inner) return false;
  const auto is_aligned = [&](const Layout& layout) {
    bool aligned = layout.offset % group == 0;
    for (int axis = 0; axis < layout.shape.rank(); ++axis)
      aligned = aligned && (axis == inner || layout.shape[axis] == 1 || layout.strides[axis] % group == 0);
    return aligned;
  };
  return is_aligned(before) && !is_aligned(after);
}

class Elider {
 public:
  Elider(Draft& draft, const Backend::Traits& traits) : draft_(draft), traits_(traits), uses_(draft.storages.size()) {
    for (std::size_t step = 0; step < draft.steps.size(); ++step) {
      const std::vector<DraftOperand>& operands = draft.steps[step].operands;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (operands[i].view.storage >= 0) uses_[operands[i].view.storage].push_back({step, i});
      }
    }
  }

  void try_to_elide(DraftStep& copy) { copy.elided = move_to_output(copy, true); }

  /// Has a scatter's data made where its result will be, if nothing else reads the data afterwards.
  void try_in_place(std::size_t index) {
    DraftStep& scatter = draft_.steps[index];
    std::vector<int> earlier;
    for (const Use& use : uses_[scatter.operands[0].view.storage]) {
      if (draft_.steps[use.step].elided || (use.step == index && use.operand == 0)) continue;
      if (use.step >= index) return;
      earlier.push_back(static_cast<int>(use.step));
    }
    if (move_to_output(scatter, false))
      scatter.step.after.insert(scatter.step.after.end(), earlier.begin(), earlier.end());
  }

 private:
  struct Use {
    std::size_t step = 0;
    std::size_t operand = 0;
  };
  struct Move {
    Use use;
    View view;
    Layout layout;
  };

  /// Gives the storage of a step's first input a new home in its output, if that suits all who use it.
  bool move_to_output(const DraftStep& step, bool drops_step) {
    // Every use is worked out again, so a bound on them keeps the whole linear.
    constexpr std::size_t most_uses = 512;
    const int source = step.operands[0].view.storage;
    View home = step.operands.back().view;
    if (source == home.storage || draft_.storages[source].kind != Buffer::Kind::arena) return false;
    const auto back = way_back(draft_, step.operands[0].view);
    if (!back || uses_[source].size() > most_uses) return false;
    home.path.insert(home.path.end(), back->begin(), back->end());

    std::vector<Move> moves;
    for (const Use& use : uses_[source]) {
      const DraftStep& user = draft_.steps[use.step];
      if ((drops_step && &user == &step) || user.elided) continue;
      View view = home;
      const std::vector<ViewStep>& path = user.operands[use.operand].view.path;
      view.path.insert(view.path.end(), path.begin(), path.end());
      const std::optional<Layout> layout = draft_.resolve(view);
      if (!layout || !suits(use, *layout)) return false;
      moves.push_back({use, std::move(view), *layout});
    }
    uses_[source].clear();
    for (Move& move : moves) {
      DraftStep& user = draft_.steps[move.use.step];
      user.operands[move.use.operand].view = std::move(move.view);
      user.step.operand(move.use.operand).layout = move.layout;
      uses_[home.storage].push_back(move.use);
    }
    return true;
  }

  bool suits(const Use& use, const Layout& layout) const {
    DraftStep& user = draft_.steps[use.step];
    const Layout& before = user.step.operand(use.operand).layout;
    if (!satisfies(layout, user.operands[use.operand].need)) return false;
    if (layout.dtype != before.dtype && !user.is_copy && !is_storable(layout.dtype, traits_)) return false;
    if (user.writes(use.operand))
      return traits_.memory == Memory::host || !user.operands[use.operand].need.preferred ||
             !breaks_groups(before, layout);
    // Another reader must lose neither digits nor the order it reads quickly in.
    if (layout.dtype != before.dtype && layout.dtype != DType::f32) return false;
    return user.is_copy || innermost_axis(layout) == innermost_axis(before);
  }

  Draft& draft_;
  const Backend::Traits& traits_;
  std::vector<std::vector<Use>> uses_;
};

}  // namespace

std::optional<Layout> follow_path(const Layout& root, std::span<const ViewStep> path,
                                  std::span<const std::int64_t> values) {
  std::optional<Layout> layout = root;
  for (std::size_t i = 0; i < path.size() && layout; ++i) {
    // Of reshapes in a row only the last matters, and it may be possible where the others are not.
    const auto is_reshape = [&](std::size_t at) {
      return at < path.size() && path[at].kind == ViewStep::Kind::reshape;
    };
    if (!is_reshape(i) || !is_reshape(i + 1)) layout = follow(*layout, path[i], values);
  }
  return layout;
}

bool is_storable(DType dtype, const Backend::Traits& traits) {
  return (dtype != DType::bf16 || traits.stores_bf16) && (dtype != DType::f16 || traits.stores_f16);
}

void elide_copies(Draft& draft, const Backend::Traits& traits) {
  Elider elider(draft, traits);
  for (DraftStep& step : draft.steps) {
    if (step.is_copy) elider.try_to_elide(step);
  }
  for (std::size_t index = 0; index < draft.steps.size(); ++index) {
    const DraftStep& step = draft.steps[index];
    if (!step.is_reference && updates_in_place(step.step)) elider.try_in_place(index);
  }
}

}  // namespace ferrule
