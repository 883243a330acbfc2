// Every kind of kernel that the conformance cases reach compiles, binds and launches, for every tier.
#include <set>

#include "backends/cases/cases.hpp"
#include "backends/cuda/fake_gpu.hpp"
#include "backends/cuda/launching.hpp"
#include "backends/cuda/runtime/compiler.hpp"
#include "base/text.hpp"
#include "plan/planner.hpp"

namespace ferrule::testing {
namespace {

struct Card {
  int architecture;
  Precision precision;
  /// With few, small cases reach the kernels that loop over tiles.
  int multiprocessors = 132;
};

class EveryKernel : public FakeGpu, public ::testing::WithParamInterface<Card> {};

/// Kernels that differ only in their sizes are of one kind. FERRULE_TEST_EVERY_SIZE compiles them all.
std::string kind_of(const Candidate& candidate, const cuda::Module& module) {
  if (std::getenv("FERRULE_TEST_EVERY_SIZE") != nullptr) return module.source.file + module.source.prelude;
  std::string kind = module.source.file + candidate.name;
  std::erase_if(kind, [](char letter) { return letter >= '0' && letter <= '9'; });
  for (const char* variant :
       {"spreads_nans = true", "is_volume = true", "has_halo = 1", "Accumulator = i32", "A = e4m3",
        "#define IS_QUANTISED 1", "#define CODES", "promoted_slices", "#define SELECTS 1"}) {
    if (module.source.prelude.find(variant) != std::string::npos) kind += variant;
  }
  return kind;
}

TEST_P(EveryKernel, CompilesAndLaunches) {
  const Card card = GetParam();
  const Variable architecture("FAKE_CUDA_ARCHITECTURE", join(card.architecture));
  const Variable multiprocessors("FERRULE_CUDA_MULTIPROCESSORS", join(card.multiprocessors));
  try {
    cuda::require_compiler({.architecture = card.architecture, .cuda_version = 13000});
  } catch (const Exception& exception) {
    GTEST_SKIP() << exception.error().message;
  }
  const std::shared_ptr<Backend> backend = cuda::make_backend(std::nullopt);
  Planner planner(*backend);
  std::set<std::string> kinds;
  std::vector<std::shared_ptr<const Kernel>> kernels;
  std::vector<std::shared_ptr<Plan>> plans;
  for (const Case& tried : all_cases()) {
    if (tried.only_for_cpus) continue;
    const PlanHandle plan = make_plan(tried.sample().specialised(), planner, card.precision, {});
    for (const Step& step : plan->steps) {
      if (step.kernel->is_reference()) continue;
      std::vector<Candidate> candidates = backend->candidates(step);
      if (std::optional<Candidate> general = backend->general_candidate(step)) candidates.push_back(*general);
      for (const Candidate& candidate : candidates) {
        const std::shared_ptr<const Kernel> kernel = candidate.make();
        const std::size_t known = kinds.size();
        for (const cuda::ModuleHandle& module : cuda::gpu_kernel(*kernel).modules())
          kinds.insert(kind_of(candidate, *module));
        if (kinds.size() == known) continue;
        kernels.push_back(kernel);
        Plan& alone = *plans.emplace_back(std::make_shared<Plan>(*plan));
        alone.steps = {step};
        alone.steps[0].kernel = kernel;
        alone.steps[0].after.clear();
      }
    }
  }
  backend->prepare(kernels);
  const std::unique_ptr<Executor> executor = backend->make_executor();
  for (const auto& plan : plans) {
    const std::vector<Tensor> inputs(plan->inputs.begin(), plan->inputs.end());
    const std::vector<Tensor> outputs(plan->outputs.begin(), plan->outputs.end());
    EXPECT_NO_THROW(executor->enqueue(plan, {inputs, outputs}, std::nullopt)) << plan->steps[0].signature();
  }
  EXPECT_GT(kinds.size(), 10);
}

/// Whether a Hopper tile fits the registers depends on its size, and the widest are nearest to the limit.
TEST_F(FakeGpu, EveryWideTileCompiles) {
  const Variable multiprocessors("FERRULE_CUDA_MULTIPROCESSORS", "2");
  const std::shared_ptr<Backend> backend = cuda::make_backend(std::nullopt);
  Planner planner(*backend);
  std::vector<std::shared_ptr<const Kernel>> kernels;
  for (const std::int64_t columns : {192, 224, 256}) {
    Sample sample;
    sample.output(sample.dense(sample.input({1000, 512}), columns));
    const PlanHandle plan = make_plan(sample.specialised(), planner, Precision::fp16, {});
    for (const Candidate& candidate : backend->candidates(plan->steps.back())) {
      if (candidate.name.find(join("x", columns)) != std::string::npos) kernels.push_back(candidate.make());
    }
  }
  EXPECT_GT(kernels.size(), 10);
  EXPECT_NO_THROW(backend->prepare(kernels));
}

INSTANTIATE_TEST_SUITE_P(, EveryKernel,
                         ::testing::Values(Card{90, Precision::fp16}, Card{90, Precision::fp16, 2},
                                           Card{90, Precision::fp32}, Card{80, Precision::fp32},
                                           Card{90, Precision::tf32}, Card{90, Precision::bf16},
                                           Card{120, Precision::fp16}, Card{89, Precision::bf16},
                                           Card{86, Precision::fp16}, Card{86, Precision::tf32},
                                           Card{75, Precision::fp16}, Card{75, Precision::fp32},
                                           Card{53, Precision::fp16}, Card{61, Precision::fp32}),
                         [](const auto& trial) {
                           return join("sm_", trial.param.architecture, "_", to_string(trial.param.precision), "_",
                                       trial.param.multiprocessors);
                         });

}  // namespace
}  // namespace ferrule::testing
