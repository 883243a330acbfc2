#include "ops/recurrence.hpp"

#include <set>

#include "backends/cases/cases.hpp"
#include "backends/cuda/fake_gpu.hpp"
#include "backends/cuda/launching.hpp"
#include "plan/planner.hpp"

namespace ferrule::testing {
namespace {

PlanHandle plan_lstm(Backend& backend, std::int64_t steps, std::int64_t rows, std::int64_t units) {
  const Recurrence op{.cell = Recurrence::Cell::lstm, .activations = usual_activations(Recurrence::Cell::lstm)};
  Sample s;
  s.output(s.outputs(op, {s.input({steps, rows, 1, 4 * units}), s.weights({1, 4 * units, units}, units)}));
  Planner planner(backend);
  return make_plan(s.specialised(), planner, Precision::fp32, {});
}

TEST_F(FakeGpu, OneRecurrenceKernelServesEveryLengthAndBatch) {
  const std::shared_ptr<Backend> backend = cuda::make_backend(std::nullopt);
  std::set<std::string> sources;
  for (const auto& [steps, rows] : {std::pair(1, 1), {50, 1}, {7, 3}, {2, 200}}) {
    const PlanHandle plan = plan_lstm(*backend, steps, rows, 256);
    EXPECT_EQ(plan->steps[0].kernel_name, "persistent-8");
    sources.insert(cuda::gpu_kernel(*plan->steps[0].kernel).modules()[0]->source.prelude);
  }
  EXPECT_EQ(sources.size(), 1U);
}

}  // namespace
}  // namespace ferrule::testing
