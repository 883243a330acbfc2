#include "backends/cuda/gemm/packing.hpp"

#include <bit>
#include <cmath>

#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/weight_only.hpp"
#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

/// The tensor cores give lane q of a row the rows 2q and 2q + 1 of every 8 rows of B. So within a span, row
/// 8j + 2q + e holds column 2j + e of that lane's quarter.
std::int64_t row_of_column(std::int64_t column, std::int64_t span) {
  const std::int64_t within = column % (span / 4);
  return column / span * span + within / 2 * 8 + column % span / (span / 4) * 2 + within % 2;
}

/// One filter's weights for one tap, along the channels.
struct Run {
  std::int64_t column = 0;
  std::int64_t tap = 0;
  std::int64_t first = 0;
  std::int64_t stride = 0;
  /// How many of the summed channels come before its first.
  std::int64_t skipped = 0;
};

std::int64_t run_length(const Problem& problem, const Term& term) {
  return problem.bands ? problem.bands->group_channels : term.channels();
}

std::vector<Run> runs_of(const Problem& problem, const Term& term, const Filters& filters) {
  std::vector<Run> runs;
  const std::int64_t taps = term.taps();
  const std::optional<Bands>& bands = problem.bands;
  const WindowAxis& deep = problem.scatter_z;
  const WindowAxis& down = problem.scatter_y;
  const WindowAxis& across = problem.scatter_x;
  for (std::int64_t filter = 0; filter < filters.count; ++filter) {
    const std::int64_t column = filters.first_column + filter;
    if (problem.kind == Problem::Kind::matrix) {
      runs.push_back({column, 0, filter, filters.count});
    } else if (problem.kind == Problem::Kind::convolution) {
      const std::int64_t length = run_length(problem, term);
      const std::int64_t skipped = bands ? filter / bands->group_filters * length - bands->first_channel(column) : 0;
      for (std::int64_t tap = 0; tap < taps; ++tap)
        runs.push_back({column, tap, filter * length * taps + tap, taps, skipped});
    } else {
      const std::int64_t area = deep.kernel * down.kernel * across.kernel;
      for (std::int64_t element = 0; element < area; ++element) {
        const std::int64_t z = element / across.kernel / down.kernel;
        const std::int64_t y = element / across.kernel % down.kernel;
        const std::int64_t x = element % across.kernel;
        const std::int64_t phase =
            (z % deep.stride * down.stride + y % down.stride) * across.stride + x % across.stride;
        const std::int64_t line = z / deep.stride * term.y.kernel + y / down.stride;
        const std::int64_t tap = taps - 1 - (line * term.x.kernel + x / across.stride);
        runs.push_back({phase * problem.phase_columns + filter, tap, filter * area + element, filters.count * area});
      }
    }
  }
  return runs;
}

/// The tensor cores cut a float short, so TF32 weights are rounded here.
std::uint32_t round_to_tf32(std::uint32_t bits) {
  return (bits & 0x7F800000U) == 0x7F800000U ? bits : (bits + 0x1000U) & ~0x1FFFU;
}

template <class Word>
void pack_term(Word* target, const Problem& problem, const KBlocking& blocking, std::int64_t span, const Term& term,
               const Filters& filters) {
  const Tensor weights = filters.weights.tensor().as(problem.b_type);
  const auto* source = static_cast<const Word*>(weights.data());
  const std::vector<Run> runs = runs_of(problem, term, filters);
  constexpr std::int64_t piece = 16 / sizeof(Word);
  const bool folds = KBlocking::folds_taps(problem);
  const bool rounds = sizeof(Word) == 4 && problem.precision == Precision::tf32;
  const std::int64_t length = run_length(problem, term);
  const std::int64_t summed = problem.bands ? problem.bands->channels : length;
  for (std::int64_t first = 0; first < summed; first += blocking.elements) {
    for (const Run& run : runs) {
      const std::int64_t step =
          folds ? run.tap * piece / blocking.elements : first / blocking.elements * term.taps() + run.tap;
      const std::int64_t start = folds ? run.tap * piece % blocking.elements : 0;
      const std::int64_t row = step * problem.columns + row_of_column(run.column, span);
      const std::int64_t swizzle = row * blocking.bytes / 128 % (blocking.bytes / 16) * piece;
      Word* line = target + row * blocking.elements;
      const std::int64_t shift = run.skipped - first;
      const std::int64_t end = std::min(blocking.elements, shift + length);
      for (std::int64_t c = std::max<std::int64_t>(shift, 0); c < end; ++c) {
        const Word weight = source[run.first + (c - shift) * run.stride];
        line[(start + c) ^ swizzle] = rounds ? static_cast<Word>(round_to_tf32(weight)) : weight;
      }
    }
  }
}

template <class Word>
Tensor pack_rows(const Problem& problem, const KBlocking& blocking, std::int64_t span) {
  Tensor packed(dtype_of<Word>(), {(blocking.steps * problem.columns + widest_tile) * blocking.elements});
  auto* target = static_cast<Word*>(packed.data());
  for (const Filters& filters : problem.filters) {
    if (problem.shortcut && &filters == &problem.filters.back()) {
      pack_term(target + (blocking.steps - blocking.shortcut_blocks) * problem.columns * blocking.elements, problem,
                blocking, span, *problem.shortcut, filters);
    } else {
      pack_term(target, problem, blocking, span, problem.main, filters);
    }
  }
  return packed;
}

/// The high, middle and low bfloat16 parts of a weight times `split_scale`. They are rounded to the nearest, so that
/// the products which the kernels leave out have no bias. A weight too large for that gets a NaN, and then its own
/// bits.
std::array<std::uint32_t, 3> parts_of(float weight) {
  const auto bits = std::bit_cast<std::uint32_t>(weight);
  float rest = weight * split_scale;
  if (!(std::abs(rest) < 0x1p127F)) return {0x7FC0, bits >> 16, bits & 0xFFFF};
  std::array<std::uint32_t, 3> parts{};
  for (std::uint32_t& part : parts) {
    part = (std::bit_cast<std::uint32_t>(rest) + 0x8000U) >> 16;
    rest -= std::bit_cast<float>(part << 16);
  }
  return parts;
}

/// The rows of 32 floats that `pack_rows` has made, in the form that kernels/gemm/split_operands.cuh describes.
Tensor split_weights(const Tensor& rows) {
  const Tensor split = uninitialised_tensor({DType::u16, {3 * rows.count()}});
  const auto* source = static_cast<const float*>(rows.data());
  for (std::int64_t row = 0; row < rows.count() / 32; ++row, source += 32) {
    std::uint16_t* target = static_cast<std::uint16_t*>(split.data()) + row / 8 * 768 + row % 8 * 8;
    for (std::int64_t k = 0; k < 32; ++k) {
      const std::array parts = parts_of(source[k ^ row % 8 * 4]);
      for (std::int64_t part = 0; part < 3; ++part)
        target[part * 256 + k / 8 * 64 + k % 4 * 2 + k / 4 % 2] = static_cast<std::uint16_t>(parts[part]);
    }
  }
  return split;
}

/// A word of a core matrix's row has two channels of a tap if they are 16-bit floats, and all four if they are codes.
template <class Word>
Tensor pack_stem(const Problem& problem) {
  constexpr std::int64_t per_word = 4 / sizeof(Word);
  constexpr std::int64_t taps_per_step = 2 * per_word;
  const Tensor weights = problem.filters[0].weights.tensor().as(problem.b_type);
  Tensor packed(dtype_of<Word>(), {divide_up(problem.main.taps(), taps_per_step) * problem.columns * 8 * per_word});
  for (const Run& run : runs_of(problem, problem.main, problem.filters[0])) {
    const std::int64_t row = row_of_column(run.column, 32);
    const std::int64_t first =
        (run.tap / taps_per_step * problem.columns + row / 8 * 8) * 8 + row % 8 * 4 + run.tap % 4;
    for (std::int64_t c = 0; c < problem.main.channels(); ++c) {
      const std::int64_t matrix = c / per_word + run.tap % taps_per_step / 4;
      static_cast<Word*>(packed.data())[(first + matrix * 32) * per_word + c % per_word] =
          static_cast<const Word*>(weights.data())[run.first + c * run.stride];
    }
  }
  return packed;
}

std::vector<Constant> constants_of(const Problem& problem, Constant Filters::* which) {
  std::vector<Constant> constants;
  for (const Filters& filters : problem.filters) constants.push_back(filters.*which);
  return constants;
}

std::string arrangement_of(const Problem& problem) {
  std::string text = join(static_cast<int>(problem.kind), " ", problem.columns, " ", problem.scatter_z.stride, " ",
                          problem.scatter_y.stride, " ", problem.scatter_x.stride);
  for (const Filters& filters : problem.filters) text += join(" ", filters.first_column);
  if (problem.bands) text += join(" bands ", problem.bands->group_filters, " ", problem.bands->columns);
  return text;
}

/// A constant of `filters` for each column, with zeros for the others.
Reals by_column(const Problem& problem, const Filters& filters, const Constant& constant) {
  Reals columns(static_cast<std::size_t>(problem.columns + widest_tile));
  const Reals values = constant ? read_reals(constant.tensor()) : Reals();
  for (std::int64_t phase = 0; phase < problem.phases(); ++phase)
    std::ranges::copy(values, columns.begin() + filters.first_column + phase * problem.phase_columns);
  return columns;
}

Reals bias_of(const Problem& problem) {
  Reals sums(static_cast<std::size_t>(problem.columns + widest_tile));
  for (const Filters& filters : problem.filters)
    std::ranges::transform(sums, by_column(problem, filters, filters.bias), sums.begin(), std::plus());
  return sums;
}

/// Whether a tap lies inside the image, for the pixels of a `border_class` in kernels/gemm/quantised.cuh.
bool is_inside(std::int64_t tap, std::int64_t taps, std::int64_t border_class, std::int64_t most) {
  return tap >= border_class / (most + 1) && tap < taps - border_class % (most + 1);
}

/// For each class of pixel and each column, minus the zero point times the weights that lie inside the image.
Tensor zero_point_corrections(const Problem& problem, const PackedForm& form) {
  const Term& term = problem.main;
  const std::int64_t down = (form.border_taps_y + 1) * (form.border_taps_y + 1);
  const std::int64_t across = (form.border_taps_x + 1) * (form.border_taps_x + 1);
  const std::int64_t zero_point = problem.is_dynamic ? 1 : problem.zero_point;
  const Tensor table(DType::i32, {down * across * problem.columns + widest_tile});
  const std::span<std::int32_t> corrections = table.values<std::int32_t>();
  for (const Filters& filters : problem.filters) {
    const Tensor weights = filters.weights.tensor();
    const auto* codes = static_cast<const std::int8_t*>(weights.data());
    for (const Run& run : runs_of(problem, term, filters)) {
      std::int64_t sum = 0;
      for (std::int64_t c = 0; c < run_length(problem, term); ++c) sum += codes[run.first + c * run.stride];
      for (std::int64_t row = 0; row < down * across; ++row) {
        if (is_inside(run.tap / term.x.kernel, term.y.kernel, row / across, form.border_taps_y) &&
            is_inside(run.tap % term.x.kernel, term.x.kernel, row % across, form.border_taps_x))
          corrections[row * problem.columns + run.column] -= static_cast<std::int32_t>(zero_point * sum);
      }
    }
  }
  return table;
}

/// See `Initial` in kernels/gemm/config.cuh.
std::shared_ptr<const void> packed_initial(const Problem& problem, const PackedForm& form, const Toolkit& toolkit) {
  if (!problem.is_quantised()) return packed_bias(problem, toolkit);
  if (!problem.has_zero_point()) return nullptr;
  return toolkit.packed(join("gemm zero point ", arrangement_of(problem), " ", problem.zero_point, " ",
                             form.border_taps_y, " ", form.border_taps_x),
                        constants_of(problem, &Filters::weights),
                        [&] { return zero_point_corrections(problem, form); });
}

/// Of the weights as they are packed, so that a row's mean cancels. The data's gain ends the table.
std::shared_ptr<const void> packed_column_sums(const Problem& problem, const Toolkit& toolkit) {
  const Constant& weights = problem.filters[0].weights;
  return toolkit.packed(join("gemm column sums ", problem.b_type), std::array{weights, problem.data_gain}, [&] {
    Reals sums = weighted_rows(weights.tensor().as(problem.b_type), Reals(problem.main.channels(), 1));
    sums.resize(static_cast<std::size_t>(problem.columns + widest_tile));
    sums.push_back(read_reals(problem.data_gain.tensor())[0]);
    return real_tensor({DType::f32, {std::ssize(sums)}}, sums);
  });
}

std::shared_ptr<const void> packed_residual_gains(const Problem& problem, const Toolkit& toolkit) {
  return toolkit.packed("gemm gains", std::array{problem.residual_gains}, [&] {
    return real_tensor({DType::f32, {problem.columns + widest_tile}},
                       by_column(problem, problem.filters[0], problem.residual_gains));
  });
}

/// The ColumnScales of kernels/gemm/quantised.cuh, and then those of a shortcut.
std::shared_ptr<const void> packed_scales(const Problem& problem, const PackedForm& form, const Toolkit& toolkit) {
  if (!problem.is_quantised()) return nullptr;
  std::vector<Constant> sources = constants_of(problem, &Filters::scales);
  for (const Filters& filters : problem.filters) sources.push_back(filters.bias);
  return toolkit.packed(join("gemm scales ", arrangement_of(problem), " ", form.column_span), sources, [&] {
    const std::int64_t length = 2 * (problem.columns + widest_tile);
    Reals table(static_cast<std::size_t>(problem.accumulator_sets() * length));
    const auto add = [&](const Reals& values, std::int64_t first) {
      for (std::int64_t column = 0; column < problem.columns; ++column) {
        const std::int64_t row = row_of_column(column, form.column_span);
        table[first + row / 2 * 4 + row % 2] += values[column];
      }
    };
    for (const Filters& filters : problem.filters) {
      const bool is_shortcut = problem.shortcut && &filters == &problem.filters.back();
      add(by_column(problem, filters, filters.scales), is_shortcut ? length : 0);
      add(by_column(problem, filters, filters.bias), is_shortcut ? length + 2 : 2);
    }
    return real_tensor({DType::f32, {std::ssize(table)}}, table);
  });
}

/// The prologue's constants as floats, [K block][constant][half of a vector][vector][4], which spreads them over the
/// banks. A K block has `k_block` channels.
std::shared_ptr<const void> packed_prologue_table(const Problem& problem, std::int64_t k_block,
                                                  const Toolkit& toolkit) {
  if (problem.channel_constants.empty()) return nullptr;
  const std::int64_t channels = problem.main.channels();
  return toolkit.packed(join("gemm constants ", k_block, " ", channels), problem.channel_constants, [&] {
    const std::int64_t count = std::ssize(problem.channel_constants);
    Reals table(static_cast<std::size_t>(round_up(channels, k_block) * count));
    for (std::int64_t i = 0; i < count; ++i) {
      const Reals values = read_reals(problem.channel_constants[i].tensor());
      for (std::int64_t c = 0; c < channels; ++c) {
        const std::int64_t half = (c / k_block * count + i) * 2 + c / 4 % 2;
        table[half * k_block / 2 + c % k_block / 8 * 4 + c % 4] = values[c % std::ssize(values)];
      }
    }
    return real_tensor({DType::f32, {std::ssize(table)}}, table);
  });
}

/// A 1x1 convolution whose channels are in the order in which kernels/gemm/chained_product.cuh gives them. Of each 16
/// words, the one that lane q holds as its word w is the q-th of the w-th four.
Problem in_order_of_fragments(Problem problem) {
  Constant& weights = problem.filters[0].weights;
  weights = derived(
      weights.type(), "in order of fragments", {weights}, [given = weights, each = 4 / problem.element_bytes()] {
        const Tensor words = given.tensor().reshaped({given.type().shape.count() / 16 / each, 4, 4, each});
        const Tensor turned = uninitialised_tensor(words.type());
        copy_elements(strided_view(words, words.shape(), {16 * each, each, 4 * each, 1}), turned);
        return turned.reshaped(given.type().shape);
      });
  return problem;
}

}  // namespace

std::shared_ptr<const void> packed_bias(const Problem& problem, const Toolkit& toolkit) {
  return toolkit.packed(join("gemm bias ", arrangement_of(problem)), constants_of(problem, &Filters::bias),
                        [&] { return real_tensor({DType::f32, {problem.columns + widest_tile}}, bias_of(problem)); });
}

std::shared_ptr<const void> packed_b(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit) {
  const PackedForm form(problem, Tiling::rows);
  const bool rounds = problem.b_type == DType::f32 && problem.precision == Precision::tf32;
  const std::string name = join("gemm rows ", arrangement_of(problem), " ", problem.b_type, rounds ? " rounded " : " ",
                                form.column_span, " ", blocking.b_bytes, " ", blocking.steps);
  const auto pack = problem.element_bytes() == 1   ? pack_rows<std::uint8_t>
                    : problem.element_bytes() == 2 ? pack_rows<std::uint16_t>
                                                   : pack_rows<std::uint32_t>;
  return toolkit.packed(name, constants_of(problem, &Filters::weights), [&] {
    const Tensor rows = pack(problem, blocking, form.column_span);
    return problem.splits_operands ? split_weights(rows) : rows;
  });
}

Packings packed_weights(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit) {
  const PackedForm form(problem, Tiling::rows);
  Packings packings{problem.weight_blocks ? nullptr : packed_b(problem, blocking, toolkit),
                    packed_initial(problem, form, toolkit),
                    problem.data_norm ? packed_column_sums(problem, toolkit) : packed_scales(problem, form, toolkit),
                    problem.residual_norm ? packed_residual_gains(problem, toolkit)
                                          : packed_prologue_table(problem, blocking.elements, toolkit)};
  if (problem.weight_blocks) pack_weight_codes(problem, toolkit, packings);
  if (!problem.next) return packings;
  const Packings more =
      packed_weights(in_order_of_fragments(*problem.next), KBlocking(*problem.next, hopper_k_block_bytes), toolkit);
  packings.insert(packings.end(), more.begin(), more.end());
  return packings;
}

Packings packed_stem_weights(const Problem& problem, const Toolkit& toolkit) {
  const PackedForm form(problem, Tiling::stem);
  const auto pack = problem.is_quantised() ? pack_stem<std::uint8_t> : pack_stem<std::uint16_t>;
  return {toolkit.packed(join("gemm stem ", problem.b_type), constants_of(problem, &Filters::weights),
                         [&] { return pack(problem); }),
          packed_initial(problem, form, toolkit), packed_scales(problem, form, toolkit),
          packed_prologue_table(problem, 8, toolkit)};
}

}  // namespace ferrule::cuda
