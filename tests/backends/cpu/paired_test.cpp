// The paired product adds elements of A to elements of B, which must cost no row and no column its digits.
#include <cmath>
#include <limits>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
#include "backends/cpu/runtime/machine.hpp"
#include "ops/matmul.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

constexpr std::int64_t rows = 37;
constexpr std::int64_t depth = 700;
constexpr std::int64_t columns = 275;

/// Gives an element from its row, its column and a random number in [-1, 1).
using Pattern = std::function<float(std::int64_t, std::int64_t, float)>;

Tensor matrix_of(const Shape& shape, const Pattern& pattern) {
  const Tensor matrix = random_tensor(shape, shape[0]);
  std::int64_t at = 0;
  for (float& value : matrix.values<float>()) {
    value = pattern(at / shape[1], at % shape[1], value);
    ++at;
  }
  return matrix;
}

float plain(std::int64_t /*row*/, std::int64_t /*column*/, float random) { return random; }

Tensor paired_product(const Tensor& left, const Tensor& right) {
  Sample s;
  s.output(s.add(MatMul{}, {s.input(left), s.constant_of(right)}));
  const std::shared_ptr<Backend> backend = cpu::make_backend(2);
  const std::uint64_t key = tuning_key(make_plan(s.specialised(), *backend, Precision::fp32, {})->steps[0]);
  const PlanHandle plan = make_plan(s.specialised(), *backend, Precision::fp32, {{key, "paired"}});
  EXPECT_EQ(plan->steps[0].kernel_name, "paired");
  const std::vector<Tensor> outputs{Tensor(plan->outputs[0])};
  backend->make_executor()->enqueue(plan, {s.inputs(), outputs}, std::nullopt);
  return outputs[0];
}

/// Each result is held to the size of its own terms, as a plain sum would be.
void expect_digits(const Pattern& left_pattern, const Pattern& right_pattern, double tolerance = 2e-5) {
  const Tensor left = matrix_of({rows, depth}, left_pattern);
  const Tensor right = matrix_of({depth, columns}, right_pattern);
  const Tensor result = paired_product(left, right);
  const std::span<const float> a = left.values<const float>();
  const std::span<const float> b = right.values<const float>();
  for (std::int64_t at = 0; at < rows * columns; ++at) {
    double sum = 0;
    double squares = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      const double term = double{a[at / columns * depth + k]} * b[k * columns + at % columns];
      sum += term;
      squares += term * term;
    }
    const float got = result.values<const float>()[at];
    ASSERT_TRUE(got == sum || (std::isnan(got) && std::isnan(sum)) ||
                std::abs(got - sum) < tolerance * std::sqrt(squares))
        << got << " for " << sum << " in row " << at / columns << ", column " << at % columns;
  }
}

class Paired : public ::testing::Test {
  void SetUp() override {
    if (!cpu::has_separate_adders()) GTEST_SKIP() << "this processor is not offered the paired product";
  }
};

TEST_F(Paired, RowsAndColumnsOfAnySizeKeepTheirDigits) {
  const auto power = [](std::int64_t index) { return index % 11 == 10 ? 0 : std::ldexp(1.3F, index % 11 * 9 - 50); };
  expect_digits([&](auto row, auto, float x) { return x * power(row); },
                [&](auto, auto column, float x) { return x * power(column); });
}

TEST_F(Paired, PositiveRowsKeepTheirDigits) {
  expect_digits([](auto, auto, float x) { return x + 5; }, plain);
}

TEST_F(Paired, NaNsAndInfinitiesStayInTheirRows) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::array<float, 4> bad{std::nanf(""), infinity, -infinity, 1e30F};
  expect_digits([&](auto row, auto k, float x) { return row % 3 == 0 && k == row * 4 ? bad[row % 4] : x; }, plain);
}

TEST_F(Paired, LoudStepsDoNotReachColumnsThatIgnoreThem) {
  const auto loud = [](auto row, auto k, float x) { return row % 2 == 0 && k < 150 ? x * 1e6F : x; };
  for (const float rest : {0.0F, 1e-4F}) {
    expect_digits(loud, [=](auto k, auto column, float x) { return column == 7 && k < 150 ? x * rest : x; });
    expect_digits(loud, [=](auto k, auto, float x) { return k < 150 ? x * rest : x; });
  }
}

TEST_F(Paired, SelectionsAndWholeNumbersAreExact) {
  expect_digits([](auto row, auto k, float) { return k == row * 5 ? 1.0F : 0.0F; }, plain, 0);
  const auto whole = [](auto, auto, float x) { return std::round(x * 150); };
  expect_digits(whole, whole, 0);
}

TEST_F(Paired, WeightsOfSixteenBitsAreWidened) {
  expect_digits(plain,
                [](auto, auto column, float x) { return std::ldexp(std::round(x * 127) + 0.5F, -(column % 9)); });
}

}  // namespace
}  // namespace ferrule::testing
