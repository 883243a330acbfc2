// A large batch on the host runs in parts once its size has come again, and gives what it gave whole.
#include "backends/cases/cases.hpp"
#include "backends/conformance/real_gpu.hpp"
#include "backends/cuda/batch_parts.hpp"
#include "backends/cuda/parts_trial.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

TEST(GpuParts, GiveTheBitsOfTheWholeBatch) {
  const std::shared_ptr<Backend> backend = gpu_backend("");
  if (!backend) GTEST_SKIP() << "there is no GPU";
  Sample s;
  const ValueId stem = s.relu(s.conv(s.input({23, 3, 320, 320}), 32, 3, 2));
  const ValueId block = s.relu(s.apply(Function::add, {s.conv(stem, 32, 3), stem}));
  const ValueId wide = s.relu(s.apply(Function::add, {s.conv(block, 64, 1), s.conv(stem, 64, 1)}));
  const ValueId next = s.relu(s.apply(Function::add, {s.conv(s.relu(s.conv(wide, 32, 1)), 64, 1), wide}));
  s.output(s.conv(next, 19, 1));
  s.output(s.apply(Function::mul, {s.add(Reduce{Reduce::Mode::max, {3}}, {block}), s.input({23, 1, 1, 1})}));
  const PlanHandle plan = make_plan(s.specialised(), *backend, Precision::fp16, {});
  for (const std::int64_t rows : {6, 5}) {
    const PlanHandle part = cuda::plan_for_rows(*plan, rows);
    ASSERT_NE(part, nullptr);
    for (const Step& step : part->steps) ASSERT_TRUE(step.kernel->is_ready()) << step.signature();
  }

  const std::unique_ptr<Executor> executor = backend->make_executor();
  for (std::uint64_t run = 0; run < 3 + 2 * cuda::PartsTrial::runs_each_way; ++run) {
    std::vector<Tensor> inputs;
    for (const TensorType& type : plan->inputs) inputs.push_back(random_tensor(type, run));
    const std::vector<Tensor> whole(plan->outputs.begin(), plan->outputs.end());
    backend->make_executor()->enqueue(plan, {inputs, whole}, std::nullopt);
    const std::vector<Tensor> outputs{Tensor(plan->outputs[0]), backend->allocate(plan->outputs[1])};
    executor->enqueue(plan, {inputs, outputs}, std::nullopt);
    const Tensor fetched(plan->outputs[1]);
    backend->copy(outputs[1], fetched);
    EXPECT_EQ(content_id(outputs[0]), content_id(whole[0])) << "run " << run;
    EXPECT_EQ(content_id(fetched), content_id(whole[1])) << "run " << run;
  }
}

}  // namespace
}  // namespace ferrule::testing
