// A caller's streams, graphs, contexts and devices, as the stand-in driver follows them.
#include <unistd.h>

#include <thread>

#include "devices.hpp"

namespace ferrule::testing {
namespace {

Stream const per_thread = reinterpret_cast<Stream>(2);  // NOLINT(*-int-to-ptr, misc-misplaced-const)

/// What the operator Watch saw at its last launch.
struct Sighting {
  void* input = nullptr;
  int unordered = -1;
};
Sighting sighting;

class Streams : public OnStandIn {
 protected:
  void SetUp() override {
    OnStandIn::SetUp();
    if (IsSkipped()) return;
    register_operator({.name = "Watch",
                       .infer = [](const auto&, auto inputs) { return std::vector{inputs[0]}; },
                       .run = [](const auto&, auto, auto) {},
                       .launch = [](const auto&, auto inputs, auto,
                                    Stream stream) { sighting = {inputs[0].data(), unordered(stream)}; }});
  }
  void TearDown() override {
    if (!IsSkipped()) watch_order(false);
  }

  static void watch_order(bool watches) { stand_in<void(bool)>("fake_cuda_watch_order")(watches); }
  static int unordered(Stream stream) { return stand_in<int(Stream)>("fake_cuda_unordered")(stream); }
  static bool is_allocated(const void* address) {
    void* base = nullptr;
    std::size_t size = 0;
    return stand_in<int(void**, std::size_t*, const void*)>("cuMemGetAddressRange_v2")(&base, &size, address) == 0;
  }
  static std::size_t free_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    stand_in<int(std::size_t*, std::size_t*)>("cuMemGetInfo_v2")(&free, &total);
    return free;
  }
  /// In CUDA's default mode, where an allocation or a wait spoils the graph.
  void* capture(const std::function<void()>& work) {
    stand_in<int(Stream, int)>("cuStreamBeginCapture_v2")(stream(), 0);
    EXPECT_NO_THROW(work());
    void* graph = nullptr;
    EXPECT_EQ(stand_in<int(Stream, void**)>("cuStreamEndCapture")(stream(), &graph), 0);
    return graph;
  }
  static void destroy(void* graph) { stand_in<int(void*)>("cuGraphDestroy")(graph); }
  Stream stream() { return this; }

  /// Watch reads the arena, and the product has weights.
  static Engine watched() {
    Network network;
    const Value x = network.relu(network.input("x", {DType::f32, {-1, 8}}));
    network.output("y", network.dense(network.add("Watch", {x})[0], wavy({8, 8})));
    return build_here(network);
  }
  static Tensors rows(const Engine& engine, std::int64_t count) {
    return {{"", engine.allocate({DType::f32, {count, 8}})}};
  }
};

TEST_P(Streams, ACapturedGraphKeepsItsMemoryForAsLongAsItLives) {
  const std::size_t at_first = free_bytes();
  void* graph = nullptr;
  void* arena = nullptr;
  void* result = nullptr;
  {
    const Engine engine = watched();
    Context context = engine.context();
    const Tensors inputs = rows(engine, 8);
    graph = capture([&] { result = context.launch(inputs, stream()).at("y").data(); });
    arena = sighting.input;
    // The arena grows, and the engine drops the plan.
    for (int count = 8; count < 150; ++count) {
      context.enqueue(rows(engine, count), rows(engine, count));
      EXPECT_NE(sighting.input, arena);
    }
  }
  EXPECT_TRUE(is_allocated(arena));
  EXPECT_TRUE(is_allocated(result));
  destroy(graph);
  watched().run({{"x", wavy({1, 8})}});
  EXPECT_EQ(free_bytes(), at_first);
}

TEST_P(Streams, ACapturedGraphOwnsAndAdvancesItsRandomState) {
  Network network;
  network.output("y", network.add("RandomNormalLike", {network.input("x", {DType::f32, {-1, 8}})})[0]);
  const Engine engine = build_here(network);
  Context context = engine.context();
  const Tensors inputs = rows(engine, 2);
  void* graph = capture([&] { context.launch(inputs, stream()); });
  const auto* keys = static_cast<const std::uint64_t*>(stand_in<void*()>("fake_cuda_host_data")());
  ASSERT_NE(keys, nullptr);
  const std::uint64_t advanced = keys[0];
  context.launch(inputs, stream());
  EXPECT_EQ(keys[0], advanced);
  destroy(graph);
}

TEST_P(Streams, RunsOfOneGraphShareMemoryAndThoseOfTwoDoNot) {
  const Engine engine = watched();
  Context context = engine.context();
  const Tensors inputs = rows(engine, 2);
  const Tensors outputs = rows(engine, 2);
  const auto run = [&] { return context.enqueue(inputs, outputs, stream()), sighting.input; };
  void* arena = nullptr;
  void* first = capture([&] {
    arena = run();
    EXPECT_EQ(run(), arena);
  });
  void* second = capture([&] { EXPECT_NE(run(), arena); });
  destroy(first);
  destroy(second);
}

TEST_P(Streams, ADriverWithoutUserObjectsKeepsAGraphsMemoryWithTheContext) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto capture_and_grow = [&] {
    const Engine engine = watched();
    Context context = engine.context();
    const Tensors inputs = rows(engine, 2);
    destroy(capture([&] { context.launch(inputs, stream()); }));
    void* arena = sighting.input;
    context.launch(rows(engine, 4096));
    _exit(is_allocated(arena) ? 0 : 1);
  };
  // The driver's version is read once, so the new process has to start with it.
  setenv("FAKE_CUDA_VERSION", "11020", 1);
  setenv("FAKE_CUDA_ARCHITECTURE", "75", 1);
  EXPECT_EXIT(capture_and_grow(), ::testing::ExitedWithCode(0), "");
  unsetenv("FAKE_CUDA_VERSION");
  unsetenv("FAKE_CUDA_ARCHITECTURE");
}

TEST_P(Streams, ACaptureRefusesWhatAReplayCouldNotRepeat) {
  const Engine engine = watched();
  Context context = engine.context();
  const Tensors on_gpu = rows(engine, 2);
  const Tensors on_host = {{"", wavy({2, 8})}};
  destroy(capture([&] {
    EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"pinned"}, [&] { context.launch(on_host, stream()); }));
    EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"visit the host"},
                           [&] { context.enqueue(on_gpu, on_host, stream()); }));
  }));
}

TEST_P(Streams, WorkOnAnotherThreadLeavesACaptureWhole) {
  destroy(capture([] { std::jthread([] { watched().run({{"x", wavy({3, 8})}}); }); }));
}

TEST_P(Streams, RunsOnPerThreadStreamsFollowOneAnother) {
  const Engine engine = watched();
  Context context = engine.context();
  const Tensors inputs = rows(engine, 2);
  const Tensors outputs = rows(engine, 2);
  watch_order(true);
  for (const std::optional<Stream> on : {std::optional(per_thread), {per_thread}, {nullptr}, {}, {per_thread}}) {
    std::thread([&] { context.enqueue(inputs, outputs, on); }).join();
    EXPECT_EQ(sighting.unordered, 0);
  }
}

TEST_P(Streams, LargeHostTensorsAreOrderedOnThePerThreadStream) {
  const Engine engine = watched();
  Context context = engine.context();
  const Tensors inputs = {{"x", Tensor(DType::f32, {1 << 19, 8})}};
  const Tensors outputs = rows(engine, 1 << 19);
  watch_order(true);
  for (int round = 0; round < 20; ++round) {
    context.enqueue(inputs, outputs, per_thread);
    EXPECT_EQ(sighting.unordered, 0);
  }
}

TEST_P(Streams, ABadIndexReachesEveryThreadWithARunUnderWay) {
  const Engine engine = watched();
  Context context = engine.context();
  const Tensors inputs = rows(engine, 2);
  const Tensors outputs = rows(engine, 2);
  context.enqueue(inputs, outputs);
  // The stand-in runs no kernel, so this does what one would: it writes its step's number, plus one.
  *stand_in<std::int64_t*()>("fake_cuda_last_pinned")() = 1;
  const auto fails = [&] { return fails_with(ErrorCode::bad_index, {"index"}, [&] { context.synchronise(); }); };
  std::thread([&] {
    context.enqueue(inputs, outputs);
    EXPECT_TRUE(fails());
  }).join();
  EXPECT_TRUE(fails());
  EXPECT_NO_THROW(context.synchronise());
}

TEST_P(Streams, APointerOnAnotherGpuIsRefused) {
  setenv("FAKE_CUDA_DEVICES", "2", 1);
  const Engine engine = watched();
  const Engine other = build(engine, {.device = "cuda:1", .effort = 0});
  unsetenv("FAKE_CUDA_DEVICES");
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"output 0", "is on cuda:1", "runs on cuda:0"},
                         [&] { engine.context().enqueue(rows(engine, 2), rows(other, 2)); }));
}

TEST_P(Streams, ACurrentContextThatIsNotInitialisedChoosesTheGpu) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto build_after_set_device = [](const char* version) {
    // Whether the stand-in names such a context's device depends on this.
    setenv("FAKE_CUDA_VERSION", version, 1);
    setenv("FAKE_CUDA_DEVICES", "2", 1);
    stand_in<int()>("cuDevicePrimaryCtxReset_v2")();
    stand_in<void(int)>("fake_cuda_set_device")(1);
    const Engine engine = watched();
    engine.run({{"x", wavy({2, 8})}});
    _exit(engine.info().device == "cuda:1" ? 0 : 1);
  };
  EXPECT_EXIT(build_after_set_device("10020"), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(build_after_set_device("11040"), ::testing::ExitedWithCode(0), "");
}

INSTANTIATE_TEST_SUITE_P(, Streams, ::testing::Values("cuda"), [](const auto& one) { return one.param; });

}  // namespace
}  // namespace ferrule::testing
