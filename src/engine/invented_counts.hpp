// Counts that depend on data, made up so that later stages can be planned and compiled before any data has come.
#pragma once

#include "engine/stage.hpp"

namespace ferrule {

/// Gives a count that is to be at most `most`.
using CountSource = std::function<std::int64_t(std::int64_t most)>;

/// Counts to plan for. Each is large, and equals neither another nor any of `others`, so that the plan's guards hold
/// for any real count.
CountSource example_counts(const Integers& others = {});
/// Counts to compile for. Those of one probe are of about one size. The first `probes_of_each_size` cover all sizes,
/// and later ones add zeros, ones and round numbers.
CountSource probe_counts(std::uint64_t probe);
inline constexpr std::uint64_t probes_of_each_size = 16;

/// What a stage leaves for the next, which reads the elements only of those that it folds. `sizes` are by symbol.
/// Nothing if values other than counts are needed.
std::optional<std::vector<Tensor>> invent_results(const OpenStage& stage, const Integers& sizes,
                                                  const CountSource& count);

}  // namespace ferrule
