// Operators that own subgraphs. A subgraph's input types only say what it was built with: it is typed again for
// the inputs that the node has, so they may leave every extent unknown.
#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// Gives a subgraph's outputs, on the host.
using SubgraphRunner = std::function<std::vector<Tensor>(const Graph&, std::span<const Tensor>)>;

/// Inputs: a boolean of one element, then the captures, which are the inputs of both branches. The branch that is
/// not taken need not accept their shapes.
struct If {
  static constexpr std::string_view name = "If";
  static constexpr std::uint32_t shape_inputs = 0b1;
  static constexpr bool accepts_unranked = true;
  Subgraph then_branch;
  Subgraph else_branch;

  const Graph& branch(bool condition) const { return condition ? *then_branch : *else_branch; }

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
  /// `evaluate` by other means than the references. Only they read the captures.
  void run(const Arguments& in, Results out, const SubgraphRunner& run_subgraph) const;
};

/// Inputs: optionally the most trips; optionally a boolean, without which the body's condition is ignored;
/// `carried` initial values; then the captures.
///
/// The body takes the trip's number (an int64 scalar), the condition (a boolean scalar), the carried values and the
/// captures. It gives the next condition, the next carried values, and any values to stack. The outputs are the last
/// carried values, then each stack, with one row for each trip.
struct Loop {
  static constexpr std::string_view name = "Loop";
  static constexpr std::uint32_t shape_inputs = 0b11;
  static constexpr bool accepts_unranked = true;
  /// In one run, the trips of the loops inside it included.
  static constexpr std::int64_t most_trips = 100'000;
  static constexpr int deepest_nesting = 5;
  Subgraph body;
  std::int64_t carried = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
  /// `evaluate` by other means than the references. Only they read the captures.
  void run(const Arguments& in, Results out, const SubgraphRunner& run_subgraph) const;
};

/// The index of the first input that an If or a Loop captures.
std::size_t first_capture(const Op& op);

/// Its input, which must have this many axes. It gives a rank to a value whose rank depends on extents or on data.
struct ExpectRank {
  static constexpr std::string_view name = "ExpectRank";
  static constexpr bool accepts_unranked = true;
  std::int64_t rank = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
