// A kernel that reads indices from data reports one that is out of range, and touches nothing there.
#include "backends/cases/cases.hpp"
#include "backends/conformance/real_gpu.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

TEST(GpuIndices, OutOfRangeFailsThatRunAlone) {
  const std::shared_ptr<Backend> backend = gpu_backend("plain");
  if (!backend) GTEST_SKIP() << "there is no GPU";
  const auto indices = [](std::int64_t last) { return integer_tensor({DType::i64, {2, 1}}, Integers{-5, last}); };
  for (const Op& op : {Op(Gather{}), Op(GatherElements{}), Op(GatherND{}), Op(ScatterND{})}) {
    Sample sample;
    ValueIds operands{sample.input({5, 8}), sample.input(indices(4))};
    if (op.is<ScatterND>()) operands.push_back(sample.input({2, 8}));
    sample.output(sample.add(op, operands));
    const PlanHandle plan = make_plan(sample.specialised(), *backend, Precision::fp32, {});
    const std::unique_ptr<Executor> executor = backend->make_executor();
    const std::vector<Tensor> outputs{Tensor(plan->outputs[0])};
    const auto run = [&](std::int64_t last) {
      std::vector<Tensor> inputs = sample.inputs();
      inputs[1] = indices(last);
      executor->enqueue(plan, {inputs, outputs}, std::nullopt);
      executor->synchronise();
    };
    for (const std::int64_t index : {std::int64_t{5}, std::int64_t{-6}, std::int64_t{1} << 40}) {
      EXPECT_TRUE(fails_with(ErrorCode::bad_index, {std::to_string(index)}, [&] { run(index); })) << op.name();
    }
    run(4);
    EXPECT_TRUE(is_close(outputs[0], evaluate_graph(sample.graph(), sample.inputs())[0], 0)) << op.name();
  }
}

}  // namespace
}  // namespace ferrule::testing
