// An exporter that is given one size writes it into shapes, bounds, windows and tables. So the graph is copied for the
// declared size and for another side by side, and every node must follow the change.
#pragma once

#include <set>

#include "ferrule/error.hpp"
#include "passes/copier.hpp"

namespace ferrule {

/// Throws `refusal`, completed with the node and the reason, if a node holds on to the declared size. False if the
/// graph does not take these sizes for another reason, such as two branches that no longer meet, or if only the
/// sizes that the caller gives can tell and `other` is not those.
bool try_sizes(const Graph& graph, const Types& declared, const Types& other, bool is_given, const Error& refusal);

/// An axis that has merged a changing one with fixed ones runs over [outer, what changes, inner].
struct Margins {
  std::int64_t outer = 1;
  std::int64_t inner = 1;
};

/// A value at both sizes.
struct Twins {
  Fact declared;
  Fact other;
  /// Whether it is computed from an input that changes.
  bool is_derived = false;
  /// Whether it is computed from that input's elements, and not from its shape alone.
  bool holds_data = false;
  /// Whether it holds indices along an axis that changes.
  bool holds_positions = false;
  /// If it is a sum along axes that change, the terms at the declared size.
  std::int64_t terms = 0;
  std::array<Margins, Shape::max_rank> margins{};

  const Shape& shape() const { return declared.type.shape; }
  bool changes(int axis) const;
  bool changes() const;
  /// Whether it is one and the same constant at both sizes.
  bool is_fixed() const { return declared.constant && other.constant && !is_derived; }
};

/// A node with an input that is derived from one that changes.
struct SizedNode {
  const Op& op;
  const Origin& origin;
  /// An absent one is null.
  std::vector<const Twins*> inputs;
  const Twins& result;
  /// The declared extents of the changing axes: of the graph's inputs, and of every value so far.
  const std::set<std::int64_t>& input_extents;
  const std::set<std::int64_t>& extents;

  bool has_fixed(std::size_t input) const {
    return input < inputs.size() && inputs[input] != nullptr && inputs[input]->is_fixed();
  }
};

// In baked_sizes.cpp.

/// How the node holds on to the declared size although it takes the other, to follow "as it". Empty if it does not.
std::string baked_size(const SizedNode& node);
/// Sets the margins of a reshape's result.
void follow_reshape(const Twins& input, Twins& result);

}  // namespace ferrule
