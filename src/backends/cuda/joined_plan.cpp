#include "backends/cuda/joined_plan.hpp"

#include "backends/cuda/kernel.hpp"
#include "ops/custom.hpp"

namespace ferrule::cuda {
namespace {

/// Its launches hold their own addresses, so it has no operands.
Step step_of(const Gpu::Fragment& fragment, const char* name) {
  KernelCode code;
  std::vector<Launch> launches;
  for (const Gpu::Launch& given : fragment) {
    code.modules.push_back(std::static_pointer_cast<Module>(given.kernel));
    launches.push_back({.module = code.modules.back(), .grid = given.grid, .block = given.block});
    launches.back().arguments.push_back(given.parameter);
  }
  code.bind = [launches](const Addresses& /*addresses*/) { return launches; };
  return {.op = Custom{.operation = name},
          .origin = Origin{{name}, "fragment"},
          .kernel = make_kernel(std::move(code)),
          .kernel_name = name};
}

}  // namespace

PlanHandle join_fragments(const Gpu::Fragment& before, const Plan& plan, const Gpu::Fragment& after) {
  const auto joined = std::make_shared<Plan>(plan);
  std::vector<Step>& steps = joined->steps;
  std::vector<bool> is_awaited(steps.size() + 1);
  for (Step& step : steps) {
    for (int& earlier : step.after) ++earlier;
    if (step.after.empty()) step.after.push_back(0);
    for (const int earlier : step.after) is_awaited[earlier] = true;
  }
  steps.insert(steps.begin(), step_of(before, "preparation"));
  if (after.empty()) return joined;
  Step last = step_of(after, "decoding");
  for (int index = 0; index < std::ssize(steps); ++index) {
    if (!is_awaited[index]) last.after.push_back(index);
  }
  steps.push_back(std::move(last));
  return joined;
}

}  // namespace ferrule::cuda
