// Shapes that depend on data, custom operators and comparisons.
#include <stdexcept>

#include "support/networks.hpp"

namespace ferrule::testing {
namespace {

using List = CustomOperator::TensorList;

void expect_reference(const Network& network, const Engine& engine, const Tensors& inputs) {
  EXPECT_TRUE(are_close(engine.run(inputs), run_reference(network, inputs)));
}

TEST(Stages, AnInputMayDecideAShapeWithinOnePlan) {
  Network network;
  const Value x = network.input("x", {DType::f32, {2, 6}});
  const Value extents = network.add("Abs", {network.input("extents", {DType::i64, {2}})})[0];
  network.output("y", network.add("Softmax", network.add("Reshape", {network.relu(x), extents}))[0]);
  const Engine engine = build_for_cpu(network);
  const Tensor given = integer_tensor({3, 4});
  const Tensors inputs = {{"x", random_tensor({2, 6}, 1)}, {"extents", given}};
  for (const std::int64_t rows : {3, 4, 3, 12}) {
    write_integers(Integers{rows, 12 / rows}, given);
    expect_reference(network, engine, inputs);
  }
  for (const StepTime& time : engine.context().profile(inputs)) EXPECT_NE(time.step.operation, "Abs");
  write_integers(Integers{5, 5}, given);
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"Reshape"}, [&] { engine.run(inputs); }));
}

/// The elements above a threshold, scaled; and as many of the first elements as there are of those.
Network selector() {
  Network network;
  const Value x = network.input("x", {DType::f32, {1, 100}});
  const Value flat = network.add("Reshape", {x, network.constant(integer_tensor({-1}))})[0];
  const Value above = network.add("Greater", {flat, network.constant(floats({}, {0.5}))})[0];
  const Value picked = network.add("Gather", {flat, network.add("NonZero", {above}, {.name = "where"})[0]})[0];
  network.output("picked", network.add("Exp", {picked})[0]);
  const Value count = network.add("ReduceSum", network.add("Cast", {above}, {.attributes = {{"to", 7}}}))[0];
  network.output("first", network.add("Slice", {flat, network.constant(integer_tensor({0})), count})[0]);
  network.output("early", network.relu(x));
  network.output("same", x);
  return network;
}

TEST(Stages, FollowShapesThatDependOnData) {
  const Network network = selector();
  const Engine engine = Engine::load_bytes(build_for_cpu(network).save_bytes(), {.device = "cpu"});
  for (const double high : {1.0, 0.0, 5.0, 1.0}) {
    expect_reference(network, engine, {{"x", random_tensor({DType::f32, {1, 100}}, 1, -1, high)}});
  }
  const PlanInfo plan = engine.plan();
  EXPECT_EQ(plan.outputs[0].type.shape, (Shape{1, -1}));
  EXPECT_EQ(std::ranges::count(plan.steps, "host", &StepInfo::kernel), 0);
}

TEST(Stages, WriteTheCallersOutputsOnlyIfTheyFit) {
  Context context = build_for_cpu(selector()).context();
  const Tensors inputs = {{"x", random_tensor({1, 100}, 1)}};
  const Tensors expected = context.run(inputs);
  Tensors outputs;
  for (const auto& [name, tensor] : expected) outputs[name] = Tensor(tensor.type());
  EXPECT_GT(context.time(inputs, outputs), 0);
  EXPECT_TRUE(are_close(outputs, expected));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"\"picked\""},
                         [&] { context.enqueue({{"x", Tensor(DType::f32, {1, 100})}}, outputs); }));
}

/// Repeats each element along the last of two axes.
CustomOperator repeater(const std::string& name) {
  const auto infer = [](const LayerAttributes& settings, std::span<const TensorType> in) {
    if (in[0].shape.rank() != 2) throw std::invalid_argument("it takes a matrix");
    const Shape shape{in[0].shape[0], in[0].shape[1] * std::get<std::int64_t>(settings.at("times"))};
    return std::vector<TensorType>{{DType::f32, shape}};
  };
  const auto run = [](const LayerAttributes& settings, List in, List out) {
    const std::int64_t times = std::get<std::int64_t>(settings.at("times"));
    for (std::int64_t i = 0; i < out[0].count(); ++i) out[0].values<float>()[i] = in[0].values<float>()[i / times];
  };
  return {.name = name, .infer = infer, .run = run};
}

TEST(Custom, RunsAtAnyShapeAndKeepsItsAttributes) {
  const LayerAttributes settings = {{"times", 2}, {"a", 0.5}, {"b", "text"}, {"c", Integers{1}}, {"d", Reals{2, 3}}};
  CustomOperator custom = repeater("Repeat");
  custom.run = [=, run = custom.run](const LayerAttributes& given, List in, List out) {
    EXPECT_EQ(given, settings);
    run(given, in, out);
  };
  register_operator(custom);
  Network network;
  const Value repeated = network.add("Repeat", {network.input("x", {DType::f32, {-1, -1}})}, {"twice", settings})[0];
  EXPECT_EQ(network.type(repeated).shape, (Shape{-1, -1}));
  network.output("y", network.relu(repeated));
  const Engine engine = Engine::load_bytes(build_for_cpu(network).save_bytes(), {.device = "cpu"});
  EXPECT_TRUE(is_close(engine.run({{"x", floats({1, 2}, {-1, 2})}}).at("y"), floats({1, 4}, {0, 0, 2, 2})));

  const Value vector = network.constant(floats({1}, {1}));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"takes a matrix", "\"bad\""},
                         [&] { network.add("Repeat", {vector}, {"bad", settings}); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"incomplete"}, [] { register_operator({.name = "Empty"}); }));
}

TEST(Compare, GivesEachStepsErrorUnderTheModelsNames) {
  const Network network = small_classifier();
  const Tensors inputs = {{"image", random_tensor({2, 3, 9, 7}, 1)}};
  const Comparison result = compare(build_for_cpu(network), inputs, {.network = network});
  EXPECT_TRUE(result.matches && !result.first_fault && result.advice.empty());
  EXPECT_EQ(result.outputs.size(), 2);
  const auto stem =
      std::ranges::find(result.steps, "stem + stem/relu", [](const auto& step) { return step.step.name; });
  ASSERT_NE(stem, result.steps.end());
  EXPECT_LT(stem->accumulated.value_or(1), 1e-6);
  EXPECT_TRUE(compare(build_for_cpu(selector()), {{"x", random_tensor({1, 100}, 1)}}).matches);
}

TEST(Compare, NamesTheFirstStepThatDiffers) {
  const auto network_with = [](bool is_right) {
    CustomOperator custom = repeater("Drifting");
    if (!is_right) custom.run = [](const LayerAttributes&, List, List out) { out[0].values<float>()[0] = 9; };
    register_operator(custom);
    Network network;
    const Value x = network.add("Sin", {network.input("x", {DType::f32, {1, 8}})})[0];
    network.output("y", network.add("Cos", network.add("Drifting", {x}, {"drift", {{"times", 2}}}))[0]);
    return network;
  };
  const Engine engine = build_for_cpu(network_with(false));
  const Tensors inputs = {{"x", random_tensor({1, 8}, 1)}};
  const Comparison result = compare(engine, inputs, {.network = network_with(true)});
  EXPECT_FALSE(result.matches);
  ASSERT_TRUE(result.first_fault);
  EXPECT_EQ(result.steps[*result.first_fault].step.name, "drift");

  EXPECT_TRUE(compare(engine, inputs, {.expected = engine.run(inputs)}).matches);
  EXPECT_FALSE(compare(engine, inputs, {.expected = {{"y", floats({1}, {0})}}}).matches);
  EXPECT_TRUE(fails_with(ErrorCode::unknown_name, {"\"y\""}, [&] { compare(engine, inputs, {.expected = inputs}); }));
}

}  // namespace
}  // namespace ferrule::testing
