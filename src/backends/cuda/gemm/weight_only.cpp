#include "backends/cuda/gemm/weight_only.hpp"

#include <bit>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/packing.hpp"
#include "backends/cuda/program_source.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

/// With more, the tensor cores repay dequantising the weights.
constexpr std::int64_t most_rows = 8;
constexpr std::int64_t block_n = 4;

DType code_type(const Problem& problem) { return problem.filters[0].weights.type().dtype; }
std::int64_t bits_of(const Problem& problem) { return traits_of(code_type(problem)).bits; }
/// Of 16 bytes, for each column.
std::int64_t pieces_of(const Problem& problem) { return divide_up(problem.main.channels() * bits_of(problem), 128); }

/// What makes a code unsigned.
std::uint8_t shift_of(DType dtype) {
  return is_integer(dtype) ? static_cast<std::uint8_t>(-traits_of(dtype).lowest) : 0;
}

/// [K, N] codes as [N][`pitch` bytes], unsigned and `bits` wide.
Tensor codes_by_column(const Tensor& codes, std::int64_t bits, std::int64_t pitch) {
  const std::int64_t columns = codes.shape()[-1];
  const std::uint8_t shift = shift_of(codes.dtype());
  const Tensor packed(DType::u8, {columns, pitch});
  const auto* source = static_cast<const std::uint8_t*>(codes.data());
  auto* target = static_cast<std::uint8_t*>(packed.data());
  // A band of columns at a time keeps the lines that are written in the cache.
  constexpr std::int64_t band = 64;
  for (std::int64_t first = 0; first < columns; first += band) {
    for (std::int64_t k = 0; k < codes.count() / columns; ++k) {
      const std::int64_t byte = bits == 4 ? k / 8 * 4 + k % 4 : k;
      const std::int64_t place = bits == 4 ? k / 4 % 2 * 4 : 0;
      for (std::int64_t n = first; n < std::min(first + band, columns); ++n) {
        const auto code = static_cast<std::uint8_t>(source[k * columns + n] + shift);
        target[n * pitch + byte] |= static_cast<std::uint8_t>(code << place);
      }
    }
  }
  return packed;
}

std::shared_ptr<const void> packed_codes(const Problem& problem, const Toolkit& toolkit) {
  const Constant& codes = problem.filters[0].weights;
  return toolkit.packed("weight codes", std::array{codes},
                        [&] { return codes_by_column(codes.tensor(), bits_of(problem), 16 * pieces_of(problem)); });
}

std::shared_ptr<const void> packed_scales(const Problem& problem, const Toolkit& toolkit) {
  const Constant& scales = problem.weight_blocks->scales;
  return toolkit.packed(join("weight scales ", scales.type()), std::array{scales}, [&] {
    const Shape& shape = scales.type().shape;
    const Tensor packed(DType::f32, {shape[1], shape[0]});
    copy_elements(scales.tensor(), strided_view(packed, shape, {1, shape[0]}));
    return packed;
  });
}

std::shared_ptr<const void> packed_zero_points(const Problem& problem, const Toolkit& toolkit) {
  const Constant& zeros = problem.weight_blocks->zero_points;
  if (!zeros) return nullptr;
  return toolkit.packed(join("weight zero points ", zeros.type()), std::array{zeros},
                        [&] { return codes_by_column(zeros.tensor(), 8, zeros.type().shape[0]); });
}

/// What kernels/gemm/weight_codes.cuh asks for, on a Source or a Recipe.
template <class Kernel>
void define_codes(Kernel& kernel, const Problem& problem) {
  const DType dtype = code_type(problem);
  kernel.define("CODE", is_float8(dtype) ? storage_type(dtype) : "u8").define("BITS", bits_of(problem));
  kernel.define("DEPTH", problem.main.channels()).define("WIDTH", problem.filters[0].count);
  kernel.define("BLOCK", problem.weight_blocks->length);
  kernel.define("ZERO_POINT", problem.weight_blocks->zero_points ? -1 : shift_of(dtype));
}

std::optional<Problem> vector_problem(const Step& step) {
  if (!step.op.is<WeightOnlyMatMul>()) return std::nullopt;
  const Shape& result = step.outputs[0].shape();
  return result.rank() >= 2 && result.count() <= most_rows * result[-1] ? problem_of(step) : std::nullopt;
}

std::optional<Recipe> gemv_recipe(const Step& step) {
  const std::optional<Problem> found = vector_problem(step);
  if (!found) return std::nullopt;
  const auto problem = std::make_shared<const Problem>(*found);
  const Shape& shape = step.outputs[0].shape();
  const std::int64_t threads = std::min<std::int64_t>(round_up(pieces_of(*problem), 32), 256);
  Bound input = input_of(step, 0);
  input.layout.shape = {problem->rows(), problem->main.channels()};
  input.layout.strides = {problem->pitch(problem->main), 1};

  Recipe recipe("weight_only_gemv.cuh");
  define_codes(recipe, *problem);
  recipe.define("ROWS", static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(problem->rows())));
  recipe.define("THREADS", threads).define("BLOCK_N", block_n).space("SPACE", shape, axis_range(0, shape.rank() - 1));
  for (const auto pack : {packed_codes, packed_scales, packed_zero_points, packed_bias})
    recipe.pointer(
        {.kind = Place::Kind::packed, .pack = [=](const Toolkit& toolkit) { return pack(*problem, toolkit); }});
  recipe.view("INPUT", input, {1, 8}).result(step.epilogue, results_of(step), {shape.rank() - 1, 1});
  recipe.grid(divide_up(shape[-1], block_n), threads);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  return {offer_resizable("gemv codes", 1, toolkit, step, gemv_recipe)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*device*/) {
  const std::optional<Problem> problem = vector_problem(step);
  return problem ? std::optional(needs_of(step, *problem)) : std::nullopt;
}

const bool registered =
    register_family({.needs = needs, .candidates = candidates, .priority = 10, .name = "weight-only gemv"});

}  // namespace

void pack_weight_codes(const Problem& problem, const Toolkit& toolkit, Packings& packings) {
  for (const auto pack : {packed_codes, packed_scales, packed_zero_points}) packings.push_back(pack(problem, toolkit));
}

WeightExpansion::WeightExpansion(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit)
    : scratch_bytes((blocking.steps * problem.columns + widest_tile) * blocking.bytes) {
  constexpr unsigned threads = 256;
  Source source{"gemm/expand_weights.cuh"};
  define_codes(source, problem);
  source.prelude += join("typedef ", storage_type(problem.b_type), " B;\n");
  source.define("COLUMNS", problem.columns).define("BLOCK_BYTES", blocking.bytes).define("K_BLOCKS", blocking.steps);
  source.define("IS_TF32",
                problem.b_type == DType::f32 && !problem.is_fp32() && uses_tensor_cores(problem, toolkit.properties()));
  launch.module = toolkit.device->module(std::move(source));
  launch.grid[0] = static_cast<unsigned>(divide_up(blocking.steps * problem.columns * blocking.elements / 8, threads));
  launch.block[0] = threads;
}

Binder WeightExpansion::before(Binder gemm) const {
  return [shape = launch, then = std::move(gemm)](const Addresses& at) {
    const auto packings = at.packings.last(3);
    std::vector<Launch> launches = then(at);
    // What the kernel before would fetch into L2 has yet to be written.
    launches[0].weights = {};
    launches.insert(launches.begin(), shape)
        ->add(WeightCodes{packings[0].get(), static_cast<const float*>(packings[1].get()),
                          static_cast<const unsigned char*>(packings[2].get())},
              at.scratch);
    return launches;
  };
}

}  // namespace ferrule::cuda
