// Under every kernel of a convolution, an output's error depends only on the inputs that its filter reaches.
#include <cmath>
#include <ranges>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
#include "ops/convolution.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

struct Layer {
  std::int64_t channels = 16;
  std::int64_t height = 3;
  std::int64_t width = 3;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 1;
};

/// Gives the new value of an element of a tensor [outer, channel, y, x].
using Change = std::function<float(float value, std::int64_t channel, std::int64_t y, std::int64_t x)>;

Tensor changed(const Tensor& source, const Change& change) {
  const Tensor tensor(source.type());
  const Shape& shape = tensor.shape();
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const std::int64_t line = i / shape[3];
    tensor.values<float>()[i] =
        change(source.values<float>()[i], line / shape[2] % shape[1], line % shape[2], i % shape[3]);
  }
  return tensor;
}

Sample convolution(const Layer& layer, const Tensor& image, const Tensor& filters) {
  const Integers pads{layer.height > 1 ? layer.pad : 0, layer.pad};
  Sample s;
  s.output(s.add(Conv{Window{{layer.stride, layer.stride}, {layer.dilation, layer.dilation}, pads, pads}},
                 {s.input(image), s.constant_of(filters)}));
  return s;
}

/// Each result is within a small share of the sum of its terms' magnitudes, or the same NaN or infinity.
::testing::AssertionResult errs_locally(const Tensor& actual, const Tensor& expected, const Tensor& magnitudes) {
  for (std::int64_t i = 0; i < actual.count(); ++i) {
    const float got = actual.values<float>()[i];
    const float wanted = expected.values<float>()[i];
    const bool agrees = std::isnan(wanted)   ? std::isnan(got)
                        : std::isinf(wanted) ? got == wanted
                                             : std::abs(got - wanted) <= 1e-4F * magnitudes.values<float>()[i];
    if (!agrees) return ::testing::AssertionFailure() << "element " << i << " is " << got << ", not " << wanted;
  }
  return ::testing::AssertionSuccess();
}

/// Tries every kernel, and gives their number.
std::size_t check(const Layer& layer, const Change& to_image, const Change& to_filters) {
  const Tensor image = changed(random_tensor({1, layer.channels, 19, 22}, 1), to_image);
  const Tensor filters = changed(random_tensor({34, layer.channels, layer.height, layer.width}, 2), to_filters);
  const auto magnitudes_of = [](const Tensor& tensor) {
    return changed(tensor, [](float value, auto... /*place*/) { return std::abs(value); });
  };
  const Sample sample = convolution(layer, image, filters);
  const Sample bound = convolution(layer, magnitudes_of(image), magnitudes_of(filters));
  const Tensor expected = evaluate_graph(sample.graph(), sample.inputs())[0];
  const Tensor magnitudes = evaluate_graph(bound.graph(), bound.inputs())[0];

  const std::shared_ptr<Backend> backend = cpu::make_backend(2);
  const PlanHandle usual = make_plan(sample.specialised(), *backend, Precision::fp32, {});
  const Step& step = *std::ranges::find_if(usual->steps, [](const Step& one) { return one.op.is<Conv>(); });
  const std::vector<Candidate> candidates = backend->candidates(step);
  for (const Candidate& candidate : candidates) {
    const Tuning choice{{tuning_key(step), candidate.name}};
    const std::vector<Tensor> outputs{Tensor(expected.type())};
    backend->make_executor()->enqueue(make_plan(sample.specialised(), *backend, Precision::fp32, choice),
                                      {sample.inputs(), outputs}, std::nullopt);
    EXPECT_TRUE(errs_locally(outputs[0], expected, magnitudes)) << candidate.name << ": " << step.signature();
  }
  return candidates.size();
}

float unchanged(float value, std::int64_t /*channel*/, std::int64_t /*y*/, std::int64_t /*x*/) { return value; }

void check_every_scheme(const Change& to_image) {
  const std::vector<Layer> layers = {{},
                                     {.channels = 19, .stride = 2},
                                     {.dilation = 2, .pad = 2},
                                     {.pad = 4},
                                     {.height = 4, .width = 4},
                                     {.height = 5, .width = 5, .pad = 2},
                                     {.height = 1, .width = 7, .pad = 3},
                                     {.channels = 3, .height = 7, .width = 7, .stride = 2, .pad = 3},
                                     {.channels = 3, .height = 11, .width = 11, .stride = 4, .pad = 2}};
  for (const Layer& layer : layers) EXPECT_GT(check(layer, to_image, unchanged), 1U);
}

TEST(WinogradReach, HolesInAMaskStayExactlyZero) {
  check_every_scheme([](float value, auto /*channel*/, auto y, auto x) { return y > 8 && x < 9 ? value : 0; });
}

TEST(WinogradReach, AQuietRegionKeepsItsDigitsBesideALoudOne) {
  check_every_scheme([](float value, auto /*channel*/, auto y, auto x) { return x + y < 17 ? value : 1e-5F * value; });
}

TEST(WinogradReach, OneWildValueReachesOnlyItsOwnWindows) {
  for (const float wild : {1e7F, 3e38F, -infinity, std::numeric_limits<float>::quiet_NaN()}) {
    check_every_scheme([&](float value, auto channel, auto y, auto x) {
      return channel == 2 && ((y == 4 && x == 6) || (y == 18 && x == 21)) ? wild : value;
    });
  }
}

TEST(WinogradReach, ZerosInAFilterHideWhatLiesUnderThem) {
  const Change relu = [](float value, auto channel, auto /*y*/, auto /*x*/) {
    return channel == 0 ? 1e6F : std::max(value, 0.0F);
  };
  check({}, relu, [](float value, auto channel, auto /*y*/, auto /*x*/) { return channel == 0 ? 0 : value; });
  check({}, relu,
        [](float /*value*/, auto channel, auto y, auto x) { return channel == 1 && y == 1 && x == 1 ? 1.0F : 0; });
  const Change stripes = [](float value, auto /*channel*/, auto y, auto /*x*/) { return y % 3 == 0 ? value : 0; };
  check({}, stripes, [](float value, auto /*channel*/, auto y, auto /*x*/) { return y == 2 ? 0 : value; });
}

}  // namespace
}  // namespace ferrule::testing
