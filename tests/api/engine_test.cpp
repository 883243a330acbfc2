#include <atomic>
#include <cstdlib>
#include <thread>

#include "support/allocator.hpp"
#include "support/networks.hpp"

namespace {
thread_local std::int64_t allocations = 0;
}

bool may_allocate() {
  ++allocations;
  return true;
}

namespace ferrule::testing {
namespace {

Tensors images(const Shape& shape, std::uint64_t seed = 1) { return {{"image", random_tensor(shape, seed)}}; }

Network adder() {
  Network network;
  const TensorType type{DType::f32, {unknown_extent, 4}};
  network.output("sum", network.add("Add", {network.input("a", type), network.input("b", type)})[0]);
  return network;
}

TEST(Engine, MatchesTheReferenceAtAnyBatch) {
  const Network network = small_classifier();
  const Engine engine = build(network, {.device = "cpu"});
  for (const std::int64_t batch : {1, 5, 0, 1}) {
    const Tensors inputs = images({batch, 3, 9, 7});
    EXPECT_TRUE(are_close(engine.run(inputs), run_reference(network, inputs))) << batch;
  }
  EXPECT_EQ(engine.info().tuned_for.size(), 1);
  EXPECT_LT(std::ssize(engine.plan().steps), engine.info().layers + 2);
}

TEST(Engine, LetsTheExtentsThatABuildOverridesVary) {
  const Network network = small_classifier();
  const Engine engine = build_for_cpu(network, {.shapes = {{"", {2, 3, 12, 7}}}});
  EXPECT_EQ(engine.inputs()[0].type.shape, (Shape{-1, 3, -1, 7}));
  EXPECT_EQ(engine.outputs()[1].type.shape, (Shape{-1, 8, -1, 5}));
  EXPECT_EQ(engine.outputs({})[1].type.shape, (Shape{2, 8, 5, 5}));
  EXPECT_EQ(network.outputs({{"image", {4, 3, 5, 5}}})[1].type.shape, (Shape{4, 8, 2, 3}));
  const Tensors inputs = images({1, 3, 20, 7});
  EXPECT_TRUE(are_close(engine.run(inputs), run_reference(network, inputs)));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"--shape"}, [&] { engine.run(images({1, 3, 9, 8})); }));
}

TEST(Engine, SaysWhenShapesAreTooOpenToTune) {
  Network network;
  network.output("y", network.relu(network.input("x", {DType::f32, Shape::unranked()})));
  std::string notes;
  const Engine engine = build(network, {.device = "cpu", .log = [&](Severity, auto line) { notes += line; }});
  EXPECT_NE(notes.find("nothing is tuned"), std::string::npos);
  EXPECT_TRUE(engine.info().shapes.empty());
  EXPECT_TRUE(is_close(engine.run({{"", floats({1, 2}, {-1, 2})}}).at("y"), floats({1, 2}, {0, 2})));
  EXPECT_EQ(build_for_cpu(adder()).info().shapes.at("a"), (Shape{1, 4}));
}

TEST(Engine, RefusesWrongInputsAndStaysUsable) {
  const Engine engine = build_for_cpu(small_classifier());
  const Tensor good = random_tensor({1, 3, 9, 7}, 1);
  const struct {
    Tensors inputs;
    ErrorCode code;
    std::vector<std::string> words;
  } cases[] = {
      {{{"imgae", good}}, ErrorCode::unknown_name, {"did you mean \"image\""}},
      {{{"image", good}, {"mask", good}}, ErrorCode::unknown_name, {"\"mask\"", "\"image\""}},
      {{}, ErrorCode::invalid_argument, {"\"image\" is missing"}},
      {{{"image", Tensor()}}, ErrorCode::invalid_argument, {"\"image\" is missing"}},
      {{{"image", good.as(DType::f64)}}, ErrorCode::invalid_type, {"float32", "float64"}},
      {images({3, 9, 7}), ErrorCode::invalid_shape, {"batch axis"}},
      {images({1, 9, 7, 3}), ErrorCode::invalid_shape, {"NHWC", "transpose(0, 3, 1, 2)"}},
      {{{"image", Tensor::wrap(good.data(), good.type(), {.memory = Memory::cuda})}},
       ErrorCode::invalid_argument,
       {"GPU memory"}},
  };
  for (const auto& bad : cases) EXPECT_TRUE(fails_with(bad.code, bad.words, [&] { engine.run(bad.inputs); }));
  EXPECT_EQ(engine.run({{"image", good}}).size(), 2);
}

TEST(Engine, RefusesWrongOptions) {
  const struct {
    BuildOptions options;
    ErrorCode code;
    std::string word;
  } cases[] = {
      {{.device = "gpu"}, ErrorCode::invalid_argument, "cuda:N"},
      {{.device = "cuda:-1"}, ErrorCode::invalid_argument, "cuda:N"},
      {{.device = "cuda:4000"}, ErrorCode::no_device, "hint"},
      {{.threads = -1}, ErrorCode::invalid_argument, "threads"},
      {{.effort = 4}, ErrorCode::invalid_argument, "effort"},
      {{.shapes = {{"img", {1}}}}, ErrorCode::unknown_name, "\"image\""},
      {{.shapes = {{"", {1, 9, 7, 3}}}}, ErrorCode::invalid_shape, "NHWC"},
      {{.device = "cpu", .shapes = {{"", {1, 5, 9, 7}}}}, ErrorCode::invalid_shape, "\"stem\""},
      {{.device = "cpu", .memory_limit = 1000}, ErrorCode::limit_exceeded, "1000 bytes"},
      {{.keep_fp32 = {"stme"}}, ErrorCode::unknown_name, "\"stem\""},
      {{.progress = [](const Progress&) { return false; }}, ErrorCode::cancelled, "cancelled"},
      {{.progress = [](const Progress&) -> bool { throw std::bad_alloc(); }}, ErrorCode::out_of_memory, "memory"},
  };
  const Network network = small_classifier();
  for (const auto& bad : cases) EXPECT_TRUE(fails_with(bad.code, {bad.word}, [&] { build(network, bad.options); }));
}

TEST(Engine, RefusesAShapeOverItsMemoryLimitAndStaysUsable) {
  const Engine engine = build_for_cpu(small_classifier(), {.memory_limit = 1 << 20});
  EXPECT_TRUE(fails_with(ErrorCode::limit_exceeded, {"1.0 MiB"}, [&] { engine.run(images({2000, 3, 9, 7})); }));
  EXPECT_EQ(engine.run(images({1, 3, 9, 7})).size(), 2);
}

TEST(Engine, IgnoresInputsThatItsOutputsDoNotNeed) {
  Network network = adder();
  network.output("doubled", network.add("Add", {network.find("a"), network.find("a")})[0]);
  network.select_outputs({"doubled"});
  const Engine engine = Engine::load_bytes(build_for_cpu(network).save_bytes(), {.device = "cpu"});
  ASSERT_EQ(engine.inputs().size(), 1);
  EXPECT_EQ(network.inputs({}).size(), 1);
  const Tensor a = floats({1, 4}, {1, 2, 3, 4});
  EXPECT_TRUE(is_close(engine.run({{"a", a}, {"b", a}}).at("doubled"), floats({1, 4}, {2, 4, 6, 8})));
}

TEST(Engine, ServesManyThreadsAndMoreShapesThanItKeeps) {
  const Network network = adder();
  const Engine engine = build_for_cpu(network);
  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (std::int64_t round = 0; round < 150; ++round) {
        const Shape shape{1 + (round * 7 + thread * 31) % 200, 4};
        const Tensors inputs = {{"a", random_tensor(shape, round)}, {"b", random_tensor(shape, thread)}};
        if (!are_close(engine.run(inputs), run_reference(network, inputs))) ++wrong;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(wrong, 0);
}

TEST(Engine, KeepsPinnedLayersAndItsPrecisionWhereThereIsNoGpu) {
  const Engine engine = build_for_cpu(small_classifier(), {.precision = Precision::fp16, .keep_fp32 = {"*/rel?"}});
  const EngineInfo info = build(Engine::load_bytes(engine.save_bytes(), {.device = "cpu"}), {.device = "cpu"}).info();
  EXPECT_EQ(info.precision, Precision::fp16);
  EXPECT_EQ(info.kept_fp32, std::vector<std::string>{"stem/relu"});
}

TEST(Engine, PinsWhatOverflowsOnSampleData) {
  Network network;
  const Value x = network.add("Abs", {network.input("x", {DType::f32, {1, 2}})}, {.name = "small"})[0];
  const Value large = network.add("Exp", {x}, {.name = "large"})[0];
  network.output("y", network.add("Sin", network.add("Log", {large}, {.name = "reader"}), {.name = "after"})[0]);
  const auto kept = [&](double value) {
    const Tensors sample = {{"x", floats({1, 2}, {1, value})}};
    return build_for_cpu(network, {.precision = Precision::fp16, .check_inputs = {sample}}).info().kept_fp32;
  };
  EXPECT_EQ(kept(2), std::vector<std::string>{});
  EXPECT_EQ(kept(12), (std::vector<std::string>{"large", "reader"}));
}

TEST(Context, AllocatesNothingOnARepeatedShape) {
  Context context = build_for_cpu(small_classifier(), {.threads = 1}).context();
  const Tensors inputs = images({2, 3, 9, 7});
  const Tensors expected = context.run(inputs);
  Tensors outputs;
  for (const auto& [name, tensor] : expected) outputs[name] = Tensor(tensor.type());
  Context adding = build_for_cpu(adder()).context();
  const Tensors terms = {{"a", random_tensor({3, 4}, 1)}, {"b", random_tensor({3, 4}, 2)}};
  const Tensors sum = adding.run(terms);

  const std::int64_t before = allocations;
  context.enqueue(inputs, outputs);
  context.synchronise();
  adding.enqueue(terms, sum);
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(are_close(outputs, expected, 0));
}

TEST(Context, HonoursStridesAndOddAddresses) {
  Context context = build_for_cpu(adder()).context();
  const Tensor transposed = permuted_view(floats({4, 2}, {1, 5, 2, 6, 3, 7, 4, 8}), Integers{1, 0});
  const Tensor bytes(DType::u8, {40});
  const Tensor odd = Tensor::wrap(static_cast<char*>(bytes.data()) + 1, {DType::f32, {2, 4}});
  copy_elements(broadcast_view(floats({1}, {10}), {2, 4}), odd);
  const Tensor wide(DType::f32, {2, 5});
  context.enqueue({{"a", transposed}, {"b", odd}}, {{"sum", strided_view(wide, {2, 4}, {5, -1}, 4)}});
  EXPECT_TRUE(is_close(wide, floats({2, 5}, {0, 14, 13, 12, 11, 0, 18, 17, 16, 15})));
}

TEST(Context, RefusesWrongOutputs) {
  Context context = build_for_cpu(adder()).context();
  const Tensor pair(DType::f32, {2, 4});
  const Tensors inputs = {{"a", strided_view(pair, {1, 4}, {4, 1})}, {"b", Tensor(DType::f32, {1, 4})}};
  const struct {
    Tensors outputs;
    ErrorCode code;
    std::string word;
  } cases[] = {
      {{}, ErrorCode::invalid_argument, "has no tensor"},
      {{{"sun", pair}}, ErrorCode::unknown_name, "\"sum\""},
      {{{"sum", pair}}, ErrorCode::invalid_shape, "float32[1, 4]"},
      {{{"sum", Tensor(DType::u8, {1, 4})}}, ErrorCode::invalid_type, "uint8"},
      {{{"sum", strided_view(pair, {1, 4}, {4, 1}, 3)}}, ErrorCode::invalid_argument, "overlaps"},
      {{{"sum", strided_view(pair, {1, 4}, {4, 0}, 4)}}, ErrorCode::invalid_argument, "stride of 0"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with(bad.code, {bad.word}, [&] { context.enqueue(inputs, bad.outputs); }));
  }
  context.enqueue(inputs, {{"sum", strided_view(pair, {1, 4}, {4, 1}, 4)}});
}

TEST(Context, ProfilesEachStepOfThePlan) {
  const Engine engine = build_for_cpu(small_classifier());
  const std::vector<StepTime> times = engine.context().profile(images({1, 3, 9, 7}));
  ASSERT_EQ(times.size(), engine.plan().steps.size());
  EXPECT_TRUE(std::ranges::any_of(times, [](const StepTime& time) { return time.step.name == "stem + stem/relu"; }));
}

TEST(Handles, ThatWereMovedFromAreRefused) {
  Engine engine = build_for_cpu(adder());
  const Engine other = std::move(engine);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"moved"}, [&] { engine.info(); }));
}

TEST(Network, NamesWhatIsWrongWithALayer) {
  Network network = small_classifier();
  const Value image = network.find("image");
  const auto refuses = [](ErrorCode code, const std::string& word, const std::function<void()>& body) {
    EXPECT_TRUE(fails_with(code, {word}, body));
  };
  refuses(ErrorCode::unsupported, "\"Relu\"", [&] { network.add("relu", {image}); });
  refuses(ErrorCode::invalid_shape, "\"second\"", [&] { network.conv(image, wavy({2, 4, 1, 1}), {}, {"second"}); });
  refuses(ErrorCode::unsupported, "\"slope\"", [&] { network.add("Relu", {image}, {.attributes = {{"slope", 1}}}); });
  refuses(ErrorCode::invalid_argument, "already", [&] { network.add("Relu", {image}, {.name = "stem"}); });
  refuses(ErrorCode::invalid_argument, "another network", [&] { network.relu(adder().find("a")); });
  refuses(ErrorCode::invalid_argument, "empty", [&] { network.output("nothing", {}); });
  refuses(ErrorCode::invalid_model, "no outputs", [&] { build(Network()); });
  EXPECT_TRUE(fails_with(ErrorCode::unknown_name, {"\"prob\"", "\"scores\" and \"features\""},
                         [&] { network.select_outputs({"probs"}); }));
  EXPECT_EQ(build_for_cpu(network).outputs().size(), 2);
}

TEST(Network, CopiesItsConstants) {
  Network network;
  const Tensor value = floats({1}, {3});
  network.output("y", network.constant(value));
  value.values<float>()[0] = 4;
  run_reference(network, {}).at("y").values<float>()[0] = 5;
  EXPECT_TRUE(is_close(build_for_cpu(network).run({}).at("y"), floats({1}, {3})));
}

}  // namespace
}  // namespace ferrule::testing
