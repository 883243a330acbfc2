// The host's side of kernels/gemm_hopper.cuh.
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/hopper_tiles.hpp"
#include "backends/cuda/gemm/packing.hpp"
#include "backends/cuda/program_source.hpp"
#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::int64_t widest_row = 128;

struct Schedule {
  std::uint32_t row_tiles, backwards;
  std::int32_t pad_top, pad_left;
  Divisor across, down;
};

/// Where the last window starts, relative to the last input.
std::int64_t upper_corner(const WindowAxis& axis) {
  return (axis.output - 1) * axis.stride - axis.pad_begin - (axis.input - 1);
}

TensorMap map_of(const Problem& problem, const Term& term, const Chunking& chunking, const HopperTile& tile,
                 const Addresses& addresses) {
  const auto wide = [](auto... numbers) { return std::array{static_cast<std::uint64_t>(numbers)...}; };
  const auto narrow = [](auto... numbers) { return std::array{static_cast<std::uint32_t>(numbers)...}; };
  const Driver& calls = driver();
  void* address = addresses.inputs[term.input];
  const int type =
      problem.element() == DType::f16 ? cu::tensor_map_data_type_float16 : cu::tensor_map_data_type_tfloat32;
  const int swizzle = std::countr_zero(static_cast<unsigned>(chunking.row_bytes / 16));
  const int promotion = cu::tensor_map_l2_promotion_l2_128b;
  const std::int64_t pitch = problem.pitch(term) * problem.element_bytes();
  const auto extents = wide(term.channels(), term.x.input, term.y.input, problem.images());
  const auto strides = wide(pitch, pitch * term.x.input, pitch * term.x.input * term.y.input);
  const auto steps = narrow(1, term.x.stride, term.y.stride, 1);
  TensorMap map{};
  Result result = 0;
  if (tile.patch_x != 0) {
    const auto box = narrow(chunking.channels, tile.box_width(term), tile.box_height(term), 1);
    result = calls.encode_tiled(&map, type, 4, address, extents.data(), strides.data(), box.data(), steps.data(), 0,
                                swizzle, promotion, 0);
  } else if (term.is_matrix()) {
    result = calls.encode_tiled(&map, type, 2, address, wide(term.channels(), problem.rows()).data(), strides.data(),
                                narrow(chunking.channels, tile.rows()).data(), steps.data(), 0, swizzle, promotion, 0);
  } else {
    const std::array lower = {static_cast<int>(-term.x.pad_begin), static_cast<int>(-term.y.pad_begin)};
    const std::array upper = {static_cast<int>(upper_corner(term.x)), static_cast<int>(upper_corner(term.y))};
    const auto box = narrow(chunking.channels, tile.rows());
    result = calls.encode_im2col(&map, type, 4, address, extents.data(), strides.data(), lower.data(), upper.data(),
                                 box[0], box[1], steps.data(), 0, swizzle, promotion, 0);
  }
  check(result, "describe a tensor");
  mend_tensor_map(map, strides[2] * extents[3]);
  return map;
}

void define_prologue(Source& source, const Problem& problem) {
  source.define("CHANNEL_CONSTANTS", std::ssize(problem.channel_constants));
  if (problem.prologue.empty()) return;
  std::string arguments;
  for (int i = 1; i < problem.prologue.inputs; ++i) arguments += join(", constants[", i - 1, "][lane]");
  source.define("PROLOGUE(x, constants, lane)", join("prologue(x", arguments, ")"));
  source.prelude += program_source("prologue", problem.prologue, std::vector(problem.prologue.inputs, DType::f32));
}

Source source_of(const Problem& problem, const Chunking& chunking, const HopperTile& tile) {
  Source source = gemm_source("gemm_hopper.cuh", problem, tile.patch_x == 0);
  define_chunking(source, problem, chunking);
  const std::int64_t last_channels = problem.summed_channels() - (chunking.chunks - 1) * chunking.channels;
  source.define("LAST_SLICES", divide_up(last_channels * problem.element_bytes(), 32));
  source.define("GROUPS", tile.groups).define("BLOCKS", tile.blocks).define("BN", tile.columns);
  source.define("ALTERNATE", tile.alternate).define("RESIDENT", tile.resident).define("PATCH_X", tile.patch_x);
  source.define("SPLIT", tile.split).define("PAIR", tile.pair).define("POOLED", !problem.pool.empty());
  source.define("PIXEL_STAGES", tile.pixel_stages).define("WEIGHT_STAGES", tile.weight_stages);
  source.define("THREADS", tile.threads()).define("RESIDENT_BLOCKS", tile.sharing);
  source.define("WIDE_REGISTERS", tile.wide_registers).define("EARLY_ITEMS", tile.early_items);
  define_wgmma(source, problem.element(), tile.columns, false);
  define_prologue(source, problem);
  return source;
}

Binder binder_of(const ProblemHandle& problem, const HopperTile& tile, const ModuleHandle& module) {
  const Chunking chunking(*problem, widest_row);
  const Launch shape{.module = module,
                     .grid = {static_cast<unsigned>(tile.clusters * tile.split * tile.pair), 1, 1},
                     .block = {static_cast<unsigned>(tile.threads()), 1, 1},
                     .shared_bytes = static_cast<unsigned>(tile.shared_bytes)};
  return [=](const Addresses& at) {
    const void* weights = at.packings[0].get();
    const Term& term = problem->main;
    Schedule schedule{static_cast<std::uint32_t>(tile.row_tiles), runs_backwards(at),
                      static_cast<std::int32_t>(term.y.pad_begin), static_cast<std::int32_t>(term.x.pad_begin)};
    if (tile.patch_x != 0) {
      schedule.across = Divisor(divide_up(term.x.output, tile.patch_width()));
      schedule.down = Divisor(divide_up(term.y.output, tile.patch_height()));
    }
    const TensorMap input = map_of(*problem, term, chunking, tile, at);
    std::vector launches{shape};
    Launch& launch = launches[0];
    launch.arguments.reserve(most_gemm_arguments);
    launch.add(input, problem->shortcut ? map_of(*problem, *problem->shortcut, chunking, tile, at) : input, weights,
               at.packings[1].get(), at.packings[2].get(), schedule);
    launch.arguments.push_back(destination_of(*problem, at, tile.patch_x == 0));
    launch.add(term_input(*problem, term, at), Span{});
    launch.weights = {weights, chunking.steps * problem->columns * chunking.row_bytes};
    launch.prefetches = true;
    return launches;
  };
}

std::shared_ptr<const Kernel> make(const ProblemHandle& problem, const HopperTile& tile, const Toolkit& toolkit) {
  const Chunking chunking(*problem, widest_row);
  const ModuleHandle module = toolkit.device->module(source_of(*problem, chunking, tile));
  const auto binder_for = [=, device = toolkit.device](const ProblemHandle& sized) -> Binder {
    const bool suits = suits_hopper(*sized, device->properties()) &&
                       (tile.patch_x == 0 || suits_patches(sized->main.y, sized->main.x));
    return suits ? binder_of(sized, scheduled(tile, *sized, device->properties()), module) : nullptr;
  };
  return make_gemm_kernel(problem, tile.patch_x == 0, module,
                          {packed_rows(*problem, chunking, toolkit), packed_bias(*problem, toolkit),
                           packed_constants(*problem, chunking, toolkit)},
                          binder_for);
}

}  // namespace

void define_wgmma(Source& source, DType element, std::int64_t columns, bool from_registers) {
  std::string sums;
  std::string operands;
  for (std::int64_t i = 0; i < columns / 2; ++i) {
    const std::string number = std::to_string(i);
    sums.append(i > 0 ? ",%" : "%").append(number);
    operands.append(i > 0 ? "," : "").append("\"+f\"(d[").append(number).append("])");
  }
  const auto at = [&](int index) { return join("%", columns / 2 + index); };
  const bool halves = element == DType::f16;
  const std::string setup = join("{ .reg .b64 a, b; mov.b64 b, {", at(0), ",", at(1), "}; ",
                                 from_registers ? "" : join("mov.b64 a, {", at(2), ",", at(3), "}; "));
  const std::string left = from_registers ? join("{", at(2), ",", at(3), ",", at(4), ",", at(5), "}") : "a";
  const char* untransposed = !halves ? "" : from_registers ? ", 0" : ", 0, 0";
  source.define(
      from_registers ? "WGMMA(d, a, b, b_shape)" : "WGMMA(d, a, a_shape, b, b_shape)",
      join("asm volatile(\"", setup, "wgmma.mma_async.sync.aligned.m64n", columns,
           halves ? "k16.f32.f16.f16" : "k8.f32.tf32.tf32", " {", sums, "}, ", left, ", b, 1, 1, 1", untransposed,
           "; }\" : ", operands, R"( : "r"(b), "r"(b_shape), )",
           from_registers ? R"x("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])))x" : R"x("r"(a), "r"(a_shape)))x"));
}

bool suits_hopper(const Problem& problem, const Properties& device) {
  // The limits of an im2col tensor map.
  const auto fits = [](const WindowAxis& axis) {
    return axis.stride <= 8 && axis.pad_begin >= 0 && axis.pad_begin <= 127 && std::abs(upper_corner(axis)) <= 127 &&
           (axis.kernel - 1) * axis.dilation < 255;
  };
  return device.tier == Tier::hopper && !Chunking::folds_taps(problem) && problem.precision != Precision::fp32 &&
         fits(problem.main.y) && fits(problem.main.x);
}

bool suits_patches(const WindowAxis& y, const WindowAxis& x) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.stride == 1 && (axis.kernel - 1) * axis.dilation <= 8 && axis.pad_begin <= 8 &&
           std::abs(upper_corner(axis)) <= 8;
  };
  return fits(y) && fits(x) && y.kernel * x.kernel > 1 && y.kernel * x.kernel <= 25;
}

std::vector<Candidate> hopper_candidates(const ProblemHandle& problem, const Toolkit& toolkit) {
  std::vector<Candidate> candidates;
  const std::vector<HopperTile> tiles = hopper_tiles(*problem, Chunking(*problem, widest_row), toolkit.properties());
  candidates.reserve(tiles.size());
  for (const HopperTile& tile : tiles) {
    candidates.push_back({.name = tile.name(),
                          .cost = tile.cost,
                          .make = [=, &toolkit] { return make(problem, tile, toolkit); },
                          .needs_timing = tile.needs_timing});
  }
  return candidates;
}

}  // namespace ferrule::cuda
