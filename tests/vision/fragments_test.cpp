#include "vision/fragments.hpp"

#include "support/checks.hpp"

namespace ferrule::vision {
namespace {

/// Nothing if there is no such device.
std::optional<Engine> build_on(const std::string& device, const Network& fragment) {
  try {
    return build(fragment, {.device = device, .effort = 0});
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::no_device) throw;
    return std::nullopt;
  }
}

class Fragments : public ::testing::TestWithParam<const char*> {};

TEST_P(Fragments, PrepareAFrameAsTheHostDoes) {
  const Tensor image = testing::random_tensor({DType::u8, {90, 150, 3}}, 1, 0, 256);
  const std::array<std::pair<const char*, FrameGeometry>, 3> cases = {{{"letterbox", {{90, 150}, {38, 64}, 13, 0}},
                                                                       {"", {{90, 150}, {64, 64}}},
                                                                       {"72", {{90, 150}, {72, 120}, -4, -28}}}};
  for (const auto& [resize, geometry] : cases) {
    for (const Shape& shape : {Shape{1, 3, 64, 64}, Shape{1, 64, 64, 3}}) {
      const TensorInfo input{"image", {DType::f32, shape}};
      const Preprocessing settings{.resize = resize, .filter = "linear", .channels = "bgr", .mean = "10,20,30"};
      const auto engine = build_on(GetParam(), preparation_fragment(input, parse_settings(settings), geometry));
      if (!engine) GTEST_SKIP() << "there is no GPU";
      const Tensor found = engine->run({{fragment_input, image.reshaped({1, 90, 150, 3})}}).at(fragment_output);
      const Tensor expected = Preprocessor(input, settings).batch({&image, 1});
      ASSERT_EQ(found.type(), expected.type());
      for (std::int64_t i = 0; i < found.count(); ++i) {
        ASSERT_NEAR(found.values<const float>()[i], expected.values<const float>()[i], 1) << resize << " at " << i;
      }
    }
  }
}

TEST(GpuFragments, HaveAKernelForEveryStepOnAGpu) {
  const TensorInfo input{"image", {DType::f32, {1, 3, 640, 640}}};
  const Settings settings = parse_settings({.channels = "bgr", .scale = "1/255"});
  const ScoredRows columns{{{"table", {DType::f32, {1, 84, 8400}}}, true}, 80};
  const ScoredRows rows{{{"table", {DType::f32, {1, 25200, 85}}}}, 80, true};
  for (const Network& fragment : {preparation_fragment(input, settings, {{1080, 1920}, {360, 640}, 140, 0}),
                                  preparation_fragment(input, settings, {{640, 640}, {640, 640}}),
                                  summary_fragment(columns), summary_fragment(rows)}) {
    const auto engine = build_on("cuda", fragment);
    if (!engine) GTEST_SKIP() << "there is no GPU";
    Shape shape = engine->inputs()[0].type.shape;
    shape[0] = 1;
    for (const StepInfo& step : engine->plan({{fragment_input, shape}}).steps) {
      EXPECT_FALSE(step.is_reference) << step.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Fragments, ::testing::Values("cpu", "cuda"));

}  // namespace
}  // namespace ferrule::vision
