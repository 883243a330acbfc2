// The FlatBuffer in an engine file, which holds all of a blueprint but the elements of its weights.
#pragma once

#include "engine/blueprint.hpp"

namespace ferrule {

inline constexpr std::int64_t weight_alignment = 64;

/// Where a weight's elements are, in bytes from the start of the first weight.
struct WeightPlace {
  TensorType type;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  /// Its `content_id`.
  std::uint64_t checksum = 0;
};

struct EncodedTable {
  std::string bytes;
  /// In the order of their offsets. Equal weights are stored once.
  std::vector<std::pair<WeightPlace, Constant>> weights;
};

EncodedTable encode_table(const Blueprint& blueprint);
/// Trusts nothing in `table`. `open_weight` is asked once for each weight, in order; they do not overlap.
Blueprint decode_table(const std::string& table, const std::function<Constant(const WeightPlace&)>& open_weight);

}  // namespace ferrule
