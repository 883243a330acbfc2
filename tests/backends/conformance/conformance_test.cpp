// Every candidate kernel of every back end, against the reference.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
#include "backends/cuda/backend.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

struct Setting {
  /// The instruction set or the tier.
  std::string target;
  /// 0 for a GPU.
  int threads = 0;
  Precision precision = Precision::fp32;

  std::string name() const {
    if (threads > 0) return join("cpu_", target, "_", threads);
    return join("cuda_", target, "_", to_string(precision));
  }

  std::shared_ptr<Backend> make_backend() const {
    setenv(threads > 0 ? "FERRULE_CPU_TARGET" : "FERRULE_CUDA_TIER", target.c_str(), 1);
    return threads > 0 ? cpu::make_backend(threads) : cuda::make_backend(std::nullopt);
  }
};

/// A setting that this machine lacks has a single trial, which is skipped.
struct Trial {
  Setting setting;
  std::shared_ptr<Backend> backend;
  const Case* tried = nullptr;
  std::string absence;
};

void PrintTo(const Trial& trial, std::ostream* out) { *out << trial.setting.name(); }

std::vector<Trial> all_trials() {
  using enum Precision;
  std::vector<Setting> settings = {{"avx512", 1},       {"avx512", 3},    {"avx2", 1},         {"avx2", 3},
                                   {"ssse3", 2},        {"neon", 3},      {"plain", 0, fp32},  {"plain", 0, fp16},
                                   {"mma", 0, tf32},    {"mma", 0, fp16}, {"hopper", 0, fp32}, {"hopper", 0, tf32},
                                   {"hopper", 0, fp16}, {"mma", 0, bf16}, {"hopper", 0, bf16}, {"mma", 0, fp32}};
  // These share the float routines of the instruction sets that they extend.
  settings.insert(
      settings.end(),
      {{"avx512_bf16", 2, bf16}, {"avx512_vnni", 2}, {"avx_vnni", 2}, {"neon_bf16", 2, bf16}, {"neon_dot", 2}});
  std::vector<Trial> trials;
  for (const Setting& setting : settings) {
    try {
      const std::shared_ptr<Backend> backend = setting.make_backend();
      for (const Case& tried : all_cases()) {
        if (!(setting.threads == 0 ? tried.only_for_cpus : tried.only_for_gpus))
          trials.push_back({setting, backend, &tried});
      }
    } catch (const Exception& exception) {
      if (exception.error().code != ErrorCode::no_device) throw;
      trials.push_back({.setting = setting, .absence = exception.error().message});
    }
  }
  return trials;
}

/// Poisoned memory that ends where an inaccessible page starts, so that a step beyond it stops the program.
Tensor fenced_tensor(const TensorType& type) {
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t bytes = type.shape.count() * static_cast<std::int64_t>(size_of(type.dtype));
  const std::int64_t usable = round_up(bytes, page);
  auto* start = static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  FERRULE_ASSERT(start != MAP_FAILED && mprotect(start + page, usable, PROT_READ | PROT_WRITE) == 0);
  std::memset(start + page, 0xFF, usable);
  const std::shared_ptr<void> owner(start, [=](void* mapping) { munmap(mapping, usable + 2 * page); });
  return Tensor::wrap(start + page + usable - bytes, type, {.owner = owner});
}

/// The relative error allowed in one step.
double tolerance_of(Precision precision, const Step& step) {
  double tolerance = precision == Precision::fp32 ? 2e-5 : 3e-3;
  if (precision == Precision::bf16) tolerance = 1e-2;
  for (const auto* operands : {&step.inputs, &step.extras, &step.outputs}) {
    for (const Operand& operand : *operands) {
      if (operand.model_dtype == DType::f16) tolerance = std::max(tolerance, 3e-3);
      if (operand.model_dtype == DType::bf16) tolerance = std::max(tolerance, 1e-2);
    }
  }
  return tolerance;
}

/// Compiling every GPU kernel takes an hour of a core. FERRULE_TEST_MOST_KERNELS keeps so many for each step, evenly
/// spaced from a start that differs from step to step.
std::vector<Candidate> thinned(std::vector<Candidate> all, const Step& step) {
  const char* setting = std::getenv("FERRULE_TEST_MOST_KERNELS");
  const std::size_t most = setting != nullptr ? std::strtoul(setting, nullptr, 10) : 0;
  if (most == 0 || most >= all.size()) return all;
  const std::size_t start = hash_text(step.signature()) % all.size();
  std::vector<Candidate> kept;
  kept.reserve(most);
  for (std::size_t i = 0; i < most; ++i) kept.push_back(all[(start + i * all.size() / most) % all.size()]);
  return kept;
}

struct Contender {
  std::string name;
  std::shared_ptr<const Kernel> kernel;
};

class Conformance : public ::testing::TestWithParam<Trial> {
 protected:
  void SetUp() override {
    if (GetParam().tried == nullptr) GTEST_SKIP() << GetParam().absence;
    const Sample sample = GetParam().tried->sample();
    const Precision precision = GetParam().setting.precision;
    for (const Tensor& input : sample.inputs()) {
      // Otherwise merely storing an input could move it across a step of a function such as floor.
      const bool rounds = (stores_16_bits() || precision == Precision::bf16) && input.dtype() == DType::f32;
      inputs_.push_back(fenced_tensor(input.type()));
      copy_elements(rounds ? input.as(precision == Precision::fp16 ? DType::f16 : DType::bf16) : input, inputs_.back());
    }
    expected_ = evaluate_graph(sample.graph(), inputs_);
    plan_ = make_plan(sample.specialised(), backend(), precision, {});
    executor_ = backend().make_executor();
    references_.resize(plan_->steps.size());
  }

  static Backend& backend() { return *GetParam().backend; }

  static bool stores_16_bits() {
    const Setting& setting = GetParam().setting;
    return setting.threads == 0 && (setting.precision == Precision::fp16 || setting.precision == Precision::bf16);
  }
  static double allowed(double tolerance) { return GetParam().tried->is_exact && !stores_16_bits() ? 0 : tolerance; }

  /// For each step, all of its kernels.
  std::vector<std::vector<Contender>> make_contenders() const {
    std::vector<std::vector<Contender>> contenders(plan_->steps.size());
    std::vector<std::shared_ptr<const Kernel>> kernels;
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      const Step& step = plan_->steps[i];
      if (step.kernel->is_reference()) {
        EXPECT_EQ(GetParam().setting.threads, 0) << "the CPU has no kernel for " << step.signature();
        contenders[i].push_back({step.kernel_name, step.kernel});
        continue;
      }
      std::vector<Candidate> candidates = thinned(backend().candidates(step), step);
      if (std::optional<Candidate> general = backend().general_candidate(step)) candidates.push_back(*general);
      for (const Candidate& candidate : candidates) {
        contenders[i].push_back({candidate.name, kernels.emplace_back(candidate.make())});
      }
    }
    backend().prepare(kernels);
    return contenders;
  }

  /// The plan in which each step that has so many kernels uses its kernel number `round`. Null if none has.
  PlanHandle plan_for_round(const std::vector<std::vector<Contender>>& contenders, std::size_t round) const {
    const auto plan = std::make_shared<Plan>(*plan_);
    bool changed = false;
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      if (round >= contenders[i].size()) continue;
      changed = true;
      Step& step = plan->steps[i];
      step.kernel = contenders[i][round].kernel;
      step.kernel_name = contenders[i][round].name;
      step.scratch = Operand::no_buffer;
      if (step.kernel->scratch_bytes() == 0) continue;
      step.scratch = static_cast<int>(plan->buffers.size());
      plan->buffers.push_back({.bytes = step.kernel->scratch_bytes(), .place = round_up(plan->arena_bytes, 1024)});
      plan->arena_bytes = plan->buffers.back().place + plan->buffers.back().bytes;
    }
    return changed ? plan : nullptr;
  }

  std::vector<Tensor> fresh_outputs() const {
    std::vector<Tensor> outputs;
    outputs.reserve(plan_->outputs.size());
    for (const TensorType& type : plan_->outputs) outputs.push_back(fenced_tensor(type));
    return outputs;
  }

  void check_step(std::size_t index, const Step& step, std::span<const Tensor> read, std::span<const Tensor> written) {
    std::uint64_t key = 1;
    for (const Tensor& tensor : read) key = hash_combine(key, tensor ? content_id(tensor) : 0);
    auto& [known, results] = references_[index];
    if (known != key) results = evaluate_step(step, read);
    known = key;
    for (std::size_t i = 0; i < results.size(); ++i) {
      EXPECT_TRUE(is_close(written[i], results[i], allowed(tolerance_of(GetParam().setting.precision, step))))
          << "step " << index << ", kernel " << step.kernel_name << ": " << step.signature();
    }
  }

  void check_outputs(const std::vector<Tensor>& outputs, const Plan& plan) const {
    const Precision precision = GetParam().setting.precision;
    double tolerance = precision == Precision::fp32                       ? 1e-4
                       : stores_16_bits() && precision == Precision::bf16 ? 5e-2
                                                                          : 1e-2;
    std::string kernels;
    for (const Step& step : plan.steps) {
      tolerance = std::max(tolerance, tolerance_of(Precision::fp32, step));
      kernels += " " + step.kernel_name;
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      // A 16-bit tensor between two quantised layers may tip a tie, so codes are held to the bound of their reals.
      const bool as_reals = stores_16_bits() && GetParam().tried->is_exact;
      const auto compared = [&](const Tensor& tensor) { return as_reals ? tensor.as(DType::f32) : tensor; };
      EXPECT_TRUE(is_close(compared(outputs[i]), compared(expected_[i]), allowed(tolerance)))
          << "output " << i << " with kernels" << kernels;
    }
  }

  void trace(const PlanHandle& plan) {
    const std::vector<Tensor> outputs = fresh_outputs();
    std::size_t index = 0;
    executor_->trace(plan, {inputs_, outputs},
                     [&](const Step& step, auto read, auto written) { check_step(index++, step, read, written); });
    executor_->synchronise();
    EXPECT_EQ(index, plan->steps.size());
    check_outputs(outputs, *plan);
  }

  void run_twice() {
    const std::vector<Tensor> first = fresh_outputs();
    const std::vector<Tensor> second = fresh_outputs();
    for (const auto* outputs : {&first, &second}) {
      executor_->enqueue(plan_, {inputs_, *outputs}, std::nullopt);
      executor_->synchronise();
    }
    check_outputs(first, *plan_);
    for (std::size_t i = 0; i < first.size(); ++i)
      EXPECT_EQ(content_id(first[i]), content_id(second[i])) << "output " << i;
  }

 private:
  std::vector<Tensor> inputs_;
  std::vector<Tensor> expected_;
  PlanHandle plan_;
  std::unique_ptr<Executor> executor_;
  /// For each step, a hash of what it last read, and the reference's results for that.
  std::vector<std::pair<std::uint64_t, std::vector<Tensor>>> references_;
};

TEST_P(Conformance, MatchesTheReference) {
  const auto contenders = make_contenders();
  for (std::size_t round = 0; const PlanHandle plan = plan_for_round(contenders, round); ++round) trace(plan);
  run_twice();
}

INSTANTIATE_TEST_SUITE_P(, Conformance, ::testing::ValuesIn(all_trials()), [](const auto& trial) {
  return trial.param.setting.name() + (trial.param.tried != nullptr ? "_" + trial.param.tried->name : "");
});

}  // namespace
}  // namespace ferrule::testing
