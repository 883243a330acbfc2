#include "backends/cuda/gemm/packing.hpp"

#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

/// Of each 32 rows, row 8j + 2q + e holds column 8q + 2j + e. The tensor cores give thread q rows 2q and 2q + 1 of
/// every 8, which so become 8 neighbouring columns. The exchange is its own inverse.
std::int64_t row_of_column(std::int64_t column) { return (column & ~30) | (column >> 2 & 6) | (column << 2 & 24); }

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
      const std::int64_t area = down.kernel * across.kernel;
      for (std::int64_t element = 0; element < area; ++element) {
        const std::int64_t y = element / across.kernel;
        const std::int64_t x = element % across.kernel;
        const std::int64_t phase = y % down.stride * across.stride + x % across.stride;
        const std::int64_t tap = taps - 1 - (y / down.stride * term.x.kernel + x / across.stride);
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
void pack_term(Word* target, const Problem& problem, const KBlocking& blocking, const Term& term,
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
      const std::int64_t row = step * problem.columns + row_of_column(run.column);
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
Tensor pack_rows(const Problem& problem, const KBlocking& blocking) {
  Tensor packed(dtype_of<Word>(), {(blocking.steps * problem.columns + widest_tile) * blocking.elements});
  auto* target = static_cast<Word*>(packed.data());
  for (const Filters& filters : problem.filters) {
    if (problem.shortcut && &filters == &problem.filters.back()) {
      pack_term(target + (blocking.steps - blocking.shortcut_blocks) * problem.columns * blocking.elements, problem,
                blocking, *problem.shortcut, filters);
    } else {
      pack_term(target, problem, blocking, problem.main, filters);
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
  std::string text = join(static_cast<int>(problem.kind), " ", problem.columns, " ", problem.scatter_y.stride, " ",
                          problem.scatter_x.stride);
  for (const Filters& filters : problem.filters) text += join(" ", filters.first_column);
  if (problem.bands) text += join(" bands ", problem.bands->group_filters, " ", problem.bands->columns);
  return text;
}

}  // namespace

std::shared_ptr<const void> packed_b(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit) {
  const std::string name = join("gemm rows ", arrangement_of(problem), " ", static_cast<int>(problem.precision), " ",
                                blocking.bytes, " ", blocking.steps);
  return toolkit.packed(name, constants_of(problem, &Filters::weights), [&] {
    return problem.element_bytes() == 2 ? pack_rows<std::uint16_t>(problem, blocking)
                                        : pack_rows<std::uint32_t>(problem, blocking);
  });
}

std::shared_ptr<const void> packed_stem(const Problem& problem, const Toolkit& toolkit) {
  return toolkit.packed("gemm stem", constants_of(problem, &Filters::weights), [&] {
    const Tensor weights = problem.filters[0].weights.tensor().as(DType::f16);
    Tensor packed(DType::u16, {divide_up(problem.main.taps(), 4) * problem.columns * 16});
    for (const Run& run : runs_of(problem, problem.main, problem.filters[0])) {
      const std::int64_t row = row_of_column(run.column);
      const std::int64_t first = (run.tap / 4 * problem.columns + row / 8 * 8) * 16 + row % 8 * 8 + run.tap % 4 * 2;
      for (std::int64_t c = 0; c < problem.main.channels(); ++c) {
        static_cast<std::uint16_t*>(packed.data())[first + c / 2 * 64 + c % 2] =
            static_cast<const std::uint16_t*>(weights.data())[run.first + c * run.stride];
      }
    }
    return packed;
  });
}

std::shared_ptr<const void> packed_prologue_table(const Problem& problem, const KBlocking& blocking,
                                                  const Toolkit& toolkit) {
  if (problem.channel_constants.empty()) return nullptr;
  return toolkit.packed(join("gemm constants ", blocking.elements), problem.channel_constants, [&] {
    const std::int64_t count = std::ssize(problem.channel_constants);
    Reals table(static_cast<std::size_t>(blocking.blocks * count * blocking.elements));
    for (std::int64_t i = 0; i < count; ++i) {
      const Reals values = read_reals(problem.channel_constants[i].tensor());
      for (std::int64_t c = 0; c < std::ssize(values); ++c) {
        const std::int64_t half = (c / blocking.elements * count + i) * 2 + c / 4 % 2;
        table[half * blocking.elements / 2 + c % blocking.elements / 8 * 4 + c % 4] = values[c];
      }
    }
    return real_tensor({DType::f32, {std::ssize(table)}}, table);
  });
}

std::shared_ptr<const void> packed_bias(const Problem& problem, const Toolkit& toolkit) {
  return toolkit.packed(join("gemm bias ", arrangement_of(problem)), constants_of(problem, &Filters::bias), [&] {
    Reals sums(static_cast<std::size_t>(problem.columns + widest_tile));
    for (const Filters& filters : problem.filters) {
      const Reals bias = filters.bias ? read_reals(filters.bias.tensor()) : Reals();
      for (std::int64_t phase = 0; phase < problem.scatter_y.stride * problem.scatter_x.stride; ++phase) {
        for (std::size_t i = 0; i < bias.size(); ++i)
          sums[filters.first_column + phase * problem.phase_columns + i] += bias[i];
      }
    }
    return real_tensor({DType::f32, {std::ssize(sums)}}, sums);
  });
}

}  // namespace ferrule::cuda
