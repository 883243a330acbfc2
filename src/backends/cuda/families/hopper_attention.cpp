// The host's side of kernels/hopper_attention.cuh.
#include <algorithm>

#include "backends/cuda/families/attention.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/wgmma.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::int64_t panel = 64;

/// Its boxes are `rows` of one panel of one head.
TensorMap map_of(const Layout& layout, std::int64_t rows, void* address) {
  std::array<std::uint64_t, 4> extents{};
  std::array<std::uint64_t, 4> strides{};
  for (int i = 0; i < 4; ++i) {
    extents.at(i) = layout.shape[3 - i];
    strides.at(i) = layout.shape[3 - i] > 1 ? 2 * layout.strides[3 - i] : 2 * layout.shape[3];
  }
  const std::array<std::uint32_t, 4> box = {panel, static_cast<std::uint32_t>(rows), 1, 1};
  const std::array<std::uint32_t, 4> steps = {1, 1, 1, 1};
  constexpr int swizzle_128_bytes = 3;
  const Driver& calls = driver();
  TensorMap map{};
  check(calls.encode_tiled(&map, cu::tensor_map_data_type_float16, 4, address, extents.data(), &strides[1], box.data(),
                           steps.data(), 0, swizzle_128_bytes, cu::tensor_map_l2_promotion_l2_128b, 0),
        "describe a tensor");
  mend_tensor_map(map, 2 * (span_of(layout) - layout.offset));
  return map;
}

std::optional<Candidate> candidate(const Step& step, std::int64_t groups, std::int64_t keys, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const AttentionSizes sizes(step);
  Shape tiles = step.outputs[0].shape();
  tiles[2] = divide_up(sizes.queries, 64 * groups);
  const std::int64_t items = sizes.heads * tiles[2];
  const std::int64_t rounds = divide_up(items, properties.multiprocessors);
  const std::int64_t steps = divide_up(sizes.keys, keys);
  const std::int64_t stage =
      128 * (divide_up(sizes.depth, panel) * (64 * groups + keys) + divide_up(sizes.width, panel) * keys);
  constexpr std::int64_t spare = 1024 + 128;
  const std::int64_t stages = std::min({rounds * steps, std::int64_t{4}, (properties.shared_bytes - spare) / stage});
  if (stages == 0) return std::nullopt;

  const auto write = [=](const Step& own) {
    Recipe recipe("hopper_attention.cuh");
    recipe.code(Wgmma{.n = keys, .a_in_registers = true}.source("Score"));
    recipe.code(Wgmma{.n = panel, .a_in_registers = true, .transposes_b = true}.source("Blend"));
    recipe.define("GROUPS", groups).define("STEP", keys).define("SLOTS", stages);
    recipe.define("ONE_STEP", keys == round_up(sizes.keys, 16) ? 1 : 0);
    for (const std::size_t input : {0, 1, 2}) {
      recipe.derive([input, layout = own.inputs[input].layout, rows = input == 0 ? 64 * groups : keys](
                        const Addresses& at) { return map_of(layout, rows, at.inputs[input]); });
    }
    recipe.sweep("SPACE", tiles, axis_range(0, 3));
    pass_scoring(recipe, own, 2);
    recipe.view("OUTPUT", output_of(own, 0), {3, 8});
    recipe.grid(divide_up(items, rounds), 128 * (groups + 1)).shared_bytes(stages * stage + spare);
    return recipe;
  };

  const auto work = static_cast<double>(keys * (sizes.depth + sizes.width + 128) * (groups + 2));
  const double each = 0.3 + static_cast<double>(steps) * (0.2 + work / 200e3);
  const double cost = std::max(2.5 + static_cast<double>(rounds) * each, 0.9 * moving_time(step, properties));
  Candidate offered = offer_later(join("wgmma", groups, "_", keys), cost, toolkit, step, write);
  // A step as long as the sequence would otherwise be compiled anew for many lengths.
  offered.needs_timing = keys != 64 && keys != 128;
  return offered;
}

}  // namespace

std::vector<Candidate> hopper_attention_candidates(const Step& step, const Toolkit& toolkit) {
  const AttentionSizes sizes(step);
  const std::int64_t widest = std::max(sizes.depth, sizes.width);
  if (toolkit.properties().tier != Tier::hopper || widest > 128) return {};
  if (!satisfies(step.outputs[0].layout, {Form::lines, 8, DType::f16})) return {};
  for (const std::size_t input : {0, 1, 2}) {
    const Layout& layout = step.inputs[input].layout;
    for (const int axis : {0, 1, 2}) {
      if (layout.shape[axis] > 1 && layout.strides[axis] <= 0) return {};
    }
  }
  // The longest steps that the registers hold.
  const std::int64_t whole = round_up(sizes.keys, 16);
  const bool takes_whole = whole <= (widest > 64 || step.has_input(3) ? 128 : 208);
  const std::int64_t keys = takes_whole ? whole : widest > 64 ? 64 : 128;
  std::vector<Candidate> all;
  for (const std::int64_t groups : {1, 2}) {
    if (groups > 1 && sizes.queries <= 64) break;
    if (std::optional<Candidate> found = candidate(step, groups, keys, toolkit)) all.push_back(std::move(*found));
  }
  return all;
}

}  // namespace ferrule::cuda
