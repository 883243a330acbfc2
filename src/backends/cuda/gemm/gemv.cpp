// The host's side of kernels/gemv.cuh.
#include <bit>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/packing.hpp"
#include "ops/matmul.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::int64_t threads = 256;
/// With more, the arithmetic takes longer than the weights do to arrive.
constexpr std::int64_t most_rows = 4;
/// Pieces of 16 bytes that a thread holds in registers.
constexpr std::int64_t longest_batch = 12;

std::optional<Problem> vector_problem(const Step& step) {
  const auto* quantised = step.op.as<QuantisedProduct>();
  if (!(quantised != nullptr ? quantised->product : step.op).is<MatMul>()) return std::nullopt;
  const Shape& result = step.outputs[0].shape();
  if (result.rank() < 2 || result.count() > most_rows * result[-1]) return std::nullopt;
  std::optional<Problem> problem = problem_of(step);
  if (!problem || problem->is_dynamic || is_float8(problem->a_type)) return std::nullopt;
  return problem->main.channels() * problem->element_bytes() % 16 == 0 ? problem : std::nullopt;
}

/// The GEMM's own, so that an engine which also takes many rows holds its weights once.
KBlocking blocking_of(const Problem& problem, const Properties& device) {
  return suits_hopper(problem, device) ? KBlocking(problem, hopper_k_block_bytes) : warp_blocking(problem, device);
}

std::optional<Recipe> recipe_of(const Step& step, std::int64_t block_n, const Properties& device) {
  const std::optional<Problem> found = vector_problem(step);
  if (!found) return std::nullopt;
  const auto problem = std::make_shared<const Problem>(*found);
  const KBlocking blocking = blocking_of(*problem, device);
  const Shape& shape = step.outputs[0].shape();
  const std::int64_t turns = divide_up(blocking.blocks, threads / (blocking.bytes / 16 * block_n));
  Bound input = input_of(step, 0);
  input.layout.shape = {problem->rows(), problem->main.channels()};
  input.layout.strides = {problem->pitch(problem->main), 1};

  Recipe recipe("gemv.cuh");
  recipe.define("ROWS", static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(problem->rows())));
  recipe.define("WIDTH", shape[-1]).define("COLUMNS", problem->columns).define("DEPTH", problem->main.channels());
  recipe.define("BLOCK_BYTES", blocking.bytes).define("BLOCK_N", block_n);
  recipe.define("BATCH", divide_up(turns, divide_up(turns, longest_batch)));
  recipe.space("SPACE", shape, axis_range(0, shape.rank() - 1));
  recipe.pointer({.kind = Place::Kind::packed,
                  .pack = [=](const Toolkit& toolkit) { return packed_b(*problem, blocking, toolkit); }});
  recipe.define("SPAN", PackedForm(*problem, Tiling::rows).column_span).define("ZERO_POINT", problem->zero_point);
  recipe.view("BIAS", parameter(step, QuantisedProduct::bias, {shape[-1]}), {});
  recipe.view("SCALES", parameter(step, QuantisedProduct::scales, {shape[-1]}), {});
  recipe.view("INPUT", input, {1, 16 / problem->element_bytes()});
  recipe.result(step.epilogue, results_of(step), {shape.rank() - 1, 1}).grid(problem->columns / block_n, threads);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  constexpr double start_microseconds = 1;
  constexpr double bytes_per_microsecond = 24e3;
  const Properties& device = toolkit.properties();
  const Problem problem = vector_problem(step).value_or(Problem());
  const auto column_bytes = static_cast<double>(problem.main.channels() * problem.element_bytes());
  std::vector<Candidate> all;
  for (const std::int64_t block_n : {16, 8, 4}) {
    // What the busiest multiprocessor reads, and a little for each block that it starts.
    const auto blocks = static_cast<double>(divide_up(problem.columns / block_n, device.multiprocessors));
    const double cost =
        start_microseconds + blocks * (0.01 + static_cast<double>(block_n) * column_bytes / bytes_per_microsecond);
    all.push_back(offer_resizable(join("gemv", block_n), cost, toolkit, step,
                                  [block_n, &device](const Step& own) { return recipe_of(own, block_n, device); }));
  }
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*device*/) {
  const std::optional<Problem> problem = vector_problem(step);
  return problem ? std::optional(needs_of(step, *problem)) : std::nullopt;
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .priority = 10, .name = "gemv"});

}  // namespace
}  // namespace ferrule::cuda
