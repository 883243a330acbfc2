// The engine's side of a GPU, on a stand-in driver that copies memory and runs no kernel.
#include <cstdlib>

#include "support/networks.hpp"

namespace ferrule::testing {
namespace {

class FakeGpu : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    static const ScratchFolder cache;
    setenv("FERRULE_CUDA_DRIVER", FAKE_DRIVER, 1);
    setenv("FERRULE_CACHE", cache.path().c_str(), 1);
  }

  void SetUp() override {
    const Value x = network.input("x", {DType::f32, {2, 3}});
    network.output("y", network.add("Reshape", {network.relu(x), network.input("extents", {DType::i64, {1}})})[0]);
    try {
      engine = build(network, {.device = "cuda", .effort = 0});
    } catch (const Exception& exception) {
      if (exception.error().code != ErrorCode::no_device) throw;
      GTEST_SKIP() << exception.error().message;
    }
  }

  Tensor on_device(const Tensor& host) {
    Tensor tensor = engine->allocate(host.type());
    engine->copy(host, tensor);
    return tensor;
  }

  Network network;
  std::optional<Engine> engine;
};

TEST_F(FakeGpu, CopiesHonourStridesOnBothSides) {
  const Tensor device = on_device(floats({2, 3}, {1, 2, 3, 4, 5, 6}));
  const Tensor corners(DType::f32, {2, 2});
  engine->copy(strided_view(device, {2, 2}, {-3, 2}, 3), permuted_view(corners, Integers{1, 0}));
  EXPECT_TRUE(is_close(corners, floats({2, 2}, {4, 1, 6, 3})));

  engine->copy(floats({2}, {8, 9}), strided_view(device, {2}, {3}, 1));
  const Tensor whole(device.type());
  engine->copy(device, whole);
  EXPECT_TRUE(is_close(whole, floats({2, 3}, {1, 8, 3, 4, 9, 6})));
}

TEST_F(FakeGpu, ReadsAShapeFromDeviceMemory) {
  const Tensors inputs = {{"x", on_device(wavy({2, 3}))}, {"extents", on_device(integer_tensor({6}))}};
  Context context = engine->context();
  const Tensor y = context.launch(inputs, Stream{}).at("y");
  context.synchronise();
  EXPECT_EQ(y.memory(), Memory::cuda);
  EXPECT_EQ(y.shape(), (Shape{6}));
}

TEST_F(FakeGpu, AutoFallsToTheCpuWhenAKernelCannotBeCompiled) {
  const std::string bytes = build_for_cpu(small_classifier()).save_bytes();
  const char* chosen = std::getenv("FERRULE_NVRTC");
  const std::optional<std::string> nvrtc = chosen != nullptr ? std::optional<std::string>(chosen) : std::nullopt;
  setenv("FERRULE_NVRTC", "/nonexistent/libnvrtc.so", 1);
  std::vector<std::string> notes;
  const Log log = [&](Severity, std::string_view line) { notes.emplace_back(line); };
  EXPECT_EQ(Engine::load_bytes(bytes, {.log = log}).info().device, "cpu");
  EXPECT_TRUE(fails_with(ErrorCode::no_device, {"NVRTC"}, [] { build(small_classifier(), {.device = "cuda"}); }));
  nvrtc ? setenv("FERRULE_NVRTC", nvrtc->c_str(), 1) : unsetenv("FERRULE_NVRTC");
  ASSERT_EQ(notes.size(), 1);
  EXPECT_NE(notes[0].find("NVRTC"), std::string::npos);
}

}  // namespace
}  // namespace ferrule::testing
