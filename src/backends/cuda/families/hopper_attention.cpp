// The host's side of kernels/hopper_attention.cuh.
#include <algorithm>

#include "backends/cuda/families/attention.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/wgmma.hpp"
#include "backends/cuda/program_source.hpp"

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

/// The keys of the longest step that the registers hold.
std::int64_t step_of(const Step& step) {
  const AttentionSizes sizes(step);
  const std::int64_t widest = std::max(sizes.depth, sizes.width);
  const std::int64_t whole = round_up(sizes.keys, 16);
  if (whole <= (widest > 64 || step.has_input(3) ? 128 : 208)) return whole;
  return widest > 64 && step.has_input(3) ? 64 : 128;
}

/// How the kernel's blocks share a step's queries, with `groups` warp groups each.
struct Schedule {
  static constexpr std::int64_t spare_bytes = 1024 + 128;

  std::int64_t groups;
  std::int64_t keys;
  Shape tiles;
  std::int64_t items;
  std::int64_t rounds;
  std::int64_t steps;
  std::int64_t stage_bytes;
  std::int64_t stages;
};

/// Nothing if the kernel does not suit the step.
std::optional<Schedule> schedule_of(const Step& step, std::int64_t groups, const Properties& properties) {
  const AttentionSizes sizes(step);
  if (std::max(sizes.depth, sizes.width) > 128 || (groups > 1 && sizes.queries <= 64)) return std::nullopt;
  const DType stored = step.epilogue.empty() ? step.inputs[0].layout.dtype : step.outputs[0].model_dtype;
  if (!satisfies(step.outputs[0].layout, {Form::lines, 8, stored})) return std::nullopt;
  for (const std::size_t input : {0, 1, 2}) {
    const Layout& layout = step.inputs[input].layout;
    for (const int axis : {0, 1, 2}) {
      if (layout.shape[axis] > 1 && layout.strides[axis] <= 0) return std::nullopt;
    }
  }
  Schedule made{.groups = groups, .keys = step_of(step), .tiles = step.outputs[0].shape()};
  made.tiles[2] = divide_up(sizes.queries, 64 * groups);
  made.items = sizes.heads * made.tiles[2];
  made.rounds = divide_up(made.items, properties.multiprocessors);
  made.steps = divide_up(sizes.keys, made.keys);
  made.stage_bytes =
      128 * (divide_up(sizes.depth, panel) * (64 * groups + made.keys) + divide_up(sizes.width, panel) * made.keys);
  made.stages = std::min({made.rounds * made.steps, std::int64_t{4},
                          (properties.shared_bytes - Schedule::spare_bytes) / made.stage_bytes});
  return made.stages > 0 ? std::optional(made) : std::nullopt;
}

Recipe recipe_of(const Step& step, const Schedule& schedule) {
  const auto& [groups, keys, tiles, items, rounds, steps, stage_bytes, stages] = schedule;
  Recipe recipe("hopper_attention.cuh");
  const DType half = step.inputs[0].layout.dtype;
  recipe.define("HALF", storage_type(half)).define("QUANTISES", step.epilogue.empty() ? 0 : 1);
  recipe.code([half, columns = keys] {
    return Wgmma{.a = half, .b = half, .n = columns, .a_in_registers = true}.source("Score") +
           Wgmma{.a = half, .b = half, .n = panel, .a_in_registers = true, .transposes_b = true}.source("Blend");
  });
  recipe.define("TAKES_TURNS", groups > 1 && keys == 128 ? 1 : 0);
  recipe.define("GROUPS", groups).define("STEP", keys).define("SLOTS", stages);
  recipe.define("ONE_STEP", keys == round_up(AttentionSizes(step).keys, 16) ? 1 : 0);
  for (const std::size_t input : {0, 1, 2}) {
    recipe.derive([input, layout = step.inputs[input].layout, rows = input == 0 ? 64 * groups : keys](
                      const Addresses& at) { return map_of(layout, rows, at.inputs[input]); });
  }
  const bool may_be_causal = step.has_input(5) && step.inputs[5].shape().rank() > 1 && step.inputs[5].shape()[-2] > 1;
  recipe.sweep("SPACE", tiles, may_be_causal ? Shape{2, 0, 1} : axis_range(0, 3));
  pass_scoring(recipe, step, 2);
  recipe.result(step.epilogue, results_of(step), {3, 8});
  recipe.grid(divide_up(items, rounds), 128 * (groups + 1)).shared_bytes(stages * stage_bytes + Schedule::spare_bytes);
  return recipe;
}

double cost_of(const Step& step, const Schedule& schedule, const Properties& properties) {
  const AttentionSizes sizes(step);
  const auto work = static_cast<double>(schedule.keys * (sizes.depth + sizes.width + 128) * (schedule.groups + 2));
  const double each = 0.3 + static_cast<double>(schedule.steps) * (0.2 + work / 200e3);
  return std::max(2.5 + static_cast<double>(schedule.rounds) * each, 0.9 * moving_time(step, properties));
}

}  // namespace

std::vector<Candidate> hopper_attention_candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  std::vector<Candidate> all;
  for (const std::int64_t groups : {1, 2}) {
    const std::optional<Schedule> schedule =
        properties.tier == Tier::hopper ? schedule_of(step, groups, properties) : std::nullopt;
    if (!schedule) continue;
    const auto write = [groups, keys = schedule->keys, &properties](const Step& own) {
      const std::optional<Schedule> resized = schedule_of(own, groups, properties);
      return resized && resized->keys == keys ? std::optional(recipe_of(own, *resized)) : std::nullopt;
    };
    all.push_back(offer_resizable(join("wgmma", groups, "_", schedule->keys), cost_of(step, *schedule, properties),
                                  toolkit, step, write));
    // A step as long as the sequence would otherwise be compiled anew for many lengths.
    all.back().needs_timing = schedule->keys != 64 && schedule->keys != 128;
  }
  return all;
}

}  // namespace ferrule::cuda
