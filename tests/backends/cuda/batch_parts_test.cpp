// Which plans can be cut along their batch.
#include "backends/cuda/batch_parts.hpp"

#include "backends/cases/cases.hpp"
#include "backends/cuda/fake_gpu.hpp"
#include "backends/cuda/parts_trial.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/reduce.hpp"
#include "ops/resize.hpp"
#include "plan/planner.hpp"

namespace ferrule::testing {
namespace {

class BatchParts : public FakeGpu {
 protected:
  /// For a function of one input, all of whose extents are 8.
  static bool can_cut(const std::function<ValueId(Sample&, ValueId)>& build) {
    Sample sample;
    sample.output(build(sample, sample.input({8, 8, 8, 8})));
    const std::shared_ptr<Backend> backend = cuda::make_backend(std::nullopt);
    Planner planner(*backend);
    return cuda::plan_for_rows(*make_plan(sample.specialised(), planner, Precision::fp16, {}), 4) != nullptr;
  }
};

TEST_F(BatchParts, LayersThatKeepRowsApartAreCut) {
  EXPECT_TRUE(can_cut([](Sample& s, ValueId x) { return s.apply(Function::add, {s.conv(x, 8, 3), x}); }));
  EXPECT_TRUE(can_cut([](Sample& s, ValueId x) { return s.add(Softmax{}, {s.dense(x, 8)}); }));
  EXPECT_TRUE(can_cut([](Sample& s, ValueId x) { return s.add(Resize{}, {x, s.list({8, 8, 16, 16})}); }));
}

TEST_F(BatchParts, ChainedConvolutionsAreCut) {
  EXPECT_TRUE(can_cut([](Sample& s, ValueId x) {
    const ValueId wide = s.conv(s.add(Resize{}, {x, s.list({8, 8, 96, 96})}), 32, 1);
    const ValueId block = s.relu(s.apply(Function::add, {s.conv(s.relu(wide), 128, 1), s.conv(wide, 128, 1)}));
    const ValueId next = s.relu(s.apply(Function::add, {s.conv(s.relu(s.conv(block, 32, 1)), 128, 1), block}));
    return s.conv(next, 16, 1);
  }));
}

TEST_F(BatchParts, LayersThatMixRowsAreNot) {
  const std::vector<std::function<ValueId(Sample&, ValueId)>> mixers = {
      [](Sample& s, ValueId x) { return s.add(Softmax{0}, {x}); },
      [](Sample& s, ValueId x) { return s.transpose(x, {1, 0, 2, 3}); },
      [](Sample& s, ValueId x) { return s.slice(x, 0, 7, -9, -1); },
      [](Sample& s, ValueId x) { return s.add(Concat{0}, {s.slice(x, 0, 4, 8), s.slice(x, 0, 0, 4)}); },
      [](Sample& s, ValueId x) { return s.apply(Function::add, {x, s.constant({8, 1, 1, 1})}); },
      [](Sample& s, ValueId x) { return s.apply(Function::sub, {x, s.add(Reduce{Reduce::Mode::mean, {0}}, {x})}); },
      [](Sample& s, ValueId x) { return s.add(Pad{}, {x, s.list({1, 0, 0, 0, -1, 0, 0, 0})}); },
      [](Sample& s, ValueId x) { return s.add(Gather{}, {x, s.list({1, 0, 2, 3, 4, 5, 6, 7})}); },
      [](Sample& s, ValueId x) { return s.add(Conv{}, {x, x}); },
      [](Sample& s, ValueId x) { return s.add(MatMul{}, {s.constant({8, 8}), s.reshape(x, {8, -1})}); },
  };
  for (std::size_t i = 0; i < mixers.size(); ++i) EXPECT_FALSE(can_cut(mixers[i])) << i;
}

TEST(PartsTrial, KeepsTheWayWhoseBestRunWasFaster) {
  constexpr int each = cuda::PartsTrial::runs_each_way;
  for (const int whole : {4, 6}) {
    cuda::PartsTrial trial;
    for (int run = 0; run < 2 * each; ++run) {
      ASSERT_EQ(trial.favours_parts(), run < each);
      const int start_up = run % each == 0 ? 100 - 10 * whole : 0;
      trial.record(std::chrono::milliseconds((run < each ? 5 : whole) + start_up));
    }
    trial.record(std::chrono::milliseconds(1));
    EXPECT_EQ(trial.favours_parts(), whole > 5);
  }
}

}  // namespace
}  // namespace ferrule::testing
