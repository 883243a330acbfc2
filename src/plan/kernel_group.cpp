#include "plan/kernel_group.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ferrule {
namespace {

double size_of(const Step& step) {
  std::int64_t most = step.outputs[0].shape().count();
  for (const Operand& input : step.inputs) {
    if (input.present && !input.constant) most = std::max(most, input.shape().count());
  }
  return std::log2(1 + static_cast<double>(most));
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
  for (const std::size_t step : steps_) plan.steps[step].kernel = backend.reference_kernel(plan.steps[step]);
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
  if (!has_kernels(first, backend)) return false;
  const Choice choice = choose_first(first, backend, compiling);
  if (!choice.kernel || !spread(choice, plan, backend)) return false;
  retain(plan);
  return true;
}

bool KernelGroup::choose_tuned(Plan& plan, Backend& backend, const Tuning& tuning) const {
  if (is_reference_) return take_references(plan, backend);
  const Step& first = plan.steps[steps_[0]];
  if (!has_kernels(first, backend)) return false;
  const std::vector<Candidate> candidates = backend.candidates(first);
  return !candidates.empty() && spread(choose_kernel(first, candidates, tuning), plan, backend);
}

}  // namespace ferrule
