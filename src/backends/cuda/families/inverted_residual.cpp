#include "backends/cuda/families/inverted_residual.hpp"

#include <bit>

#include "backends/cuda/program_source.hpp"
#include "base/half.hpp"

namespace ferrule::cuda {
namespace {

using Slots = InvertedResidual;

ResidualSizes sizes_of(const Step& step) {
  const Shape& input = step.inputs[0].shape();
  const Shape& weights = step.inputs[Slots::depthwise_weights].shape();
  return {input[0],
          input[1],
          weights[0],
          step.has_input(Slots::project_weights) ? step.outputs[0].shape()[1] : 0,
          step.op.as<InvertedResidual>()->depthwise.axes(input, weights),
          step.has_input(Slots::expand_weights)};
}

/// Writes the kernel's Records.
class Packer {
 public:
  /// `constants` has the places of the step's inputs.
  Packer(const ResidualSizes& sizes, const std::vector<Constant>& constants) : sizes_(sizes) {
    for (const Constant& constant : constants)
      tensors_.push_back(constant ? constant.tensor().as(DType::f32) : Tensor());
    tensors_.resize(Slots::project_weights + 1);
  }

  Tensor pack() {
    const Tensor packed(DType::u16, {sizes_.slices() * sizes_.record_bytes() / 2});
    next_ = packed.values<std::uint16_t>().data();
    for (std::int64_t first = 0; first < sizes_.expanded; first += 16) add_record(first);
    FERRULE_ASSERT(next_ == packed.values<std::uint16_t>().data() + packed.count());
    return packed;
  }

 private:
  /// An element of an input seen as a matrix, or zero beyond its edges.
  float at(std::size_t input, std::int64_t row, std::int64_t column) const {
    const Tensor& tensor = tensors_[input];
    if (!tensor) return 0;
    const std::int64_t columns = tensor.count() / tensor.shape()[0];
    return row < tensor.shape()[0] && column < columns
               ? static_cast<const float*>(tensor.data())[row * columns + column]
               : 0;
  }

  /// Of 16 channels, the one in a column of a plane.
  static std::int64_t channel_at(std::int64_t plane, std::int64_t column, bool permuted = true) {
    return permuted ? column / 2 * 4 + 2 * plane + column % 2 : 8 * plane + column;
  }

  /// 16 filters by 16 terms.
  void add_fragments(std::size_t input, std::int64_t first_filter, std::int64_t first_term) {
    for (std::int64_t i = 0; i < 256; ++i) {
      const std::int64_t term = channel_at(i / 2 % 2, i / 8 % 4 * 2 + i % 2, sizes_.expands);
      *next_++ = float_to_f16(at(input, first_filter + channel_at(i / 4 % 2, i / 32), first_term + term));
    }
  }

  /// As the sums of two planes start.
  void add_bias(std::size_t input, std::int64_t first) {
    for (std::int64_t i = 0; i < 32; ++i) {
      const float bias = at(input, first + channel_at(i / 16, i / 4 % 4 * 2 + i % 2, sizes_.expands), 0);
      for (const std::uint16_t half : std::bit_cast<std::array<std::uint16_t, 2>>(bias)) *next_++ = half;
    }
  }

  void add_record(std::int64_t first) {
    for (std::int64_t term = 0; term < sizes_.terms(); ++term) add_fragments(Slots::expand_weights, first, 16 * term);
    if (sizes_.expands) add_bias(Slots::expand_weights + 1, first);
    for (std::int64_t filter = 0; filter < sizes_.filters; filter += 16)
      add_fragments(Slots::project_weights, filter, first);
    for (std::int64_t column = 0; column < 8; ++column) {
      for (std::int64_t i = 0; i < 2 * round_up(sizes_.taps(), 4); ++i) {
        const std::int64_t channel = first + channel_at(i / 2 % 2, column, sizes_.expands);
        *next_++ = float_to_f16(at(Slots::depthwise_weights, channel, i / 4 * 2 + i % 2));
      }
    }
    add_bias(Slots::depthwise_weights + 1, first);
  }

  ResidualSizes sizes_;
  std::vector<Tensor> tensors_;
  std::uint16_t* next_ = nullptr;
};

Place records_of(const Step& step, const ResidualSizes& sizes) {
  std::vector<Constant> constants(Slots::project_weights + 1);
  std::vector<Constant> present;
  std::string name = "inverted residual";
  for (std::size_t input = 1; input < constants.size(); ++input) {
    if (!step.has_input(input)) continue;
    present.push_back(constants[input] = step.inputs[input].constant);
    name += join(" ", input);
  }
  return Place::packed(name, present, [sizes, constants] { return Packer(sizes, constants).pack(); });
}

/// Defines `name` as a macro that applies `program` to two floats and gives them as a pair of halves.
void define_activation(Recipe& recipe, std::string_view name, const Program& program) {
  const Elementwise only = program.instructions.size() == 1 ? program.instructions[0].operation : Elementwise{};
  if (only.function == Function::clamp && only.alpha <= only.beta) {
    const auto bits = [](double bound) { return float_to_f16(static_cast<float>(bound)); };
    recipe.define(join(name, "(a, b)"), join("clamped<", bits(only.alpha), ", ", bits(only.beta), ">(a, b)"));
    return;
  }
  const std::string function = join("activate_", name);
  recipe.code([=] { return program_source(function, program, std::array{DType::f32}); });
  recipe.define(join(name, "(a, b)"), join("pack_halves(", function, "(a), ", function, "(b))"));
}

Recipe recipe_of(const Step& step, const ResidualSizes& sizes, const ResidualTiling& tiling) {
  const InvertedResidual& op = *step.op.as<InvertedResidual>();
  Shape tiles = step.outputs[0].shape();
  tiles[1] = tiling.parts;
  tiles[2] = divide_up(tiles[2], tiling.tile_y);
  tiles[3] = divide_up(tiles[3], tiling.tile_x);
  Recipe recipe("inverted_residual.cuh");
  define_activation(recipe, "AFTER_EXPAND", op.after_expand);
  define_activation(recipe, "AFTER_DEPTHWISE", op.after_depthwise);
  recipe.define("CHANNELS", sizes.channels).define("EXPANDED", sizes.expanded).define("FILTERS", sizes.filters);
  recipe.define("PROJECTS", sizes.filters > 0 ? 1 : 0).define("TILE_Y", tiling.tile_y).define("TILE_X", tiling.tile_x);
  recipe.define("TEAM_WARPS", tiling.team_warps).define("TEAMS", tiling.teams).define("PARTS", tiling.parts);
  recipe.define("ROUNDS", tiling.rounds).define("PITCH", tiling.pitch).define("RESIDENT", tiling.resident);
  recipe.define("INPUT_TILES", tiling.input_tiles).define("OUTPUT_TILES", tiling.output_tiles);
  recipe.define("EXPANDS", sizes.expands ? 1 : 0).define("SPAN_Y", tiling.span_y).define("SPAN_X", tiling.span_x);
  recipe.sweep("SPACE", tiles, {0, 2, 3});
  pass_window(recipe, sizes.axes);
  const Shape filters{std::max<std::int64_t>(sizes.filters, 1)};
  const std::size_t bias = Slots::project_weights + 1;
  recipe.view("INPUT", input_of(step, 0), {1, 4}).pointer(records_of(step, sizes));
  recipe.pointer(packed_as(step.has_input(bias) ? step.inputs[bias].constant : Constant(Tensor(DType::f32, filters)),
                           dense_layout({DType::f32, filters}))
                     .place);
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
  stated.inputs[0] = {Form::pixels, 8, DType::f16};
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
