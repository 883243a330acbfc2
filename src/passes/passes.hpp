// Rewrites that hold on every device.
#pragma once

#include <span>

#include "graph/graph.hpp"

namespace ferrule {

/// Removes what the outputs do not need, then throws one error for all the placeholders that remain.
void prune_and_check(Graph& graph);

/// Folds constants, batch norms and biases, and recognises patterns. The result is what an engine stores, so it is
/// right for inputs of any extents: these rules rely on ranks, types and constants alone.
void simplify(Graph& graph);

/// What to make of an input whose first extent is not the declared one.
enum class NewBatch : std::uint8_t {
  as_written,  ///< the operators mean what they say
  rows_apart,  ///< the declared batch may be baked in: each row gives what it would alone, or an error names the node
};

/// A copy of `graph` for these input types, with shape arithmetic folded away and the rules that need concrete
/// extents applied. An input whose `constant` is set is folded in too, and stays in the list of inputs. Constants
/// that are deferred stay so, and large ones made from them are deferred too. In the result:
///
/// - every extent is known, except from a node whose shape depends on data;
/// - a branch on a known condition is inlined, and a loop of known, moderate length is unrolled;
/// - nodes that FP16 would spoil are pinned, as far as small constants tell;
/// - Conv, ConvTranspose and Pool have at least two spatial axes;
/// - a Gather of one constant index, or of evenly spaced ones, is a Slice;
/// - a matrix product's constant right-hand side is one constant, not a Transpose of one.
Graph specialise(const Graph& graph, std::span<const Fact> inputs, NewBatch batch = NewBatch::as_written);

/// The same, with the inputs as an example of those that the result serves. Its Sizes take each input's extents, and
/// then the elements if it is a constant. It has none if an extent that `graph` declares is overridden.
Graph specialise_open(const Graph& graph, std::span<const Fact> inputs, NewBatch batch = NewBatch::as_written);

struct Pinned {
  std::string_view reason;
  std::vector<std::string> layers;
};

/// Sets `keep_fp32` on the nodes of a simplified graph that FP16 would spoil, and says why. It reads every weight.
std::vector<Pinned> pin_for_fp16(Graph& graph);

}  // namespace ferrule
