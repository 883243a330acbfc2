#include "plan/rematch.hpp"

#include <algorithm>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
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

}  // namespace
}  // namespace ferrule::testing
