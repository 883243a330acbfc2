#include "backends/cuda/families/inverted_residual.hpp"

#include "backends/cuda/program_source.hpp"
#include "base/half.hpp"

namespace ferrule::cuda {
namespace {

std::optional<Elementwise> only_clamp(const Program& program) {
  const Elementwise only = program.instructions.size() == 1 ? program.instructions[0].operation : Elementwise{};
  return only.function == Function::clamp && only.alpha <= only.beta ? std::optional(only) : std::nullopt;
}

using enum InvertedResidual::Layer;

ResidualSizes sizes_of(const Step& step) {
  const Shape& input = step.inputs[0].shape();
  const Shape& weights = step.inputs[InvertedResidual::weights_of(depthwise)].shape();
  return {input[0],
          input[1],
          weights[0],
          step.has_input(InvertedResidual::weights_of(project)) ? step.outputs[0].shape()[1] : 0,
          step.op.as<InvertedResidual>()->axes(input, weights),
          step.has_input(InvertedResidual::weights_of(expand)),
          is_code(step.inputs[0].model_dtype)};
}

/// Defines `name` as a macro that applies `program` to two floats and gives them as a pair of halves.
void define_activation(Recipe& recipe, std::string_view name, const Program& program) {
  if (const std::optional<Elementwise> clamp = only_clamp(program)) {
    const auto bits = [](double bound) { return float_to_f16(static_cast<float>(bound)); };
    recipe.define(join(name, "(a, b)"), join("clamped<", bits(clamp->alpha), ", ", bits(clamp->beta), ">(a, b)"));
    return;
  }
  const std::string function = join("activate_", name);
  recipe.code([=] { return program_source(function, program, std::array{DType::f32}); });
  recipe.define(join(name, "(a, b)"), join("pack_halves(", function, "(a), ", function, "(b))"));
}

/// Bounded values can spread only a NaN between the channels of a pixel, which the projection does anyway.
bool needs_probe(const InvertedResidual& op, const ResidualSizes& sizes) {
  constexpr double largest_half = 65504;
  const std::optional<Elementwise> bounds = only_clamp(op.after_expand);
  return !sizes.expands || sizes.filters == 0 || !bounds || std::max(-bounds->alpha, bounds->beta) > largest_half ||
         !only_clamp(op.after_depthwise);
}

void define_products(Recipe& recipe, const Step& step, const ResidualSizes& sizes) {
  const InvertedResidual& op = *step.op.as<InvertedResidual>();
  recipe.define("IS_QUANTISED", sizes.is_quantised ? 1 : 0).define("SUM", sizes.is_quantised ? "i32" : "f32");
  recipe.define("HAS_STARTS", !sizes.is_quantised || op.zero_point(project) != 0 ? 1 : 0);
  if (!sizes.is_quantised) {
    define_activation(recipe, "AFTER_EXPAND", op.after_expand);
    define_activation(recipe, "AFTER_DEPTHWISE", op.after_depthwise);
    recipe.define("NEEDS_PROBE", needs_probe(op, sizes) ? 1 : 0);
    return;
  }
  const auto type_after = [&](const Program& program) {
    return storage_type(program.empty() ? step.inputs[0].model_dtype : program.instructions.back().dtype);
  };
  recipe.define("EXPANDED_CODE", type_after(op.after_expand)).define("FILTERED_CODE", type_after(op.after_depthwise));
  recipe.define("INPUT_ZERO", op.zero_point(expand)).define("EXPANDED_ZERO", op.zero_point(depthwise));
  recipe.program("after_expand", op.after_expand, {DType::f32})
      .program("after_depthwise", op.after_depthwise, {DType::f32});
}

Recipe recipe_of(const Step& step, const ResidualSizes& sizes, const ResidualTiling& tiling) {
  Shape tiles = step.outputs[0].shape();
  tiles[1] = tiling.parts;
  tiles[2] = divide_up(tiles[2], tiling.tile_y);
  tiles[3] = divide_up(tiles[3], tiling.tile_x);
  Recipe recipe("inverted_residual.cuh");
  define_products(recipe, step, sizes);
  recipe.define("CHANNELS", sizes.channels).define("EXPANDED", sizes.expanded).define("FILTERS", sizes.filters);
  recipe.define("PROJECTS", sizes.filters > 0 ? 1 : 0).define("TILE_Y", tiling.tile_y).define("TILE_X", tiling.tile_x);
  recipe.define("TEAM_WARPS", tiling.team_warps).define("TEAMS", tiling.teams).define("PARTS", tiling.parts);
  recipe.define("ROUNDS", tiling.rounds).define("PITCH", tiling.pitch).define("RESIDENT", tiling.resident);
  recipe.define("INPUT_TILES", tiling.input_tiles).define("OUTPUT_TILES", tiling.output_tiles);
  recipe.define("EXPANDS", sizes.expands ? 1 : 0).define("SPAN_Y", tiling.span_y).define("SPAN_X", tiling.span_x);
  recipe.sweep("SPACE", tiles, {0, 2, 3});
  pass_window(recipe, sizes.axes);
  recipe.view("INPUT", input_of(step, 0), {1, 8 / sizes.element_bytes()});
  recipe.pointer(records_of(step, sizes)).pointer(projection_table_of(step, sizes));
  recipe.result(step.epilogue, results_of(step), {1, 4});
  recipe.grid(tiles.count(), 32 * tiling.teams * tiling.team_warps).shared_bytes(tiling.shared_bytes);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  std::vector<Candidate> all;
  for (const ResidualTiling& tiling : likely_tilings(sizes_of(step), toolkit.properties())) {
    const auto write = [tiling, &toolkit](const Step& own) {
      const ResidualSizes sizes = sizes_of(own);
      const std::optional<ResidualTiling> fitted = tiling_for(tiling, sizes, toolkit.properties());
      return fitted ? std::optional(recipe_of(own, sizes, *fitted)) : std::nullopt;
    };
    all.push_back(offer_resizable(
        join("fused", tiling.tile_y, "x", tiling.tile_x, "_", tiling.teams, "x", tiling.team_warps, "_", tiling.parts),
        tiling.cost, toolkit, step, write));
  }
  return all;
}

Candidate general(const Step& step, const Toolkit& toolkit) {
  const ResidualSizes sizes = sizes_of(step);
  const std::vector<ResidualTiling> tilings = likely_tilings(with_large_image(sizes), toolkit.properties());
  if (tilings.empty()) return candidates(step, toolkit).at(0);
  return offer("general", 0, toolkit, {recipe_of(step, sizes, tilings[0])});
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<InvertedResidual>() || !is_countable(step)) return std::nullopt;
  Needs stated{.inputs = std::vector<Need>(step.inputs.size(), {Form::packed}),
               .outputs = {{.preferred = Form::pixels}}};
  const ResidualSizes sizes = sizes_of(step);
  stated.inputs[0] = {Form::pixels, sizes.expands ? 8 : 16 / sizes.element_bytes(),
                      sizes.is_quantised ? step.inputs[0].model_dtype : DType::f16};
  return stated;
}

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .general = general,
                                         .rewrite = fuse_inverted_residuals,
                                         .priority = 9,
                                         .name = "inverted residual"});

}  // namespace
}  // namespace ferrule::cuda
