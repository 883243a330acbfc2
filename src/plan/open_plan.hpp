// A plan whose extents are symbols. Binding it to their values gives a Plan, with no rewriting, fusing or laying out.
#pragma once

#include <deque>

#include "plan/arena.hpp"
#include "plan/draft.hpp"
#include "plan/kernel_group.hpp"

namespace ferrule {

/// `values` are those that the graph's Sizes give. Any thread may call the const functions.
class OpenPlan {
 public:
  /// `example` was made from `draft`, and has a scratch buffer for each step.
  OpenPlan(const Graph& graph, const Draft& draft, PlanHandle example, ArenaOrder order, Backend& backend);

  const PlanHandle& example() const { return example_; }
  Types outputs(std::span<const std::int64_t> values) const;
  /// Null if the layouts or the kernels do not suit these sizes. Its kernels may still need `Backend::prepare`.
  std::shared_ptr<Plan> bind(std::span<const std::int64_t> values, Backend& backend,
                             Compiling compiling = Compiling::avoided) const;
  /// The same with the kernels that `make_plan` would choose.
  std::shared_ptr<Plan> bind_tuned(std::span<const std::int64_t> values, Backend& backend, const Tuning& tuning) const;
  /// Lets the kernels of a plan that was bound here serve the sizes near its own.
  void add_size_class(const Plan& plan);
  /// Those of its classes, and the others that binding has chosen so far.
  std::vector<std::shared_ptr<const Kernel>> kernels() const;

 private:
  struct Root {
    Layout example;
    Shape extents;
    std::int64_t alignment = 1;
    std::vector<int> buffers;
  };
  struct OpenView {
    std::size_t root = 0;
    std::vector<ViewStep> path;
    bool is_empty = false;
    /// Steps and their operands.
    std::vector<std::pair<std::size_t, std::size_t>> uses;
  };
  struct OpenConstant {
    std::size_t step = 0;
    std::size_t operand = 0;
    Partial elements;
  };
  class Builder;
  struct Spares;

  /// A copy of the example, or a plan that nothing uses any more. Binding overwrites all in which the two differ.
  std::shared_ptr<Plan> blank() const;
  /// The plan's types, layouts and constants, with the example's kernels and places.
  std::shared_ptr<Plan> lay_out(std::span<const std::int64_t> values) const;
  std::shared_ptr<Plan> finish(std::shared_ptr<Plan> plan, Backend& backend) const;

  PlanHandle example_;
  std::shared_ptr<Spares> spares_;
  ArenaOrder order_;
  std::vector<Shape> inputs_;
  std::vector<Shape> outputs_;
  /// Layers repeat, so each distinct root and view is worked out once.
  std::vector<Root> roots_;
  std::vector<OpenView> views_;
  std::vector<OpenConstant> constants_;
  std::deque<KernelGroup> groups_;
};

}  // namespace ferrule
