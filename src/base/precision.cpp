#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "ferrule/options.hpp"

namespace ferrule {
namespace {

constexpr auto names = std::to_array<std::string_view>({"fp32", "tf32", "fp16", "bf16", "int8", "fp8"});
static_assert(names.size() == static_cast<std::size_t>(Precision::fp8) + 1);

}  // namespace

std::string_view to_string(Precision precision) {
  const auto index = static_cast<std::size_t>(precision);
  if (index < names.size()) return names[index];
  fail(ErrorCode::invalid_argument, join("the precision cannot be ", index), "use a Precision value");
}

Precision precision_named(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Precision>(found - names.begin());
  fail(ErrorCode::invalid_argument, join("there is no precision ", quote(name)),
       "use fp32, tf32, fp16, bf16, int8 or fp8");
}

}  // namespace ferrule
