// The host's side of kernels/decoding_attention.cuh.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/families/attention.hpp"
#include "ops/attention.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::int64_t threads = 256;
/// Each query reads the cache for itself, so more are better off as rows of the tensor cores.
constexpr std::int64_t most_queries = 4;

enum class Stage : std::uint8_t { whole, parts, merges };

std::int64_t lanes_of(const AttentionSizes& sizes) { return std::gcd(std::gcd(sizes.depth, sizes.width), 8); }

/// At least 8 lanes, so that a block has few softmaxes to merge.
std::int64_t team_of(const AttentionSizes& sizes) {
  const std::int64_t packets = std::max(sizes.depth, sizes.width) / lanes_of(sizes);
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(packets, 8)));
}

bool suits(const Step& step) {
  const AttentionSizes sizes(step);
  return sizes.queries <= most_queries && sizes.keys > 0 && sizes.depth > 0 && team_of(sizes) <= 32;
}

Recipe recipe_of(const Step& step, std::int64_t share, Stage stage) {
  const AttentionSizes sizes(step);
  Recipe recipe("decoding_attention.cuh");
  recipe.define("TEAM", team_of(sizes)).define("PARTS", stage == Stage::parts ? 1 : 0);
  recipe.define("MERGES", stage == Stage::merges ? 1 : 0);
  recipe.space("SPACE", step.outputs[0].shape(), axis_range(0, 3));
  recipe.pass(static_cast<std::int32_t>(share)).pointer({Place::Kind::scratch});
  pass_scoring(recipe, step, 1);
  std::size_t input = 0;
  for (const char* name : {"QUERIES", "KEYS", "VALUES"})
    recipe.view(name, input_of(step, input++), {3, lanes_of(sizes)});
  recipe.result(step.epilogue, results_of(step), {3, 1});
  recipe.grid(sizes.heads * sizes.queries, threads, stage == Stage::parts ? divide_up(sizes.keys, share) : 1);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const AttentionSizes sizes(step);
  const std::int64_t rows = sizes.heads * sizes.queries;
  const std::int64_t keys_a_round = 4 * threads / team_of(sizes);
  const std::int64_t resident = std::int64_t{2} * properties.multiprocessors;
  // A round of loads takes about a microsecond.
  const auto cost = [&](std::int64_t share) {
    const std::int64_t waves = divide_up(rows * divide_up(sizes.keys, share), resident);
    return std::max(2 + static_cast<double>(waves * divide_up(share, keys_a_round)), moving_time(step, properties));
  };
  std::vector<Candidate> all;
  all.push_back(offer_resizable("decode", cost(sizes.keys), toolkit, step, [](const Step& own) {
    return suits(own) ? std::optional(recipe_of(own, AttentionSizes(own).keys, Stage::whole)) : std::nullopt;
  }));
  const std::int64_t wanted_parts = std::min<std::int64_t>(resident / rows, 64);
  if (wanted_parts < 2 || sizes.keys <= 3 * keys_a_round) return all;
  const std::int64_t share = round_up(divide_up(sizes.keys, wanted_parts), keys_a_round);
  const std::int64_t floats = rows * divide_up(sizes.keys, share) * (sizes.width + 2);
  all.push_back(offer("decode_split", cost(share) + 2, toolkit,
                      {recipe_of(step, share, Stage::parts), recipe_of(step, share, Stage::merges)},
                      floats * std::int64_t{sizeof(float)}));
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Attention>() || !is_single(step.inputs[0].model_dtype) || !is_countable(step)) return std::nullopt;
  if (!suits(step)) return std::nullopt;
  return Needs{.outputs = {{.preferred = Form::dense}}};
}

const bool registered =
    register_family({.needs = needs, .candidates = candidates, .priority = 6, .name = "decoding attention"});

}  // namespace
}  // namespace ferrule::cuda
