#include "ops/attention.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cuda/families/attention.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "graph/patch.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace ferrule::cuda {
namespace {

using Sizes = AttentionSizes;

/// The widest head that kernels/flash_attention.cuh takes.
constexpr std::int64_t widest_head = 160;

/// The parameters that both kernels take after their tiles.
void pass_operands(Recipe& recipe, const Step& step, std::int64_t most_lanes, std::int64_t mask_lanes) {
  pass_scoring(recipe, step, mask_lanes);
  std::size_t input = 0;
  for (const char* name : {"QUERIES", "KEYS", "VALUES"}) {
    const Bound operand = input_of(step, input++);
    recipe.view(name, operand, lanes_along(operand.layout, 3, most_lanes));
  }
  recipe.result(step.epilogue, results_of(step), {3, std::gcd(Sizes(step).width, most_lanes)});
}

constexpr std::int64_t plain_side = 64;

Shape plain_tiles(const Step& step) {
  Shape tiles = step.outputs[0].shape();
  for (const int axis : {2, 3}) tiles[axis] = divide_up(tiles[axis], plain_side);
  return tiles;
}

Recipe plain_recipe(const Step& step) {
  const Shape tiles = plain_tiles(step);
  Recipe recipe("plain_attention.cuh");
  recipe.sweep("SPACE", tiles, axis_range(0, 4)).grid(tiles.count(), 256);
  pass_operands(recipe, step, 4, 1);
  return recipe;
}

std::vector<Candidate> plain_candidates(const Step& step, const Toolkit& toolkit) {
  const Sizes sizes(step);
  const double terms =
      static_cast<double>(round_up(sizes.keys, plain_side)) * static_cast<double>(sizes.depth + plain_side);
  const double rows = static_cast<double>(plain_tiles(step).count() * plain_side);
  const double cost = 5 + terms / 1000 + issuing_time(2 * terms * rows, toolkit.properties());
  return {offer_resizable("plain", cost, toolkit, step, plain_recipe)};
}

std::optional<Needs> plain_needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Attention>() || !is_single(step.inputs[0].model_dtype) || !is_countable(step)) return std::nullopt;
  return Needs{.outputs = {{.preferred = Form::dense}}};
}

/// See kernels/flash_attention.cuh.
struct Block {
  std::int64_t groups = 4;
  std::int64_t splits = 1;
  std::int64_t step = 64;

  bool operator==(const Block&) const = default;
  std::int64_t warps() const { return groups * splits; }
  std::int64_t shared_bytes(const Sizes& sizes) const {
    const std::int64_t stages = sizes.keys > splits * step ? 2 : 1;
    const std::int64_t width = round_up(sizes.width, 16);
    return std::max(stages * splits * step * 2 * (round_up(sizes.depth, 16) + width + 16),
                    warps() * 16 * 4 * (width + 8));
  }
};

Recipe flash_recipe(const Step& step, const Block& block, std::int64_t mask_lanes) {
  const Sizes sizes(step);
  Shape tiles = step.outputs[0].shape();
  tiles[2] = divide_up(sizes.queries, 16 * block.groups);
  Recipe recipe("flash_attention.cuh");
  recipe.define("GROUPS", block.groups).define("SPLITS", block.splits).define("STEP", block.step);
  recipe.sweep("SPACE", tiles, axis_range(0, 3))
      .grid(sizes.heads * tiles[2], 32 * block.warps())
      .shared_bytes(block.shared_bytes(sizes));
  pass_operands(recipe, step, 8, mask_lanes);
  return recipe;
}

double flash_cost(const Sizes& sizes, const Block& block, const Properties& properties) {
  const std::int64_t blocks = sizes.heads * divide_up(sizes.queries, 16 * block.groups);
  // In microseconds: one warp's wait for its steps, and a multiprocessor's work for one block.
  const auto steps = static_cast<double>(divide_up(sizes.keys, block.splits * block.step));
  const auto bytes = static_cast<double>(2 * (sizes.depth + sizes.width));
  const double wait = steps * (0.3 + static_cast<double>(block.step) * bytes / 50e3);
  const double work =
      static_cast<double>(sizes.keys) * bytes * (1 / 100e3 + static_cast<double>(block.groups) / 150e3) +
      0.05 * static_cast<double>(block.warps());
  return 2 + wait + work * static_cast<double>(divide_up(blocks, properties.multiprocessors));
}

std::int64_t longest_step(const Sizes& sizes) { return sizes.depth + sizes.width > 160 ? 32 : 64; }

std::vector<Candidate> flash_candidates(const Step& step, const Toolkit& toolkit) {
  const Sizes sizes(step);
  const std::int64_t longest = longest_step(sizes);
  const std::int64_t tiles = divide_up(sizes.queries, 16);
  // The fewest groups that need no more blocks than 8 do.
  const std::int64_t even = std::max<std::int64_t>(divide_up(tiles, divide_up(tiles, 8)), 5);
  std::vector<Block> blocks;
  for (const Block block : {Block{4, 1, longest},
                            {even, 1, longest},
                            {2, 2, longest},
                            {2, 4, longest},
                            {1, 4, longest},
                            {1, 4, 32},
                            {2, 4, 32}}) {
    if (block.shared_bytes(sizes) <= toolkit.properties().shared_bytes && std::ranges::count(blocks, block) == 0)
      blocks.push_back(block);
  }
  const auto cost = [&](const Block& block) { return flash_cost(sizes, block, toolkit.properties()); };
  std::ranges::stable_sort(blocks, {}, cost);
  blocks.resize(std::min<std::size_t>(blocks.size(), 4));
  std::vector<Candidate> all;
  for (const Block& block : blocks) {
    const auto write = [block, &toolkit](const Step& own) {
      const bool fits = block.shared_bytes(Sizes(own)) <= toolkit.properties().shared_bytes;
      return fits ? std::optional(flash_recipe(own, block, 2)) : std::nullopt;
    };
    all.push_back(offer_resizable(join("flash", block.groups, "x", block.splits, "_", block.step), cost(block), toolkit,
                                  step, write));
  }
  for (Candidate& candidate : hopper_attention_candidates(step, toolkit)) all.push_back(std::move(candidate));
  return all;
}

Candidate general_flash(const Step& step, const Toolkit& toolkit) {
  return offer("general", 0, toolkit, {flash_recipe(step, {4, 1, longest_step(Sizes(step))}, 1)});
}

std::optional<Needs> flash_needs(const Step& step, const Properties& properties) {
  std::optional<Needs> stated = plain_needs(step, properties);
  if (!stated) return std::nullopt;
  const DType half = operand_type(step.inputs[0].model_dtype, step.precision);
  if (half == DType::f32 || !has_mma_sync(half, properties)) return std::nullopt;
  const Sizes sizes(step);
  const double scale = step.op.as<Attention>()->scale;
  if (sizes.depth % 8 != 0 || sizes.width % 8 != 0 || std::max(sizes.depth, sizes.width) > widest_head)
    return std::nullopt;
  if (!(scale > 1e-10 && scale < 1e10)) return std::nullopt;
  stated->inputs.assign(3, {Form::lines, 8, half});
  return stated;
}

/// Zeros bring a head's size to a multiple of 8. Unless the sequences are short, the tensor cores repay the copies.
bool pad_heads(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.op.is<Attention>() || node.keep_fp32 || graph.dtype(node.output()) > DType::f16) return false;
  const Shape result = graph.shape(node.output());
  if (!is_known(graph.extents(node.output())[3]) || !is_known(graph.extents(node.input(1))[3])) return false;
  const Shape keys = graph.shape(node.input(1));
  if ((keys[3] % 8 == 0 && result[3] % 8 == 0) || std::max(keys[3], result[3]) > widest_head) return false;
  if (result[2] < 32 || keys[2] < 32 || keys.count() == 0 || result.count() == 0) return false;
  Patch patch(graph, id);
  const auto list = [&](const Integers& values) { return patch.constant(integer_tensor(values)); };
  ValueIds inputs = node.inputs;
  for (ValueId& input : std::span(inputs.begin(), 3)) {
    const std::int64_t missing = round_up(graph.shape(input)[3], 8) - graph.shape(input)[3];
    if (missing > 0) input = patch.add(Pad{}, {input, list({0, 0, 0, 0, 0, 0, 0, missing})});
  }
  const ValueId padded = patch.add(node.op, inputs);
  return patch.commit({patch.add(Slice{}, {padded, list({0}), list({result[3]}), list({3}), list({1})})});
}

/// The kernels quantise their results, where a GEMM of codes reads those.
bool quantise_result(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* pointwise = node.op.as<Pointwise>();
  if (pointwise == nullptr || !is_code(graph.dtype(node.output())) || pointwise->program.empty()) return false;
  const Node* before = graph.producer(node.input(0));
  const auto is_scalar = [&](ValueId input) { return is_scalar_constant(graph, input); };
  if (before == nullptr || !before->op.is<Attention>() || graph.use_count(node.input(0)) != 1 ||
      graph.shape(node.output()) != graph.shape(node.input(0)) ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_scalar))
    return false;
  const Parts parts{
      before->op, before->inputs, pointwise->program, {node.inputs.begin() + 1, node.inputs.end()}, before->keep_fp32};
  Patch patch(graph, id);
  patch.absorb(*before);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

void rewrite(Graph& graph, const Rewriting& rewriting) {
  const DType half = operand_type(DType::f32, rewriting.precision);
  if (half != DType::f32 && has_mma_sync(half, rewriting.device)) apply_rules(graph, std::array{Rule(pad_heads)});
  apply_rules(graph, std::array{Rule(find_keys_in_reach)});
  apply_rules(graph, std::array{Rule(quantise_result)});
}

const bool registered =
    register_family({.needs = plain_needs, .candidates = plain_candidates, .name = "plain attention"}) &&
    register_family({.needs = flash_needs,
                     .candidates = flash_candidates,
                     .general = general_flash,
                     .rewrite = rewrite,
                     .priority = 5,
                     .name = "flash attention"});

}  // namespace

void pass_scoring(Recipe& recipe, const Step& step, std::int64_t mask_lanes) {
  struct Sequences {
    std::int32_t queries;
    std::int32_t keys;
    float scale;
  };
  const Sizes sizes(step);
  recipe.define("DEPTH", sizes.depth).define("WIDTH", sizes.width);
  recipe.pass(Sequences{static_cast<std::int32_t>(sizes.queries), static_cast<std::int32_t>(sizes.keys),
                        static_cast<float>(step.op.as<Attention>()->scale)});
  const bool masked = step.has_input(3);
  Bound mask = masked ? input_of(step, 3) : Bound{.layout = dense_layout({})};
  const Shape& shape = step.outputs[0].shape();
  mask.layout = broadcast(mask.layout, {shape[0], shape[1], sizes.queries, sizes.keys});
  recipe.define("MASKED", masked ? 1 : 0).define("MASK_HAS_ROWS", mask.layout.strides[2] != 0 ? 1 : 0);
  recipe.define("IS_NARROWED", masked && mask.layout.dtype != step.inputs[3].model_dtype ? 1 : 0);
  recipe.view("MASK", mask, lanes_along(mask.layout, 3, masked ? mask_lanes : 1));

  const bool selects = step.has_input(4);
  Bound visible = selects ? input_of(step, 4) : Bound{.layout = dense_layout({DType::boolean, {}})};
  visible.layout = broadcast(visible.layout, mask.layout.shape);
  recipe.define("SELECTS", selects ? 1 : 0)
      .view("VISIBLE", visible, lanes_along(visible.layout, 3, selects ? mask_lanes : 1));
  Bound reach = step.has_input(5) ? input_of(step, 5) : Bound{.layout = dense_layout({DType::i32, {}})};
  reach.layout = broadcast(reach.layout, {shape[0], shape[1], sizes.queries, 1});
  recipe.define("HAS_REACH", step.has_input(5) ? 1 : 0).view("REACH", reach, {3, 1});
  recipe.define("INFINITY_HIDES", step.op.as<Attention>()->infinity_hides ? 1 : 0);
  const Attention::Undefined undefined = step.op.as<Attention>()->undefined;
  recipe.define("HIDDEN_GIVES_ZEROS", undefined == Attention::Undefined::zeros_if_hidden ? 1 : 0);
  recipe.define("UNDEFINED_GIVES_ZEROS", undefined == Attention::Undefined::zeros ? 1 : 0);
}

}  // namespace ferrule::cuda
