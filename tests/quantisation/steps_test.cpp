// What a back end with integer kernels is given. The one here runs every step's reference.
#include "plan/quantised.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/backend.hpp"
#include "base/nibbles.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "passes/codes.hpp"
#include "passes/passes.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

class ReferenceBackend final : public Backend {
 public:
  ReferenceBackend(bool has_integer_kernels, bool compiles) : has_integer_kernels_(has_integer_kernels) {
    traits_.quantises_in_programs = has_integer_kernels;
    traits_.compiles = compiles;
  }

  const Traits& traits() const override { return traits_; }
  bool takes_epilogue(const Graph& /*graph*/, const Node& node) const override { return is_product(node.op); }
  bool takes_quantised(const Graph& /*graph*/, const Node& /*node*/) const override { return has_integer_kernels_; }
  void rewrite(Graph& /*graph*/, Precision /*precision*/, FusionChoices& /*choices*/) const override {}
  std::optional<Needs> needs(const Step& /*step*/) const override { return std::nullopt; }
  std::vector<Candidate> candidates(const Step& /*step*/) override { return {}; }
  std::shared_ptr<const Kernel> reference_kernel(const Step& step) override { return cpu_->reference_kernel(step); }
  void prepare(std::span<const std::shared_ptr<const Kernel>> /*kernels*/) override {}
  Tensor allocate(const TensorType& type) override { return cpu_->allocate(type); }
  void copy(const Tensor& source, const Tensor& target) override { cpu_->copy(source, target); }
  std::unique_ptr<Executor> make_executor() override { return cpu_->make_executor(); }

 private:
  std::shared_ptr<Backend> cpu_ = cpu::make_backend(1);
  bool has_integer_kernels_;
  Traits traits_;
};

struct Model {
  Graph graph;
  std::uint64_t seed = 1;

  ValueId rounded(ValueId x, const Encoding& encoding) {
    const ValueId codes = graph.add(Quantize{encoding.dtype}, with_encoding(graph, x, encoding));
    return graph.add(Dequantize{}, with_encoding(graph, codes, encoding));
  }
  ValueId constant(const TensorType& type, double low, double high) {
    return graph.add_constant(random_tensor(type, ++seed, low, high));
  }
  ValueId conv(ValueId x, DType codes = DType::i8) {
    const ValueId weights = graph.add(Dequantize{{0}}, {constant({codes, {8, graph.shape(x)[1], 3, 3}}, -127, 127),
                                                        constant({DType::f32, {8}}, 0.001, 0.002)});
    return graph.add(Conv{Window{{}, {}, {1, 1}, {1, 1}}}, {x, weights, constant({DType::f32, {8}}, -1, 1)});
  }
  ValueId relu(ValueId x) { return graph.add(Elementwise::relu(), {x}); }
};

/// Checks the results of each kind of back end, and gives the steps of one that has integer kernels.
std::vector<Step> steps_of(Model& model, ValueId output) {
  model.graph.add_output("y", output);
  const Tensor input = random_tensor(model.graph.type(model.graph.inputs()[0].value), 0);
  const Tensor expected = evaluate_graph(model.graph, {&input, 1})[0];
  simplify(model.graph);
  const Fact fact{.type = input.type()};
  PlanHandle plan;
  for (const auto& [has_kernels, compiles] : {std::pair(false, false), {true, true}, {true, false}}) {
    ReferenceBackend backend(has_kernels, compiles);
    plan = make_plan(specialise(model.graph, {&fact, 1}), backend, Precision::fp32, {});
    const Tensor actual(expected.type());
    backend.make_executor()->enqueue(plan, {{&input, 1}, {&actual, 1}}, {});
    EXPECT_TRUE(is_close(actual, expected, 2e-3)) << has_kernels << compiles;
  }
  std::vector<Step> steps = plan->steps;
  std::erase_if(steps,
                [](const Step& step) { return step.op.is<Pointwise>() && step.op.as<Pointwise>()->program.empty(); });
  return steps;
}

std::string outline(const std::vector<Step>& steps) {
  std::string text;
  for (const Step& step : steps)
    text += std::string(step.op.name()) + ":" + std::string(to_string(step.outputs[0].layout.dtype)) + " ";
  return text;
}

TEST(QuantisedSteps, TensorsStayNarrowThroughResidualsPoolsAndConcatenations) {
  Model m;
  const Encoding rectified{DType::i8, 0.02F, -128};
  const ValueId x = m.rounded(m.graph.add_input("x", {DType::f32, {2, 4, 8, 8}}), {DType::u8, 0.01F, 120});
  const ValueId stem = m.rounded(m.relu(m.conv(x)), rectified);
  const ValueId pooled = m.rounded(m.graph.add(Pool{Pool::Mode::max, {2, 2}, Window{{2, 2}}}, {stem}), rectified);
  const ValueId shortcut = m.rounded(m.conv(pooled), {DType::i8, 0.0413F, 3});
  const ValueId branch = m.rounded(m.conv(pooled), {DType::i8, 0.0517F});
  const ValueId sum = m.rounded(m.relu(m.graph.add(Elementwise{Function::add}, {shortcut, branch})), rectified);
  const std::vector<Step> steps = steps_of(m, m.conv(m.rounded(m.graph.add(Concat{1}, {pooled, sum}), rectified)));
  EXPECT_EQ(outline(steps),
            "Pointwise:uint8 QuantisedProduct:uint8 Pool:uint8 QuantisedProduct:uint8 QuantisedProduct:uint8 "
            "QuantisedProduct:float32 ");
  EXPECT_EQ(steps[1].epilogue.instructions.size(), 1);
  EXPECT_EQ(steps[4].extras.at(0).layout.dtype, DType::u8);
  EXPECT_EQ(steps[4].op.as<QuantisedProduct>()->input_zero, 0);
}

TEST(QuantisedSteps, AnActivationThatReadsItsCodesTwiceIsOneEpilogue) {
  Model m;
  const ValueId x = m.rounded(m.graph.add_input("x", {DType::f32, {1, 4, 6, 6}}), {DType::f8e4m3, 0.01F});
  const ValueId y = m.rounded(m.conv(x, DType::f8e4m3), {DType::i8, 0.03F});
  const ValueId gate = m.rounded(m.graph.add(Elementwise{Function::sigmoid}, {y}), {DType::u8, 0.004F});
  EXPECT_EQ(outline(steps_of(m, m.graph.add(Elementwise{Function::mul}, {y, gate}))),
            "Pointwise:float8e4m3 QuantisedProduct:float32 ");
}

TEST(QuantisedSteps, DynamicScalesAndWeightZeroPointsReachTheProduct) {
  Model m;
  const ValueIds x =
      m.graph[m.graph.add_node(DynamicQuantize{}, {m.graph.add_input("x", {DType::f32, {5, 16}})})].outputs;
  const ValueId stored =
      m.graph.add(Dequantize{{0}}, {m.constant({DType::u8, {6, 16}}, 0, 255), m.constant({DType::f32, {6}}, 0.1, 1),
                                    m.constant({DType::u8, {6}}, 100, 150)});
  const ValueId y = m.graph.add(MatMul{}, {m.graph.add(Dequantize{}, x), m.graph.add(Transpose{{1, 0}}, {stored})});
  const std::vector<Step> steps = steps_of(m, y);
  ASSERT_EQ(outline(steps), "DynamicQuantize:uint8 QuantisedProduct:float32 ");
  EXPECT_TRUE(steps[1].has_input(QuantisedProduct::weight_zeros) && steps[1].has_input(QuantisedProduct::dynamic_zero));
}

TEST(QuantisedSteps, FourBitWeightsStayPacked) {
  Model m;
  const ValueId weights = m.graph.add(
      Dequantize{{0, 16}}, {m.constant({DType::i4, {40, 7}}, -8, 8), m.constant({DType::f32, {3, 7}}, 0.1, 1)});
  const std::vector<Step> steps =
      steps_of(m, m.graph.add(MatMul{}, {m.graph.add_input("x", {DType::f32, {3, 40}}), weights}));
  ASSERT_EQ(outline(steps), "WeightOnlyMatMul:float32 ");
  EXPECT_TRUE(steps[0].inputs[WeightOnlyMatMul::codes].constant.is_deferred());
  const Tensor odd = integer_tensor({DType::i4, {3}}, Integers{-8, 7, -1});
  EXPECT_EQ(read_integers(pack_nibbles(odd)), (Integers{0x78, 0x0F}));
  EXPECT_EQ(read_integers(unpack_nibbles(pack_nibbles(odd), odd.type())), read_integers(odd));
}

TEST(Float8, RoundsToEvenAndSaturates) {
  const Tensor values = floats({7}, {17, 19, 0x1p-10, 0x3p-10, -1e9, HUGE_VAL, 0.3});
  EXPECT_EQ(read_reals(values.as(DType::f8e4m3)), (Reals{16, 20, 0, 0x1p-8, -448, 448, 0.3125}));
  EXPECT_EQ(read_reals(values.as(DType::f8e5m2)), (Reals{16, 20, 0x1p-10, 0x3p-10, -57344, 57344, 0.3125}));
  EXPECT_TRUE(std::isnan(read_reals(floats({}, {NAN}).as(DType::f8e4m3))[0]));
}

}  // namespace
}  // namespace ferrule::testing
