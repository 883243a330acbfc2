#include <algorithm>
#include <set>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
#include "base/fail.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

/// The CPU, with one more candidate for each step, which cannot be prepared.
class RefusingBackend final : public Backend {
 public:
  explicit RefusingBackend(ErrorCode code) : code_(code), traits_(cpu_->traits()) { traits_.shortlist = 100; }

  const Traits& traits() const override { return traits_; }
  bool takes_epilogue(const Graph& graph, const Node& node) const override { return cpu_->takes_epilogue(graph, node); }
  void rewrite(Graph& graph, Precision precision, FusionChoices& choices) const override {
    cpu_->rewrite(graph, precision, choices);
  }
  std::optional<Needs> needs(const Step& step) const override { return cpu_->needs(step); }
  std::shared_ptr<const Kernel> reference_kernel(const Step& step) override { return cpu_->reference_kernel(step); }
  Tensor allocate(const TensorType& type) override { return cpu_->allocate(type); }
  void copy(const Tensor& source, const Tensor& target) override { cpu_->copy(source, target); }
  std::unique_ptr<Executor> make_executor() override { return cpu_->make_executor(); }

  std::vector<Candidate> candidates(const Step& step) override {
    std::vector<Candidate> all = cpu_->candidates(step);
    Candidate refused = all.front();
    refused.name = "refused";
    refused.needs_timing = true;
    refused.make = [this, make = refused.make] { return *refused_.insert(make()).first; };
    all.insert(all.begin(), refused);
    return all;
  }

  void prepare(std::span<const std::shared_ptr<const Kernel>> kernels) override {
    if (std::ranges::none_of(kernels, [&](const auto& kernel) { return refused_.contains(kernel); })) return;
    fail(code_, "the kernel was refused", "use another");
  }

 private:
  std::shared_ptr<Backend> cpu_ = cpu::make_backend(1);
  ErrorCode code_;
  Traits traits_;
  std::set<std::shared_ptr<const Kernel>> refused_;
};

Tuning tuned_with(ErrorCode refusal) {
  Sample s;
  s.output(s.conv(s.image({1, 16, 12, 12}), 16, 3));
  RefusingBackend backend(refusal);
  Tuning tuning;
  tune(s.specialised(), backend, Precision::fp32, 1, tuning, {});
  return tuning;
}

TEST(Tuner, ACandidateThatDoesNotCompileIsDropped) {
  const Tuning tuning = tuned_with(ErrorCode::internal);
  EXPECT_FALSE(tuning.empty());
  for (const auto& [step, kernel] : tuning) EXPECT_NE(kernel, "refused");
}

TEST(Tuner, AFailureOfTheDeviceEndsTheBuild) {
  EXPECT_TRUE(fails_with(ErrorCode::device_failure, {"refused"}, [] { tuned_with(ErrorCode::device_failure); }));
}

}  // namespace
}  // namespace ferrule::testing
