#pragma once

#include "plan/backend.hpp"

namespace ferrule {

class OpenPlan;

struct Choice {
  std::shared_ptr<const Kernel> kernel;
  std::string name;
  bool is_untuned = false;
};

/// Of a step's candidates, the one that `tuning` names, or else the one that is expected to be quickest.
Choice choose_kernel(const Step& step, const std::vector<Candidate>& candidates, const Tuning& tuning);
/// Readies the plan's kernels.
void prepare(const Plan& plan, Backend& backend);

/// Fuses a specialised graph, all of whose extents are known, then chooses kernels and places tensors.
/// It times nothing, so the same arguments always give the same plan.
PlanHandle make_plan(Graph graph, Backend& backend, Precision precision, const Tuning& tuning);

/// The same for a graph with Sizes, which gain the plan's guards.
std::shared_ptr<OpenPlan> make_open_plan(Graph graph, Backend& backend, Precision precision, const Tuning& tuning);

/// What a Tuning keeps the step's result under.
std::uint64_t tuning_key(const Step& step);

/// Times the `shortlist` likeliest candidates of each step that `tuning` has no result for, and adds the winners.
/// `plan_with` gives the plan, prepared, for some results. `tune` may give such a plan, which keeps its packed weights
/// alive for the next. See plan/rematch.hpp for the rematch.
PlanHandle tune(const PlanMaker& plan_with, Backend& backend, int effort, int shortlist, Tuning& tuning,
                const ProgressCallback& progress, bool has_rematch = false);
/// For a specialised graph, with the back end's own shortlist, a rematch, and a contest for each doubtful fusion.
PlanHandle tune(const Graph& graph, Backend& backend, Precision precision, int effort, Tuning& tuning,
                const ProgressCallback& progress);

}  // namespace ferrule
