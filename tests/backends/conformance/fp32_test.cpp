// FP32 on the tensor cores has FP32's accuracy and range, which the conformance suite's tolerance would not show.
#include <cfloat>
#include <cmath>

#include "backends/cases/cases.hpp"
#include "backends/conformance/real_gpu.hpp"
#include "ops/matmul.hpp"
#include "plan/planner.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

Tensor product_on(Backend& backend, const Tensor& a, const Tensor& b) {
  Sample sample;
  sample.output(sample.add(MatMul{}, {sample.input(a), sample.constant_of(b)}));
  const PlanHandle plan = make_plan(sample.specialised(), backend, Precision::fp32, {});
  const std::vector<Tensor> outputs{Tensor(plan->outputs[0])};
  backend.make_executor()->enqueue(plan, {sample.inputs(), outputs}, std::nullopt);
  return outputs[0];
}

Tensor exact_product(const Tensor& a, const Tensor& b) {
  return Op(MatMul{}).evaluate(std::array{a.as(DType::f64), b.as(DType::f64)}).front();
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  const Reals got = read_reals(actual);
  const Reals wanted = read_reals(expected);
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    error += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    size += wanted[i] * wanted[i];
  }
  return std::sqrt(error / size);
}

constexpr std::int64_t side = 96;

Tensor diagonal(float value) {
  const Tensor matrix(DType::f32, {side, side});
  for (std::int64_t i = 0; i < side; ++i) matrix.values<float>()[i * side + i] = value;
  return matrix;
}

/// Rows of full significands, from the least subnormal numbers up to the greatest float.
Tensor every_magnitude() {
  const Tensor matrix = random_tensor({DType::f32, {side, side}}, 1, -2, 2);
  const std::span<float> values = matrix.values<float>();
  for (std::int64_t i = 0; i < side * side; ++i) values[i] = std::ldexp(values[i], static_cast<int>(i / 33) - 152);
  values.back() = FLT_MAX;
  return matrix;
}

class GpuFp32 : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!backend_) GTEST_SKIP() << "there is no GPU with this tier";
  }

  std::shared_ptr<Backend> backend_ = gpu_backend(GetParam());
};

TEST_P(GpuFp32, TheIdentityKeepsEveryBitOfEitherOperand) {
  const Tensor numbers = every_magnitude();
  EXPECT_TRUE(is_close(product_on(*backend_, numbers, diagonal(1)), numbers, 0));
  EXPECT_TRUE(is_close(product_on(*backend_, diagonal(1), numbers), numbers, 0));
}

TEST_P(GpuFp32, ProductsOverflowAndUnderflowAsFloatsDo) {
  const Tensor numbers = every_magnitude();
  for (const float factor : {0x1p-140F, 0x1p-20F, 0x1p40F, 0x1p127F}) {
    const Tensor expected = exact_product(numbers, diagonal(factor)).as(DType::f32);
    EXPECT_TRUE(is_close(product_on(*backend_, numbers, diagonal(factor)), expected, 0)) << factor;
  }
}

TEST_P(GpuFp32, InfinitiesAndNansReachTheirOwnRowsAndColumns) {
  const Tensor a = random_tensor({DType::f32, {side, side}}, 2);
  const Tensor b = random_tensor({DType::f32, {side, side}}, 3);
  for (const Tensor& operand : {a, b}) {
    operand.values<float>()[5 * side + 9] = INFINITY;
    operand.values<float>()[40 * side + 77] = -INFINITY;
    operand.values<float>()[81 * side + 30] = NAN;
  }
  EXPECT_TRUE(is_close(product_on(*backend_, a, b), exact_product(a, b), 1e-6));
}

TEST_P(GpuFp32, SumsAreAsAccurateAsWithoutTensorCores) {
  const std::shared_ptr<Backend> plain = gpu_backend("plain");
  for (const std::int64_t depth : {64, 4608}) {
    // Terms of one sign show any bias in the rounding.
    for (const double low : {-1, 0}) {
      const Tensor a = random_tensor({DType::f32, {side, depth}}, 4, low, 1);
      const Tensor b = random_tensor({DType::f32, {depth, side}}, 5, low, 1);
      const Tensor exact = exact_product(a, b);
      const double error = relative_error(product_on(*backend_, a, b), exact);
      EXPECT_LE(error, 2 * relative_error(product_on(*plain, a, b), exact)) << depth << " terms from " << low;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuFp32, ::testing::Values("mma", "hopper"), [](const auto& tier) { return tier.param; });

}  // namespace
}  // namespace ferrule::testing
