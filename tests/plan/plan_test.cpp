#include <algorithm>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"
#include "plan/arena.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

PlanHandle plan_of(const Sample& sample) {
  static const std::shared_ptr<Backend> backend = cpu::make_backend(1);
  return make_plan(sample.specialised(), *backend, Precision::fp32, {});
}

std::int64_t copies_in(const Plan& plan) {
  return std::ranges::count_if(plan.steps, [](const Step& step) {
    const auto* pointwise = step.op.as<Pointwise>();
    return pointwise != nullptr && pointwise->program.empty();
  });
}

TEST(Layout, AReshapeIsAViewExactlyWhenStridesCanExpressIt) {
  const Layout image = fresh_layout({DType::f32, {2, 6, 4, 5}}, Form::pixels, 8);
  EXPECT_EQ(pitch_of(image, Form::pixels), 8);
  EXPECT_EQ(reshaped(image, {2, 2, 3, 20}).value_or(Layout{}).strides, (Shape{160, 3, 1, 8}));
  EXPECT_FALSE(reshaped(image, {2, 120}));
  EXPECT_TRUE(has_form(transposed(image, Integers{0, 2, 3, 1}), Form::rows, 8));
  EXPECT_FALSE(has_form(transposed(image, Integers{0, 2, 3, 1}), Form::dense));
}

TEST(Layout, ACopyForAReshapeKeepsNeighboursTogetherWhereItCan) {
  const Layout heads = transposed(dense_layout({DType::f32, {2, 3, 20, 8}}), Integers{0, 1, 3, 2});
  EXPECT_TRUE(has_form(layout_for_reshape(heads, {2, 24, 4, 5}), Form::pixels));
  EXPECT_TRUE(has_form(layout_for_reshape(heads, {2, 3, 160}), Form::dense));
  const Layout tokens = transposed(dense_layout({DType::f32, {2, 20, 24}}), Integers{0, 2, 1});
  EXPECT_EQ(shape_for_copy(tokens, {6, 8, 4, 5}), (Shape{2, 3, 8, 20}));
  EXPECT_EQ(shape_for_copy(tokens, {2, 480}), tokens.shape);
}

TEST(Layout, CoalescingMergesOnlyWhatEveryLayoutAllows) {
  const TensorType type{DType::f32, {2, 3, 4, 5}};
  std::array layouts = {fresh_layout(type, Form::pixels), dense_layout(type)};
  coalesce(layouts);
  EXPECT_EQ(layouts[0].shape, (Shape{2, 20, 3}));
  EXPECT_EQ(layouts[1].strides, (Shape{60, 1, 20}));
}

TEST(Planner, ResidualAndActivationJoinTheConvolution) {
  Sample s;
  const ValueId x = s.image({1, 16, 6, 6});
  s.output(s.relu(s.apply(Function::add, {s.conv(x, 16, 3), x})));
  const PlanHandle plan = plan_of(s);
  EXPECT_EQ(std::ranges::count_if(
                plan->steps,
                [](const Step& step) { return step.epilogue.instructions.size() == 2 && step.extras.size() == 1; }),
            1);
}

TEST(Planner, AScaleFollowsItsProductThroughAReshapeUnlessThatMixesItsAxis) {
  const auto epilogues = [](const Integers& shape) {
    Sample s;
    const ValueId x = s.reshape(s.dense(s.input({2, 6, 8}), 16), shape);
    s.output(s.relu(s.apply(Function::mul, {x, s.constant({shape.back()})})));
    return std::ranges::count_if(plan_of(s)->steps, [](const Step& step) { return !step.epilogue.empty(); });
  };
  EXPECT_EQ(epilogues({12, 16}), 1);
  EXPECT_EQ(epilogues({24, 8}), 0);
}

TEST(Planner, ASumOfBranchesStaysChannelsLast) {
  Sample s;
  const ValueId branches = s.reshape(s.conv(s.input({2, 16, 6, 6}), 32, 1), {2, 2, 16, 6, 6});
  const ValueId sum = s.add(Reduce{.axes = {1}, .keep_axes = false}, {branches});
  s.output(s.add(Softmax{1}, {sum}));
  const PlanHandle plan = plan_of(s);
  const auto reduce = std::ranges::find_if(plan->steps, [](const Step& step) { return step.op.is<Reduce>(); });
  ASSERT_NE(reduce, plan->steps.end());
  EXPECT_TRUE(has_form(reduce->outputs[0].layout, Form::pixels));
}

TEST(Planner, RolledRowsAreGatheredOnce) {
  const auto gathers = [](std::int64_t last_axis) {
    Sample s;
    ValueId x = s.dense(s.input({2, 6, 6, 8}), 32);
    for (const std::int64_t axis : {std::int64_t{1}, last_axis})
      x = s.add(Concat{axis}, {s.slice(x, axis, 2, 99), s.slice(x, axis, 0, 2)});
    s.output(s.dense(x, 8));
    const PlanHandle plan = plan_of(s);
    return std::pair(std::ranges::count_if(plan->steps, [](const Step& step) { return step.op.is<Gather>(); }),
                     copies_in(*plan));
  };
  EXPECT_EQ(gathers(2), std::pair(1L, 0L));
  EXPECT_EQ(gathers(3), std::pair(1L, 2L));
}

TEST(Planner, ConcatenatedBranchesAreWrittenInPlace) {
  const auto copies = [](bool concatenates) {
    Sample s;
    const ValueId x = s.conv(s.input({2, 16, 6, 6}), 16, 1);
    const ValueId a = s.conv(x, 16, 3);
    const ValueId b = s.conv(a, 8, 3);
    s.output(s.conv(concatenates ? s.add(Concat{1}, {s.add(Concat{1}, {x, a}), b}) : b, 8, 3));
    return copies_in(*plan_of(s));
  };
  EXPECT_EQ(copies(true), copies(false));
}

TEST(Planner, PiecesThatAreJoinedAgainInOrderAreNotCopied) {
  const auto copies = [](const std::function<ValueIds(Sample&, ValueId)>& cut) {
    Sample s;
    ValueIds parts = cut(s, s.conv(s.input({2, 16, 6, 6}), 32, 1));
    parts.push_back(s.conv(parts.back(), 16, 3));
    s.output(s.conv(s.add(Concat{1}, parts), 8, 3));
    return copies_in(*plan_of(s));
  };
  const auto slices = [&](std::int64_t first, std::int64_t second) {
    return copies([=](Sample& s, ValueId x) {
      return ValueIds{s.slice(x, 1, first, first + 16), s.slice(x, 1, second, second + 16)};
    });
  };
  const auto uncut = copies([](Sample& /*s*/, ValueId x) { return ValueIds{x}; });
  EXPECT_EQ(copies([](Sample& s, ValueId x) { return s.results(Split{.axis = 1, .parts = 2}, {x}); }), uncut);
  EXPECT_EQ(slices(0, 16), uncut);
  EXPECT_EQ(slices(16, 0), uncut + 2);
  EXPECT_EQ(slices(0, 8), uncut + 2);
}

TEST(Planner, AChainReusesItsMemory) {
  Sample s;
  ValueId x = s.input({64, 256});
  for (int i = 0; i < 12; ++i) x = s.dense(x, 256);
  s.output(x);
  const PlanHandle plan = plan_of(s);
  std::int64_t scratch = 0;
  for (const Step& step : plan->steps) scratch = std::max(scratch, step.kernel->scratch_bytes());
  EXPECT_LE(plan->arena_bytes, std::int64_t{2} * 64 * 256 * 4 + scratch + 256);
}

TEST(Planner, TheCpusStepsHaveOneScratchMemoryWhichNoTensorShares) {
  Sample s;
  ValueId x = s.image({1, 16, 40, 40});
  for (const std::int64_t filters : {32, 64, 16}) x = s.add(Softmax{2}, {s.conv(x, filters, 3)});
  s.output(x);
  const PlanHandle plan = plan_of(s);
  std::vector<Buffer> scratch;
  std::vector<Buffer> tensors;
  for (const Step& step : plan->steps) {
    if (step.scratch != Operand::no_buffer) scratch.push_back(plan->buffers[step.scratch]);
    const Buffer& output = plan->buffers[step.outputs[0].buffer];
    if (output.kind == Buffer::Kind::arena) tensors.push_back(output);
  }
  ASSERT_GT(scratch.size(), 1);
  for (const Buffer& one : scratch) {
    EXPECT_EQ(one.place, scratch[0].place);
    EXPECT_EQ(one.bytes, scratch[0].bytes);
    for (const Buffer& tensor : tensors)
      EXPECT_TRUE(tensor.place + tensor.bytes <= one.place || one.place + one.bytes <= tensor.place);
  }
}

/// Each step writes a buffer of its own, of a seeded size, from one or two earlier ones.
Plan tangled_plan(std::uint64_t seed, std::int64_t steps, double largest) {
  const Reals dice = read_reals(random_tensor({DType::f64, {steps * 3}}, seed, 0, 1));
  Plan plan;
  for (int i = 0; i < steps; ++i) {
    const auto roll = [&](int which) { return dice[static_cast<std::size_t>(i) * 3 + which]; };
    plan.buffers.push_back({.bytes = 1 + static_cast<std::int64_t>(roll(0) * largest)});
    Step& step = plan.steps.emplace_back();
    step.outputs.push_back({.buffer = i});
    for (int which = 1; which < 3 && i > 0; ++which) {
      step.after.push_back(std::max(0, i - 1 - static_cast<int>(roll(which) * 6)));
      step.inputs.push_back({.buffer = step.after.back()});
    }
  }
  return plan;
}

TEST(Arena, StepsThatMayRunTogetherNeverShareMemory) {
  constexpr int steps = 60;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Plan plan = tangled_plan(seed, steps, seed % 2 == 0 ? 1e4 : 1e8);
    place_buffers(plan, {.runs_branches_together = true});
    std::vector<std::uint64_t> ancestors(steps);
    for (int i = 0; i < steps; ++i) {
      for (const int earlier : plan.steps[i].after) ancestors[i] |= ancestors[earlier] | std::uint64_t{1} << earlier;
    }
    for (int later = 0; later < steps; ++later) {
      const Buffer& written = plan.buffers[later];
      for (int user = 0; user < steps; ++user) {
        for (const Operand& read : plan.steps[user].inputs) {
          const Buffer& held = plan.buffers[read.buffer];
          const bool overlap = held.place < written.place + written.bytes && written.place < held.place + held.bytes;
          ASSERT_TRUE(!overlap || read.buffer >= later || (ancestors[later] >> user & 1U) != 0) << "seed " << seed;
        }
      }
    }
  }
}

}  // namespace
}  // namespace ferrule::testing
