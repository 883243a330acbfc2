// One plan for many input sizes.
#include <set>

#include "api/access.hpp"
#include "backends/cpu/backend.hpp"
#include "engine/runtime.hpp"
#include "support/networks.hpp"
#include "support/posing_backend.hpp"

namespace ferrule::testing {
namespace {

/// ONNX's operators with one output.
class Writer {
 public:
  Value operator()(const std::string& op, const std::vector<Value>& inputs, const LayerAttributes& attributes = {}) {
    return network.add(op, inputs, {.attributes = attributes})[0];
  }
  Value list(const Integers& values) { return network.constant(integer_tensor(values)); }
  Value integer(double value) { return network.constant(scalar_tensor(DType::i64, value)); }
  Value extent(const Value& x, int axis) { return (*this)("Gather", {(*this)("Shape", {x}), integer(axis)}); }

  Network network;
};

/// Causal attention with two heads and a table of positions, as an exporter writes it: [batch, length, 16].
Network decoder_layer() {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {-1, -1, 16}});
  const Value positions = w("Range", {w.integer(0), w.extent(x, 1), w.integer(1)});
  const Value placed = w("Add", {x, w("Gather", {w.network.constant(wavy({300, 16})), positions})});
  const Value leading = w("Slice", {w("Shape", {x}), w.list({0}), w.list({2})});
  const auto heads = [&](std::uint64_t seed, const Integers& order) {
    const Value projected = w("MatMul", {placed, w.network.constant(random_tensor({16, 16}, seed))});
    const Value parted = w("Reshape", {projected, w("Concat", {leading, w.list({2, -1})}, {{"axis", 0}})});
    return w("Transpose", {parted}, {{"perm", order}});
  };
  const Value queries = heads(1, {0, 2, 1, 3});
  const Value root = w("Sqrt", {w("Cast", {w.extent(queries, 3)}, {{"to", 1}})});
  const Value scores = w("Div", {w("MatMul", {queries, heads(2, {0, 2, 3, 1})}), root});
  const Value is_past = w("LessOrEqual", {positions, w("Unsqueeze", {positions, w.list({1})})});
  const Value weights = w("Softmax", {w("Where", {is_past, scores, w.network.constant(floats({}, {-1e9}))})});
  const Value mixed =
      w("Transpose", {w("MatMul", {weights, heads(3, {0, 2, 1, 3})})}, {{"perm", Integers{0, 2, 1, 3}}});
  const Value y = w("Reshape", {mixed, w("Shape", {x})});
  w.network.output("last", w("Gather", {y, w.integer(-1)}, {{"axis", 1}}));
  w.network.output("mean", w("Div", {w("ReduceSum", {y, w.list({1})}), w("Cast", {w.extent(x, 1)}, {{"to", 1}})}));
  w.network.output("shape", w("Shape", {y}));
  return w.network;
}

/// Checks each run against the reference, and gives how many times the network was planned.
std::size_t plans_for(const Network& network, const Engine& engine, const std::vector<Shape>& shapes) {
  std::set<std::uint64_t> serials;
  for (const Shape& shape : shapes) {
    const Tensors inputs = {{"x", random_tensor(shape, 1)}};
    EXPECT_TRUE(are_close(engine.run(inputs), run_reference(network, inputs), 1e-4)) << to_string(shape);
    serials.insert(Access::runtime(engine)->first_stage({{DType::f32, shape}})->open->serial);
  }
  return serials.size();
}

/// The engine as a GPU would hold it.
Engine readied(const Engine& engine) {
  const auto runtime = std::make_shared<Runtime>(Access::runtime(engine)->blueprint(),
                                                 std::make_shared<PosingBackend>(cpu::make_backend(1)), LoadOptions{});
  runtime->ready_for_other_sizes(0, {});
  return Access::make_engine(runtime);
}

TEST(OpenSizes, OnePlanServesEveryBatchAndLength) {
  const Network network = decoder_layer();
  const Engine engine = build_for_cpu(network);
  std::vector<Shape> shapes;
  for (const std::int64_t length : {37, 2, 3, 8, 16, 64, 65, 299})
    shapes.insert(shapes.end(), {{5, length, 16}, {2, length, 16}});
  EXPECT_EQ(plans_for(network, engine, shapes), 1);
  EXPECT_EQ(std::ranges::count(engine.plan({{"x", {3, 9, 16}}}).steps, "Attention", &StepInfo::operation), 1);
}

TEST(OpenSizes, AReadiedPlanServesExtentsOfOneToo) {
  const Network network = decoder_layer();
  const Engine engine = readied(build_for_cpu(network, {.shapes = {{"x", {1, 40, 16}}}}));
  EXPECT_EQ(plans_for(network, engine, {{1, 1, 16}, {1, 16, 16}, {7, 1, 16}, {2, 2, 16}, {8, 200, 16}}), 1);
}

TEST(OpenSizes, ExtentsThatAreEqualByChanceAreNotTakenForOne) {
  const Network network = decoder_layer();
  // The length is first that of the batch, then the number of heads, a head's size and the width.
  plans_for(network, build_for_cpu(network), {{4, 4, 16}, {4, 5, 16}, {5, 4, 16}});
  for (const std::int64_t first : {2, 8, 16}) plans_for(network, build_for_cpu(network), {{3, first, 16}, {3, 7, 16}});
}

TEST(OpenSizes, ASizeThatTheModelRefusesIsNamedAfterOthersHaveRun) {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {-1, -1}});
  w.network.output("y", w.network.add("Reshape", {w("Relu", {x}), w.list({0, -1, 4})}, {.name = "quarters"})[0]);
  const Engine engine = build_for_cpu(w.network);
  EXPECT_EQ(plans_for(w.network, engine, {{3, 20}, {5, 8}, {2, 400}}), 1);
  EXPECT_TRUE(
      fails_with(ErrorCode::invalid_shape, {"quarters"}, [&] { engine.run({{"x", random_tensor({3, 10}, 1)}}); }));
  plans_for(w.network, engine, {{0, 8}, {1, 4}, {3, 20}});
}

TEST(OpenSizes, BothSidesOfABranchOnASize) {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {-1, 3, -1, -1}});
  const Value pooled = w("AveragePool", {x}, {{"kernel_shape", Integers{6, 9}}, {"strides", Integers{6, 9}}});
  w.network.output("pooled", pooled);
  w.network.output("clipped", w("Slice", {x, w.list({-7}), w.list({10}), w.list({3})}));
  // At first the window covers the image, and later it gives one result without doing so.
  plans_for(w.network, build_for_cpu(w.network),
            {{2, 3, 6, 9}, {2, 3, 7, 11}, {2, 3, 13, 19}, {2, 3, 6, 9}, {2, 3, 8, 10}});
}

TEST(OpenSizes, ACountThatDependsOnDataNeedsNoNewPlan) {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {-1}});
  const Value picked = w("Gather", {x, w("NonZero", {w("Greater", {x, w.network.constant(floats({}, {0}))})})});
  w.network.output("y", w("Div", {w("Exp", {picked}), w("Cast", {w.extent(x, 0)}, {{"to", 1}})}));
  const Engine engine = build_for_cpu(w.network);
  const auto plans_so_far = [&](std::int64_t length) {
    // Serial numbers count the stages that were planned, and an empty input needs one of its own.
    plans_for(w.network, engine, {{length}});
    return Access::runtime(engine)->stages_planned();
  };
  const std::uint64_t first = plans_so_far(150);
  for (std::int64_t length = 100; length < 400; length += 7) EXPECT_EQ(plans_so_far(length), first);
}

/// Multiplies the rows of [N, 8] whose first element is positive by a matrix.
Network two_stages() {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {-1, 8}});
  const Value first = w("Gather", {x, w.integer(0)}, {{"axis", 1}});
  const Value kept = w("Compress", {x, w("Greater", {first, w.network.constant(floats({}, {0}))})}, {{"axis", 0}});
  w.network.output("y", w("MatMul", {kept, w.network.constant(random_tensor({8, 512}, 1))}));
  return w.network;
}

TEST(OpenSizes, LaterStagesAreReadyBeforeTheFirstRequest) {
  const Network network = two_stages();
  const Engine engine = readied(build_for_cpu(network, {.shapes = {{"x", {600, 8}}}}));
  const std::uint64_t planned = Access::runtime(engine)->stages_planned();
  plans_for(network, engine, {{90, 8}, {30, 8}, {1000, 8}});
  EXPECT_EQ(Access::runtime(engine)->stages_planned(), planned);
}

TEST(OpenSizes, PaddingThatIsComputedFromTheSizeNeedsNoNewPlan) {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {1, 3, -1}});
  // Up to a multiple of 4, half on each side.
  const Value missing = w("Mod", {w("Neg", {w("Slice", {w("Shape", {x}), w.list({2}), w.list({3})})}), w.integer(4)});
  const Value before = w("Div", {missing, w.integer(2)});
  const Value pads = w("Concat", {w.list({0, 0}), before, w.list({0, 0}), w("Sub", {missing, before})}, {{"axis", 0}});
  w.network.output("y", w("Relu", {w("Pad", {x, pads})}));
  const Engine engine = build_for_cpu(w.network);
  EXPECT_EQ(plans_for(w.network, engine, {{1, 3, 42}, {1, 3, 43}, {1, 3, 44}, {1, 3, 45}, {1, 3, 9}, {1, 3, 4}}), 1);
}

TEST(OpenSizes, ADecoderIsReadyForItsPromptAndItsTokens) {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {-1, 2, -1, 12}});
  const Value mask = w.network.input("mask", {DType::f32, {-1, -1}});
  std::vector<Value> operands{w("Relu", {x})};
  for (const std::string name : {"keys", "values"}) {
    const Value past = w.network.input(name, {DType::f32, {-1, 2, -1, 16}});
    operands.push_back(w("Concat", {past, w("MatMul", {x, w.network.constant(wavy({12, 16}))})}, {{"axis", 2}}));
    w.network.output("next_" + name, operands.back());
  }
  const Value queries = w("MatMul", {operands[0], w.network.constant(wavy({12, 16}))});
  const Value scores = w("MatMul", {queries, w("Transpose", {operands[1]}, {{"perm", Integers{0, 1, 3, 2}}})});
  const Value weights = w("Softmax", {w("Add", {scores, w("Unsqueeze", {mask, w.list({1, 2})})})});
  w.network.output("y", w("ReduceSum", {w("MatMul", {weights, operands[2]}), w.list({1})}, {{"keepdims", 0}}));
  const Engine engine = readied(build_for_cpu(w.network));
  const std::uint64_t planned = Access::runtime(engine)->stages_planned();
  for (const auto& [fresh, seen] : {std::pair(9, 0), {1, 9}, {1, 10}, {130, 0}, {1, 130}, {1, 0}, {1, 1}}) {
    const Tensor cache = random_tensor({1, 2, seen, 16}, 2);
    const Tensors inputs = {{"x", random_tensor({1, 2, fresh, 12}, 1)},
                            {"mask", random_tensor({1, seen + fresh}, 3)},
                            {"keys", cache},
                            {"values", cache}};
    EXPECT_TRUE(are_close(engine.run(inputs), run_reference(w.network, inputs), 1e-4)) << fresh << " " << seen;
  }
  EXPECT_EQ(Access::runtime(engine)->stages_planned(), planned);
}

/// Scales two selections of the rows of [N, 8] and puts them back, as a detector does with the boxes of each level.
Network two_selections() {
  Writer w;
  const Value x = w.network.input("x", {DType::f32, {-1, 8}});
  Value y = w("Neg", {x});
  for (const int column : {0, 1}) {
    const Value is_chosen =
        w("Greater", {w("Gather", {x, w.integer(column)}, {{"axis", 1}}), w.network.constant(floats({}, {0}))});
    const Value rows = w("Transpose", {w("NonZero", {is_chosen})});
    const Value updates = w("MatMul", {w("GatherND", {x, rows}), w.network.constant(random_tensor({8, 8}, column))});
    y = w("ScatterND", {y, rows, updates});
    w.network.output(join("rows", column), rows);
    w.network.output(join("y", column), y);
  }
  return w.network;
}

TEST(OpenSizes, CountsThatAreZeroOrOneOrEqualShareOnePlan) {
  const Network network = two_selections();
  constexpr std::int64_t rows = 2000;
  const Engine engine = build_for_cpu(network, {.shapes = {{"x", {rows, 8}}}});
  const std::uint64_t planned = Access::runtime(engine)->stages_planned();
  for (const std::int64_t first : {0, 1, 8, 1999, 2000}) {
    for (const std::int64_t second : {0, 1, 8, 2000}) {
      const Tensors inputs = {{"x", random_tensor({rows, 8}, 1)}};
      const std::span<float> x = inputs.at("x").values<float>();
      for (std::int64_t row = 0; row < rows; ++row) {
        x[8 * row] = row < first ? 1 : -1;
        x[8 * row + 1] = row < second ? 1 : -1;
      }
      EXPECT_TRUE(are_close(engine.run(inputs), run_reference(network, inputs), 1e-4)) << first << " " << second;
    }
  }
  EXPECT_EQ(Access::runtime(engine)->stages_planned(), planned + 1);
}

TEST(OpenSizes, APlanListsTheLaterStagesAndTheirWeights) {
  const PlanInfo plan = build_for_cpu(two_stages(), {.shapes = {{"x", {600, 8}}}}).plan();
  EXPECT_EQ(plan.steps.back().operation, "MatMul");
  EXPECT_EQ(plan.steps.back().outputs[0].shape, (Shape{-1, 512}));
  EXPECT_GE(plan.weight_bytes, 8 * 512 * 4);
}

TEST(OpenSizes, HeadsThatShareKeysReadThemInPlace) {
  Writer w;
  const Value queries = w.network.input("queries", {DType::f32, {-1, 6, -1, 8}});
  const Value cache = w.network.input("cache", {DType::f32, {-1, 2, -1, 8}});
  const Value mask = w.network.input("mask", {DType::f32, {-1, 1, -1, -1}});
  const auto repeated = [&](const Value& x) {
    return w("Reshape", {w("Expand", {w("Unsqueeze", {x, w.list({2})}), w.list({3, 1, 1})}), w.list({0, 6, -1, 8})});
  };
  const Value keys = w("Transpose", {repeated(cache)}, {{"perm", Integers{0, 1, 3, 2}}});
  const Value weights = w("Softmax", {w("Add", {w("MatMul", {queries, keys}), mask})});
  w.network.output("y", w("MatMul", {weights, repeated(w("Sin", {cache}))}));
  const Engine engine = build_for_cpu(w.network);
  for (const auto& [batch, fresh, seen] :
       {std::array{1, 1, 9}, {1, 1, 10}, {5, 1, 11}, {1, 7, 11}, {1, 4, 13}, {5, 7, 9}}) {
    const Shapes shapes = {
        {"queries", {batch, 6, fresh, 8}}, {"cache", {batch, 2, seen, 8}}, {"mask", {batch, 1, fresh, seen}}};
    Tensors inputs;
    for (const auto& [name, shape] : shapes) inputs[name] = random_tensor(shape, inputs.size());
    EXPECT_TRUE(are_close(engine.run(inputs), run_reference(w.network, inputs)));
    if (batch > 1 && fresh > 1) continue;
    EXPECT_EQ(engine.plan(shapes).steps.size(), 2) << batch << " " << fresh;
  }
}

TEST(OpenSizes, FurtherShapesAreSavedAndAreNoLimit) {
  const Network network = decoder_layer();
  const Engine built =
      build(network, {.device = "cpu", .shapes = {{"x", {1, 9, 16}}}, .more_shapes = {{{"", {4, 50, 16}}}}});
  const Engine engine = Engine::load_bytes(built.save_bytes(), {.device = "cpu"});
  EXPECT_EQ(Access::runtime(engine)->blueprint().also_built_for, (std::vector<Shapes>{{{"x", {4, 50, 16}}}}));
  plans_for(network, engine, {{4, 50, 16}, {9, 120, 16}, {1, 9, 16}});
}

}  // namespace
}  // namespace ferrule::testing
