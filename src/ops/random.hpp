// Random numbers, as a pure function of a state that the engine changes on every run.
#pragma once

#include <array>

#include "graph/graph.hpp"

namespace ferrule {

/// The hidden last input of a network that draws random numbers: two int64 keys. The second is for nodes that have a
/// seed of their own.
inline constexpr std::string_view random_state_name = "ferrule:random-state";
TensorType random_state_type();

/// Float32 draws by Philox4x32-10 (Salmon et al., 2011). Inputs: a shape; the state; and optionally an int64 vector
/// with the trip's number in each loop around it. Importers give only the shape, and `bind_random_state` adds the rest.
struct Random {
  static constexpr std::string_view name = "Random";
  static constexpr std::uint32_t shape_inputs = 0b1;
  static constexpr bool accepts_unranked = true;
  enum class Distribution : std::uint8_t {
    uniform,  ///< multiples of 2^-24 in [0, 1)
    normal,
  };
  Distribution distribution = Distribution::uniform;
  /// Nodes with different streams draw independently.
  std::int64_t stream = 0;
  /// The model has seeded it, so `stream` stays as it is and the state's second key is used.
  bool has_own_seed = false;

  /// What one node draws from, in one trip of one run.
  struct Sequence {
    std::uint64_t key = 0;
    std::uint64_t stream = 0;
  };
  static constexpr std::int64_t block_size = 4;
  Sequence sequence(const std::int64_t* state, std::span<const std::int64_t> trips) const;
  /// Fills `values` with the sequence's elements from the start of block `first_block`.
  void draw(const Sequence& sequence, std::int64_t first_block, std::span<float> values) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t key);

/// Whether it is Random, or owns a subgraph that holds one.
bool draws_random_numbers(const Op& op);

}  // namespace ferrule
