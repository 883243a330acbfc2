#include "plan/planner.hpp"

#include <algorithm>
#include <atomic>
#include <deque>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "plan/arena.hpp"
#include "plan/draft.hpp"
#include "plan/fusion.hpp"
#include "plan/open_plan.hpp"

namespace ferrule {
namespace {

std::shared_ptr<const void> upload(const Storage& storage, Backend& backend) {
  const Layout& layout = storage.root;
  const std::uint64_t key =
      hash_combine(hash_text(join("constant", layout.dtype, layout.strides)), storage.constant.id());
  return backend.weights().get(key, [&] {
    const TensorType flat{layout.dtype, {span_of(layout)}};
    const bool on_host = backend.traits().memory == Memory::host;
    const Tensor source = storage.constant.tensor();
    Tensor staged = source.reshaped({source.count()});
    // A constant in a file's own bytes need not be aligned.
    const bool aligned = reinterpret_cast<std::uintptr_t>(source.data()) % 64 == 0;
    if (layout != dense_layout(source.type()) || (on_host && !aligned)) {
      staged = Tensor(flat);
      copy_elements(source, strided_view(staged, layout.shape, layout.strides));
    }
    const auto held = std::make_shared<Tensor>(on_host ? staged : backend.allocate(flat));
    if (!on_host) backend.copy(staged, *held);
    return WeightCache::Entry{{held, held->data()}, static_cast<std::int64_t>(held->byte_count())};
  });
}

Buffer make_buffer(const Storage& storage, Backend& backend) {
  Buffer buffer{.kind = storage.kind, .place = storage.port};
  buffer.bytes = checked_product(span_of(storage.root), static_cast<std::int64_t>(size_of(storage.root.dtype)));
  if (storage.kind == Buffer::Kind::constant) buffer.data = upload(storage, backend);
  return buffer;
}

/// Steps that are alike and read no constant, such as the attention of each layer, share one kernel.
class Chooser {
 public:
  Chooser(Backend& backend, const Tuning& tuning) : backend_(backend), tuning_(tuning) {}

  Choice choose(const Step& step) {
    const auto is_constant = [](const Operand& operand) { return static_cast<bool>(operand.constant); };
    if (std::ranges::any_of(step.inputs, is_constant) || std::ranges::any_of(step.extras, is_constant)) {
      return choose_kernel(step, backend_.candidates(step), tuning_);
    }
    for (const auto& [earlier, choice] : recent_) {
      if (are_alike(earlier, step)) return choice;
    }
    constexpr std::size_t most_recent = 16;
    if (recent_.size() == most_recent) recent_.pop_back();
    return recent_.emplace_front(step, choose_kernel(step, backend_.candidates(step), tuning_)).second;
  }

 private:
  static bool are_alike(const Step& a, const Step& b) {
    const auto same = [](const Operand& x, const Operand& y) {
      return x.present == y.present && x.model_dtype == y.model_dtype && x.layout == y.layout;
    };
    return a.precision == b.precision && std::ranges::equal(a.inputs, b.inputs, same) &&
           std::ranges::equal(a.extras, b.extras, same) && std::ranges::equal(a.outputs, b.outputs, same) &&
           a.op.describe() == b.op.describe() && a.epilogue.describe() == b.epilogue.describe();
  }

  Backend& backend_;
  const Tuning& tuning_;
  std::deque<std::pair<Step, Choice>> recent_;
};

/// Moves the steps that remain into the plan, with buffers for the storages that they use. In an open plan
/// each step gets a scratch buffer, which it may need at another size.
void finish_steps(Draft& draft, Backend& backend, const Tuning& tuning, bool is_open, Plan& plan) {
  Chooser chooser(backend, tuning);
  std::vector<int> buffers(draft.storages.size(), Operand::no_buffer);
  // What waiting for a step of the draft means in the plan: that step, or for an elided one all that it waited for.
  std::vector<std::vector<int>> stands_for(draft.steps.size());
  for (std::size_t index = 0; index < draft.steps.size(); ++index) {
    DraftStep& drafted = draft.steps[index];
    Step& step = drafted.step;
    std::vector<int> after;
    for (const int earlier : step.after)
      after.insert(after.end(), stands_for[earlier].begin(), stands_for[earlier].end());
    std::ranges::sort(after);
    after.erase(std::unique(after.begin(), after.end()), after.end());
    stands_for[index] = drafted.elided ? after : std::vector{static_cast<int>(plan.steps.size())};
    if (drafted.elided) continue;
    step.after = std::move(after);

    at_place([&] { return Node{.op = step.op, .origin = step.origin}.place(); },
             [&] {
               for (std::size_t i = 0; i < drafted.operands.size(); ++i) {
                 const int storage = drafted.operands[i].view.storage;
                 if (storage < 0) continue;
                 if (buffers[storage] == Operand::no_buffer) {
                   buffers[storage] = static_cast<int>(plan.buffers.size());
                   plan.buffers.push_back(make_buffer(draft.storages[storage], backend));
                 }
                 step.operand(i).buffer = buffers[storage];
               }
               if (drafted.is_reference) {
                 step.kernel = backend.reference_kernel(step);
                 step.kernel_name = "reference";
               } else {
                 Choice choice = chooser.choose(step);
                 step.kernel = std::move(choice.kernel);
                 step.kernel_name = std::move(choice.name);
                 plan.untuned_steps += choice.is_untuned ? 1 : 0;
               }
             });
    if (const std::int64_t bytes = step.kernel->scratch_bytes(); bytes > 0 || is_open) {
      step.scratch = static_cast<int>(plan.buffers.size());
      plan.buffers.push_back({.bytes = bytes});
    }
    plan.steps.push_back(std::move(step));
  }
}

Draft draft_of(Graph& graph, const Backend& backend, Precision precision, FusionChoices& choices) {
  fuse(graph, backend, precision, choices);
  Draft draft = lower(graph, backend, precision);
  elide_copies(draft, backend.traits());
  return draft;
}

std::shared_ptr<Plan> finish(const Graph& graph, Draft& draft, Backend& backend, const Tuning& tuning,
                             ArenaOrder* order) {
  static std::atomic<std::uint64_t> lineages = 0;
  auto plan = std::make_shared<Plan>(Plan{.lineage = ++lineages});
  for (const Port& input : graph.inputs()) plan->inputs.push_back(graph.type(input.value));
  for (const Port& output : graph.outputs()) plan->outputs.push_back(graph.type(output.value));
  finish_steps(draft, backend, tuning, order != nullptr, *plan);
  place_buffers(*plan, backend.traits(), order);
  prepare(*plan, backend);
  plan->weight_bytes = backend.weights().bytes();
  return plan;
}

}  // namespace

Choice choose_kernel(const Step& step, const std::vector<Candidate>& candidates, const Tuning& tuning) {
  FERRULE_ASSERT(!candidates.empty());
  auto chosen = candidates.end();
  if (candidates.size() > 1) {
    const auto tuned = tuning.empty() ? tuning.end() : tuning.find(tuning_key(step));
    if (tuned != tuning.end()) chosen = std::ranges::find(candidates, tuned->second, &Candidate::name);
  }
  const bool is_untuned = candidates.size() > 1 && chosen == candidates.end();
  if (chosen == candidates.end()) {
    chosen = std::ranges::min_element(candidates, {},
                                      [](const Candidate& one) { return std::pair(one.needs_timing, one.cost); });
  }
  return {chosen->make(), chosen->name, is_untuned};
}

void prepare(const Plan& plan, Backend& backend) {
  std::vector<std::shared_ptr<const Kernel>> kernels;
  for (const Step& step : plan.steps) {
    if (!step.kernel->is_ready()) kernels.push_back(step.kernel);
  }
  if (!kernels.empty()) backend.prepare(kernels);
}

PlanHandle make_plan(Graph graph, Backend& backend, Precision precision, const Tuning& tuning) {
  FusionChoices choices(tuning);
  Draft draft = draft_of(graph, backend, precision, choices);
  const std::shared_ptr<Plan> plan = finish(graph, draft, backend, tuning, nullptr);
  plan->doubtful_fusions = choices.doubtful();
  return plan;
}

std::shared_ptr<OpenPlan> make_open_plan(Graph graph, Backend& backend, Precision precision, const Tuning& tuning) {
  FusionChoices choices(tuning);
  Draft draft = draft_of(graph, backend, precision, choices);
  ArenaOrder order;
  PlanHandle example = finish(graph, draft, backend, tuning, &order);
  return std::make_shared<OpenPlan>(graph, draft, std::move(example), std::move(order), backend);
}

std::uint64_t tuning_key(const Step& step) { return hash_text(step.signature()); }

}  // namespace ferrule
