#include "plan/rematch.hpp"

#include <algorithm>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
#include "plan/fusion_contest.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

/// It runs nothing. A plan takes a microsecond for each step whose kernel is not the favourite.
class BiasedClock final : public Executor {
 public:
  explicit BiasedClock(std::string favourite) : favourite_(std::move(favourite)) {}

  std::vector<double> time_plans(std::span<const PlanHandle> plans, int /*rounds*/) override {
    std::vector<double> times;
    for (const PlanHandle& plan : plans) {
      const auto favoured = std::ranges::count(plan->steps, favourite_, &Step::kernel_name);
      times.push_back(static_cast<double>(std::ssize(plan->steps) - favoured));
      most_favoured = std::max(most_favoured, favoured);
    }
    return times;
  }

  void enqueue(const PlanHandle& /*plan*/, const Bindings& /*bindings*/, std::optional<Stream> /*stream*/) override {}
  void synchronise() override {}
  double time(const PlanHandle& /*plan*/, const Bindings& /*bindings*/) override { return 0; }
  std::vector<double> profile(const PlanHandle& /*plan*/, const Bindings& /*bindings*/) override { return {}; }
  void trace(const PlanHandle& /*plan*/, const Bindings& /*bindings*/, const StepObserver& /*observer*/) override {}
  std::vector<double> time_kernels(const PlanHandle& /*plan*/, std::size_t /*step*/,
                                   std::span<const std::shared_ptr<const Kernel>> /*kernels*/,
                                   int /*effort*/) override {
    return {};
  }
  std::int64_t memory_bytes() const override { return 0; }

  std::ptrdiff_t most_favoured = 0;

 private:
  std::string favourite_;
};

/// Three equal convolutions in a row, for which the CPU has kernels with and without scratch memory.
class Rematch : public ::testing::Test {
 protected:
  Rematch() {
    Sample s;
    ValueId x = s.conv(s.image({1, 16, 20, 20}), 32, 1);
    for (int i = 0; i < 3; ++i) x = s.conv(x, 32, 3);
    s.output(s.conv(x, 16, 1));
    graph_ = s.specialised();
    const PlanHandle plan = make_plan(graph_, *backend_, Precision::fp32, {});
    key_ = tuning_key(plan->steps[plan->steps.size() - 3]);
  }

  /// A plan in which the kernel stands for a fusion: "winograd-2x2" if fusion 1 is apart and fusion 2 is not.
  PlanHandle plan_of_fusions(const Tuning& tuning) const {
    const auto is_apart = [&](std::uint64_t key) { return tuning.contains(key) && tuning.at(key) == "apart"; };
    const std::string name = is_apart(1) && !is_apart(2) ? "winograd-2x2" : "winograd-4x4";
    return make_plan(graph_, *backend_, Precision::fp32, {{key_, name}});
  }

  Tuning changes(const std::vector<std::string>& names, BiasedClock& clock) const {
    const PlanHandle plan = make_plan(graph_, *backend_, Precision::fp32, {{key_, names[0]}});
    return rematch(plan, {{key_, names}}, *backend_, clock, 1, [](std::size_t, std::size_t) {});
  }

  std::shared_ptr<Backend> backend_ = cpu::make_backend(1);
  Graph graph_;
  std::uint64_t key_ = 0;
};

TEST_F(Rematch, ARivalThatMakesThePlanFasterTakesEveryEqualStep) {
  BiasedClock clock("winograd-2x2");
  EXPECT_EQ(changes({"winograd-4x4", "winograd-2x2"}, clock), (Tuning{{key_, "winograd-2x2"}}));
  EXPECT_EQ(clock.most_favoured, 3);
}

TEST_F(Rematch, ATieGoesToTheWinner) {
  BiasedClock clock("neither");
  EXPECT_TRUE(changes({"winograd-4x4", "winograd-2x2"}, clock).empty());
}

TEST_F(Rematch, ARivalThatNeedsMoreScratchMemoryIsLeftOut) {
  BiasedClock clock("winograd-4x4");
  EXPECT_TRUE(changes({"winograd-2x2", "winograd-4x4"}, clock).empty());
  EXPECT_EQ(clock.most_favoured, 0);
}

TEST_F(Rematch, AFusionStaysApartOnlyIfThatMakesThePlanFaster) {
  BiasedClock clock("winograd-2x2");
  const auto plan_with = [&](const Tuning& tuning) { return plan_of_fusions(tuning); };
  const std::vector<std::uint64_t> keys = {1, 2, 3};
  EXPECT_EQ(contest_fusions(plan_with, {}, keys, clock, 1, [](std::size_t, std::size_t) {}),
            (Tuning{{1, "apart"}, {2, "fused"}, {3, "fused"}}));
}

TEST(FusionChoices, OnlyLongRegionsWithCloseEstimatesAreInDoubt) {
  const Tuning tuning = {{1, "apart"}, {2, "apart"}, {3, "apart"}};
  FusionChoices choices(tuning);
  EXPECT_TRUE(choices.allows(1, 5, 6));
  EXPECT_TRUE(choices.allows(2, 50, 200));
  EXPECT_FALSE(choices.allows(3, 50, 60));
  for (int layer = 0; layer < 2; ++layer) EXPECT_TRUE(choices.allows(4, 30, 40));
  EXPECT_EQ(choices.doubtful(), (std::vector<std::uint64_t>{4, 3}));
}

}  // namespace
}  // namespace ferrule::testing
