#include "backends/cuda/gemm/wgmma.hpp"

#include "backends/cuda/program_source.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

std::string_view ptx_type(DType dtype) {
  return dtype == DType::f32 ? "tf32" : dtype == DType::i8 ? "s8" : storage_type(dtype);
}

/// What follows the predicate: the signs of A and B, and whether those in shared memory are transposed.
std::string modifiers_of(const Wgmma& mma) {
  if (is_integer(mma.a)) return "";
  if (size_of(mma.a) != 2) return ", 1, 1";
  return join(", 1, 1, ", mma.a_in_registers ? "" : "0, ", mma.transposes_b ? 1 : 0);
}

}  // namespace

std::string Wgmma::source(std::string_view name) const {
  std::string accumulators;
  std::string constraints;
  for (std::int64_t i = 0; i < n / 2; ++i) {
    const std::string number = std::to_string(i);
    accumulators.append(i > 0 ? ",%" : "%").append(number);
    constraints.append(i > 0 ? "," : "").append(is_integer(a) ? "\"+r\"(d[" : "\"+f\"(d[").append(number).append("])");
  }
  const auto input = [&](int index) { return join("%", n / 2 + index); };
  const std::string a_words =
      join("{", input(3), ",", input(4), a_in_registers ? join(",", input(5), ",", input(6)) : "", "}");
  const std::string setup =
      join(".reg .b64 a, b; .reg .pred p; mov.b64 b, {", input(0), ",", input(1), "}; setp.ne.u32 p, ", input(2),
           ", 0; ", a_in_registers ? "" : join("mov.b64 a, ", a_words, "; "));
  const std::string instruction = join(
      "wgmma.mma_async.sync.aligned.m64n", n, "k", 32 / size_of(a), is_integer(a) ? ".s32." : ".f32.", ptx_type(a), ".",
      ptx_type(b), " {", accumulators, "}, ", a_in_registers ? a_words : "a", ", b, p", modifiers_of(*this), ";");
  return join("struct ", name, " {\n  static DEVICE void issue(", is_integer(a) ? "i32" : "float", " (&d)[", n / 2,
              "], ", a_in_registers ? "const u32 (&a)[4]" : "u32 a, u32 a_layout",
              ", u32 b, u32 b_layout, bool accumulates = true) {\n    asm volatile(\"{ ", setup, instruction,
              " }\" : ", constraints, R"( : "r"(b), "r"(b_layout), "r"((u32)accumulates), )",
              a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("r"(a), "r"(a_layout))",
              ");\n  }\n};\n");
}

}  // namespace ferrule::cuda
