#include "plan/kernel_group.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "plan/in_place.hpp"

namespace ferrule {
namespace {

double size_of(const Step& step) {
  std::int64_t most = step.outputs[0].shape().count();
  for (const Operand& input : step.inputs) {
    if (input.present && !input.constant) most = std::max(most, input.shape().count());
  }
  return std::log2(1 + static_cast<double>(most));
}

bool is_empty(const Operand& operand) { return operand.present && operand.shape().count() == 0; }

bool has_empty(const Step& step) {
  return std::ranges::any_of(step.inputs, is_empty) || std::ranges::any_of(step.extras, is_empty) ||
         std::ranges::any_of(step.outputs, is_empty);
}

/// What is left of a scatter that has no updates.
Step copy_of_data(const Step& scatter) {
  return {.op = Pointwise{}, .inputs = {scatter.inputs[0]}, .outputs = scatter.outputs, .precision = scatter.precision};
}

bool has_kernels(const Step& step, const Backend& backend) {
  const std::optional<Needs> needs = backend.needs(step);
  return needs && meets(step, *needs);
}

std::shared_ptr<const Kernel> make_named(const std::vector<Candidate>& candidates, const std::string& name) {
  const auto found = std::ranges::find(candidates, name, &Candidate::name);
  return found != candidates.end() ? found->make() : nullptr;
}

}  // namespace

KernelGroup::Kernels KernelGroup::kernels_in(const Plan& plan) const {
  Kernels kernels;
  for (const std::size_t step : steps_) kernels.push_back(plan.steps[step].kernel);
  return kernels;
}

void KernelGroup::add_size_class(const Plan& plan) {
  const Step& first = plan.steps[steps_[0]];
  if (has_empty(first)) return;
  const double size = size_of(first);
  std::erase_if(classes_, [&](const SizeClass& earlier) { return earlier.size == size; });
  if (!is_reference_) classes_.push_back({size, first.kernel_name, kernels_in(plan)});
}

void KernelGroup::add_general_kernel(const Plan& plan, Backend& backend) {
  if (const std::optional<Candidate> general =
          is_reference_ ? std::nullopt : backend.general_candidate(plan.steps[steps_[0]]))
    retained_.push_back({0, general->name, {general->make()}});
}

void KernelGroup::list_kernels(Kernels& kernels) const {
  const std::scoped_lock lock(mutex_);
  for (const auto* choices : {&classes_, &std::as_const(retained_)}) {
    for (const SizeClass& one : *choices) kernels.insert(kernels.end(), one.kernels.begin(), one.kernels.end());
  }
}

Choice KernelGroup::choose_first(const Step& step, Backend& backend, Compiling compiling) const {
  // How far a class reaches, in doublings: further where the alternative may be to wait for a compiler.
  const double reach = backend.traits().compiles ? 4 : 1;
  const double size = size_of(step);
  const auto distance = [&](const SizeClass* one) { return std::abs(one->size - size); };
  std::vector<const SizeClass*> nearest;
  for (const SizeClass& one : classes_) nearest.push_back(&one);
  std::ranges::stable_sort(nearest, {}, distance);

  std::vector<Candidate> candidates;
  const auto offered = [&]() -> const std::vector<Candidate>& {
    if (candidates.empty()) candidates = backend.candidates(step);
    return candidates;
  };
  const auto from_class = [&](const SizeClass& one) {
    std::shared_ptr<const Kernel> kernel = one.kernels[0]->resized(step);
    return Choice{kernel ? std::move(kernel) : make_named(offered(), one.name), one.name};
  };
  const auto will_do = [&](const Choice& choice) {
    return choice.kernel && (compiling == Compiling::allowed || choice.kernel->is_ready());
  };
  auto next = nearest.begin();
  for (; next != nearest.end() && distance(*next) <= reach; ++next) {
    if (Choice choice = from_class(**next); will_do(choice)) return choice;
  }
  if (offered().empty()) return {};
  Choice cheapest = choose_kernel(step, offered(), {});
  if (cheapest.kernel->is_ready()) return cheapest;
  if (compiling == Compiling::avoided) {
    std::ranges::stable_sort(candidates, {}, &Candidate::cost);
    for (const Candidate& candidate : candidates) {
      if (Choice choice{candidate.make(), candidate.name}; will_do(choice)) return choice;
    }
  }
  for (; next != nearest.end(); ++next) {
    if (Choice choice = from_class(**next); will_do(choice)) return choice;
  }
  if (compiling == Compiling::allowed) return cheapest;
  if (const std::optional<Candidate> general = backend.general_candidate(step)) {
    if (Choice choice{general->make(), general->name}; will_do(choice)) return choice;
  }
  return cheapest;
}

bool KernelGroup::spread(const Choice& choice, Plan& plan, Backend& backend) const {
  for (std::size_t member = 0; member < steps_.size(); ++member) {
    Step& step = plan.steps[steps_[member]];
    step.kernel = member == 0 || !has_weights_ ? choice.kernel : nullptr;
    step.kernel_name = choice.name;
    for (auto one = classes_.begin(); one != classes_.end() && !step.kernel; ++one)
      step.kernel = choice.kernel->with_weights(*one->kernels[0], *one->kernels[member]);
    if (!step.kernel) step.kernel = make_named(backend.candidates(step), choice.name);
    if (const std::optional<Candidate> general = step.kernel ? std::nullopt : backend.general_candidate(step))
      step.kernel = general->make();
    if (!step.kernel) return false;
  }
  return true;
}

bool KernelGroup::take_references(Plan& plan, Backend& backend) const {
  if (std::ranges::all_of(plan.steps[steps_[0]].outputs, is_empty)) return choose_for_empty(plan, backend);
  for (const std::size_t index : steps_) {
    plan.steps[index].kernel = backend.reference_kernel(plan.steps[index]);
    plan.steps[index].kernel_name = "reference";
  }
  return true;
}

bool KernelGroup::choose_for_empty(Plan& plan, Backend& backend) const {
  for (const std::size_t index : steps_) {
    Step& step = plan.steps[index];
    const bool keeps_data = updates_in_place(step) && is_empty(step.inputs[2]);
    if (std::ranges::all_of(step.outputs, is_empty) || (keeps_data && step.inputs[0].buffer == step.outputs[0].buffer &&
                                                        step.inputs[0].layout == step.outputs[0].layout)) {
      step.kernel = backend.reference_kernel({});
      step.kernel_name = "idle";
      continue;
    }
    const Step copy = keeps_data ? copy_of_data(step) : Step();
    if (!keeps_data || !has_kernels(copy, backend)) return false;
    const std::optional<Candidate> general = backend.general_candidate(copy);
    step.kernel = general ? general->make() : choose_kernel(copy, backend.candidates(copy), {}).kernel;
    step.kernel_name = "copy";
  }
  retain(plan);
  return true;
}

void KernelGroup::retain(const Plan& plan) const {
  constexpr std::size_t most_retained = 64;
  const Step& first = plan.steps[steps_[0]];
  const auto is_the_same = [&](const SizeClass& one) {
    return one.name == first.kernel_name && one.kernels[0]->code() == first.kernel->code();
  };
  if (std::ranges::any_of(classes_, is_the_same)) return;
  const std::scoped_lock lock(mutex_);
  if (std::ranges::any_of(retained_, is_the_same)) return;
  if (retained_.size() < most_retained) retained_.push_back({0, first.kernel_name, kernels_in(plan)});
}

bool KernelGroup::choose(Plan& plan, Backend& backend, Compiling compiling) const {
  if (is_reference_) return take_references(plan, backend);
  const Step& first = plan.steps[steps_[0]];
  if (has_empty(first)) return choose_for_empty(plan, backend);
  if (!has_kernels(first, backend)) return false;
  const Choice choice = choose_first(first, backend, compiling);
  if (!choice.kernel || !spread(choice, plan, backend)) return false;
  retain(plan);
  return true;
}

bool KernelGroup::choose_tuned(Plan& plan, Backend& backend, const Tuning& tuning) const {
  if (is_reference_) return take_references(plan, backend);
  const Step& first = plan.steps[steps_[0]];
  if (has_empty(first)) return choose_for_empty(plan, backend);
  if (!has_kernels(first, backend)) return false;
  const std::vector<Candidate> candidates = backend.candidates(first);
  return !candidates.empty() && spread(choose_kernel(first, candidates, tuning), plan, backend);
}

}  // namespace ferrule
