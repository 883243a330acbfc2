// The host's side of kernels/gemm/hopper_kernel.cuh.
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/hopper_tiles.hpp"
#include "backends/cuda/gemm/settings.hpp"
#include "backends/cuda/gemm/wgmma.hpp"
#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

/// Where the last window starts, relative to the last input.
std::int64_t upper_corner(const WindowAxis& axis) {
  return (axis.output - 1) * axis.stride - axis.pad_begin - (axis.input - 1);
}

TensorMap map_of(const Problem& problem, const Term& term, const KBlocking& blocking, const HopperTile& tile,
                 const Addresses& addresses) {
  const auto wide = [](auto... numbers) { return std::array{static_cast<std::uint64_t>(numbers)...}; };
  const auto narrow = [](auto... numbers) { return std::array{static_cast<std::uint32_t>(numbers)...}; };
  const Driver& calls = driver();
  void* address = addresses.inputs[term.input];
  const int type = problem.element_bytes() == 1   ? cu::tensor_map_data_type_uint8
                   : problem.element_bytes() == 2 ? cu::tensor_map_data_type_float16
                   : problem.splits_operands      ? cu::tensor_map_data_type_float32
                                                  : cu::tensor_map_data_type_tfloat32;
  const int swizzle = std::countr_zero(static_cast<unsigned>(blocking.bytes / 16));
  const int promotion = cu::tensor_map_l2_promotion_l2_128b;
  const std::int64_t pitch = problem.pitch(term) * problem.element_bytes();
  const std::int64_t plane = pitch * term.x.input * term.y.input;
  // A map of images leaves out the last of each list.
  const unsigned rank = term.is_volume() ? 5 : 4;
  const auto extents = wide(term.channels(), term.x.input, term.y.input,
                            term.is_volume() ? term.z.input : problem.images(), problem.images());
  const auto strides = wide(pitch, pitch * term.x.input, plane, plane * term.z.input);
  const auto ones = narrow(1, 1, 1, 1, 1);
  TensorMap map{};
  Result result = 0;
  if (tile.is_patch()) {
    const auto box = narrow(blocking.elements, tile.box_width(term), tile.box_height(term), 1, 1);
    result = calls.encode_tiled(&map, type, rank, address, extents.data(), strides.data(), box.data(), ones.data(), 0,
                                swizzle, promotion, 0);
  } else if (term.is_matrix()) {
    result = calls.encode_tiled(&map, type, 2, address, wide(term.channels(), problem.rows()).data(), strides.data(),
                                narrow(blocking.elements, tile.rows()).data(), ones.data(), 0, swizzle, promotion, 0);
  } else {
    const auto corner = [](auto... numbers) { return std::array{static_cast<int>(numbers)...}; };
    const auto lower = corner(-term.x.pad_begin, -term.y.pad_begin, -term.z.pad_begin);
    const auto upper = corner(upper_corner(term.x), upper_corner(term.y), upper_corner(term.z));
    const auto steps = narrow(1, term.x.stride, term.y.stride, term.z.stride, 1);
    const auto box = narrow(blocking.elements, tile.rows());
    result = calls.encode_im2col(&map, type, rank, address, extents.data(), strides.data(), lower.data(), upper.data(),
                                 box[0], box[1], steps.data(), 0, swizzle, promotion, 0);
  }
  check(result, "describe a tensor");
  mend_tensor_map(map, strides[3] * extents[4]);
  return map;
}

Source source_of(const Problem& problem, const KBlocking& blocking, const HopperTile& tile) {
  GemmSettings settings("HopperSettings", problem, tile.tiling());
  settings.set_blocking(problem, blocking).set_epilogue(problem, tile.tiling(), tile.fragment_width);
  const std::int64_t last_channels = problem.summed_channels() - (blocking.blocks - 1) * blocking.elements;
  settings.set("last_k_slices", divide_up(last_channels, slice_elements(problem)));
  settings.set("schedule", tile.ping_pong ? "Schedule::ping_pong" : "Schedule::cooperative");
  settings.set("consumers", tile.consumers).set("mmas_m", tile.mmas_m).set("tile_n", tile.columns);
  settings.set("a_stages", tile.a_stages).set("b_stages", tile.b_stages).set("resident_b", tile.resident_b);
  settings.set("patch_squares_x", tile.patch_squares_x).set("pools", !problem.pool.empty());
  settings.set("split_k", tile.split_k).set("multicast", tile.multicast).set("blocks_per_sm", tile.blocks_per_sm);
  settings.set("consumer_registers", tile.consumer_registers).set("prefetched_fragments", tile.prefetched_fragments);
  if (problem.next) settings.set_next(problem, tile.tiling());
  const Wgmma mma = problem.splits_operands ? Wgmma{DType::bf16, DType::bf16, tile.columns, true}
                                            : Wgmma{problem.a_type, problem.b_type, tile.columns};
  settings.declare(mma.source("Mma")).set_type("Wgmma", "Mma");
  return settings.source("gemm/hopper_kernel.cuh")
      .define("CLUSTER_DIMS", tile.cluster() > 1 ? join("__cluster_dims__(", tile.cluster(), ", 1, 1)") : "");
}

Binder binder_of(const ProblemHandle& problem, const HopperTile& tile, const ModuleHandle& module) {
  const KBlocking blocking(*problem, hopper_k_block_bytes);
  const Launch shape{.module = module,
                     .grid = {static_cast<unsigned>(tile.clusters * tile.cluster()), 1, 1},
                     .block = {static_cast<unsigned>(tile.threads()), 1, 1},
                     .shared_bytes = static_cast<unsigned>(tile.shared_bytes)};
  return [=](const Addresses& at) {
    const Term& term = problem->main;
    GemmParams params = gemm_params(*problem, at, tile.tiling());
    params.scheduler.m_tiles = static_cast<unsigned>(tile.m_tiles);
    if (tile.is_patch()) {
      params.scheduler.patches_across = Divisor(divide_up(term.x.output, tile.patch_width()));
      params.scheduler.patches_down = Divisor(divide_up(term.y.output, tile.patch_height()));
      params.scheduler.patches_deep = Divisor(term.z.output);
    }
    const TensorMap input = map_of(*problem, term, blocking, tile, at);
    const TensorMap shortcut = problem->shortcut ? map_of(*problem, *problem->shortcut, blocking, tile, at) : input;
    std::vector launches{shape};
    launches[0].add(input, shortcut, params, Span{});
    launches[0].weights = {params.weights.b, blocking.all_b_bytes(*problem)};
    launches[0].prefetches = true;
    return launches;
  };
}

std::shared_ptr<const Kernel> make(const ProblemHandle& problem, const HopperTile& tile, const Toolkit& toolkit) {
  const KBlocking blocking(*problem, hopper_k_block_bytes);
  const ModuleHandle module = toolkit.device->module(source_of(*problem, blocking, tile));
  const auto binder_for = [=, device = toolkit.device](const ProblemHandle& sized) -> Binder {
    const bool suits =
        suits_hopper(*sized, device->properties()) && (!tile.is_patch() || suits_patches(sized->main.y, sized->main.x));
    return suits ? binder_of(sized, scheduled(tile, *sized, device->properties()), module) : nullptr;
  };
  return make_gemm_kernel(problem, tile.tiling(), blocking, module, binder_for, toolkit);
}

}  // namespace

bool suits_hopper(const Problem& problem, const Properties& device) {
  // The limits of an im2col tensor map.
  const auto fits = [most = problem.main.is_volume() ? 15 : 127](const WindowAxis& axis) {
    return axis.stride <= 8 && axis.pad_begin >= 0 && axis.pad_begin <= most && std::abs(upper_corner(axis)) <= most &&
           (axis.kernel - 1) * axis.dilation <= 2 * most;
  };
  return device.tier == Tier::hopper && !KBlocking::folds_taps(problem) &&
         (!problem.is_fp32() || problem.splits_operands) && fits(problem.main.z) && fits(problem.main.y) &&
         fits(problem.main.x);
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
  const std::vector<HopperTile> tiles =
      hopper_tiles(*problem, KBlocking(*problem, hopper_k_block_bytes), toolkit.properties());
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
