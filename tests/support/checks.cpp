#include "support/checks.hpp"

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "base/fail.hpp"

namespace ferrule::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

Tensor random_tensor(const TensorType& type, std::uint64_t seed, double low, double high) {
  Reals values(static_cast<std::size_t>(type.shape.count()));
  std::uint64_t state = seed * 0xD1342543DE82EF95U;
  for (double& value : values) {
    std::uint64_t bits = state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    value = low + (high - low) * static_cast<double>(bits >> 11) * 0x1p-53;
    if (!is_float(type.dtype)) value = std::floor(value);
  }
  return real_tensor(type, values);
}

Tensor floats(const Shape& shape, const Reals& values) { return real_tensor({DType::f32, shape}, values); }

AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return AssertionFailure() << join("shape ", actual.shape(), ", expected ", expected.shape());
  }
  const Reals got = read_reals(actual);
  const Reals want = read_reals(expected);
  const auto differs_at = [&](std::size_t i) {
    return AssertionFailure() << join("element ", i, " of ", actual.shape(), " is ", got[i], ", expected ", want[i]);
  };
  if (!is_float(expected.dtype())) {
    const Integers ours = read_integers(actual);
    const Integers theirs = read_integers(expected);
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (ours[i] != theirs[i]) return differs_at(i);
    }
    return AssertionSuccess();
  }
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(want[i])) {
      error += (got[i] - want[i]) * (got[i] - want[i]);
      size += want[i] * want[i];
    } else if (got[i] != want[i] && !(std::isnan(got[i]) && std::isnan(want[i]))) {
      return differs_at(i);
    }
  }
  const double typical = std::sqrt(size / static_cast<double>(got.size()));
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - want[i]) > 30 * tolerance * std::max(typical, std::abs(want[i]))) return differs_at(i);
  }
  if (std::sqrt(error) <= tolerance * std::sqrt(size)) return AssertionSuccess();
  return AssertionFailure() << join("relative error ", std::sqrt(error / size), " exceeds ", tolerance);
}

AssertionResult fails_with(ErrorCode code, const std::vector<std::string>& words, const std::function<void()>& body) {
  try {
    body();
  } catch (const Exception& exception) {
    const std::string text = exception.what();
    if (exception.error().code != code) return AssertionFailure() << join("expected ", to_string(code), ", got ", text);
    for (const std::string& word : words) {
      if (text.find(word) == std::string::npos) return AssertionFailure() << join(quote(word), " is not in: ", text);
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "nothing was thrown";
}

ScratchFolder::ScratchFolder() : path_(::testing::TempDir() + "ferrule-XXXXXX") {
  FERRULE_ASSERT(mkdtemp(path_.data()) != nullptr);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace ferrule::testing
