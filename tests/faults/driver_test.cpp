// A driver that is too old, or that fails any one of its calls.
#include <unistd.h>

#include <array>
#include <iostream>

#include "devices.hpp"

namespace ferrule::testing {
namespace {

class Driver : public OnStandIn {};

TEST_P(Driver, MayFailAnyCallOfALoadAndItsRuns) {
  const auto set_countdown = stand_in<std::int64_t(std::int64_t)>("fake_cuda_set_countdown");
  const std::string bytes = build_here(small_classifier()).save_bytes();
  const Tensors inputs = image_of({1, 3, 9, 7});
  int refused = 0;
  for (std::int64_t which = 1, left = 0; left <= 0; ++which) {
    std::optional<Context> context;
    set_countdown(which);
    try {
      context = Engine::load_bytes(bytes, here()).context();
      // The second run records a graph, and the third replays it.
      for (int run = 0; run < 3; ++run) context->run(inputs);
    } catch (const Exception& exception) {
      ++refused;
      const ErrorCode code = exception.error().code;
      EXPECT_TRUE(code == ErrorCode::device_failure || (!context && code == ErrorCode::no_device)) << exception.what();
      EXPECT_NE(exception.error().message.find("CUDA_ERROR_UNKNOWN"), std::string::npos) << exception.what();
    }
    left = set_countdown(0);
    for (int run = 0; run < 3 && context; ++run) EXPECT_NO_THROW(context->run(inputs)) << which;
  }
  EXPECT_GT(refused, 50);
}

TEST_P(Driver, ThatIsFullAtAnyPointLeavesTheEngineUsable) {
  const std::string bytes = build_here(small_classifier()).save_bytes();
  const Tensors inputs = image_of({1, 3, 9, 7});
  int refused = 0;
  for (int room = 0; room < 240000; room += 2000) {
    const Engine engine = Engine::load_bytes(bytes, here());
    setenv("FAKE_CUDA_MEMORY", join(room).c_str(), 1);
    refused +=
        fails_with(ErrorCode::out_of_memory, {"cannot allocate", " free of "}, [&] { engine.run(inputs); }) ? 1 : 0;
    unsetenv("FAKE_CUDA_MEMORY");
    EXPECT_NO_THROW(engine.run(inputs)) << room;
  }
  EXPECT_GT(refused, 10);
  EXPECT_LT(refused, 120);
}

TEST_P(Driver, WhoseContextIsResetIsNotGivenItsOldHandles) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto outlive_the_context = [&] {
    const Tensors inputs = image_of({1, 3, 9, 7});
    std::array<std::optional<Engine>, 2> engines = {build_here(small_classifier()), build_here(small_classifier())};
    for (const auto& engine : engines) engine->run(inputs);
    stand_in<int()>("cuDevicePrimaryCtxReset_v2")();
    engines[0].reset();
    const Engine fresh = build_here(small_classifier());
    const bool is_refused =
        fails_with(ErrorCode::device_failure, {"destroyed or reset"}, [&] { engines[1]->run(inputs); });
    engines[1].reset();
    fresh.run(inputs);
    _exit(is_refused ? 0 : 1);
  };
  EXPECT_EXIT(outlive_the_context(), ::testing::ExitedWithCode(0), "");
}

INSTANTIATE_TEST_SUITE_P(, Driver, ::testing::Values("cuda"), [](const auto& one) { return one.param; });

/// The driver is opened once, so each of these starts the program again.
TEST(NewProcess, WithADriverThatCannotServeRunsOnTheCpuAndSaysWhy) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto build_with = [](const char* variable, const char* value) {
    setenv("FERRULE_CUDA_DRIVER", stand_in_path().c_str(), 1);
    setenv(variable, value, 1);
    const Log log = [](Severity, std::string_view line) { std::cerr << line << "\n"; };
    const bool is_on_cpu = build(small_classifier(), {.effort = 0, .log = log}).info().device == "cpu";
    const auto insist = [] { build(small_classifier(), {.device = "cuda"}); };
    _exit(is_on_cpu && fails_with(ErrorCode::no_device, {"--device cpu"}, insist) ? 0 : 1);
  };
  EXPECT_EXIT(build_with("FAKE_CUDA_VERSION", "9020"), ::testing::ExitedWithCode(0), "too old: it is for CUDA 9.2");
  EXPECT_EXIT(build_with("FERRULE_CUDA_DRIVER", "libm.so.6"), ::testing::ExitedWithCode(0), "too old: it lacks cu");
  EXPECT_EXIT(build_with("FAKE_CUDA_FAIL", "cuInit"), ::testing::ExitedWithCode(0), "does not start");
  EXPECT_EXIT(build_with("FAKE_CUDA_FAIL", "cuDevicePrimaryCtxRetain"), ::testing::ExitedWithCode(0), "make a context");
  EXPECT_EXIT(build_with("FAKE_CUDA_MEMORY", "0"), ::testing::ExitedWithCode(0), "could not allocate memory");
}

}  // namespace
}  // namespace ferrule::testing
