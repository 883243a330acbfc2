// Building the graphs that If and Loop own.
#pragma once

#include <functional>

#include "import/builder.hpp"

namespace ferrule::onnx {

/// A graph under construction that will be a node's subgraph. Its layers have the node's origin.
class SubgraphBuilder {
 public:
  /// The length of a list of extents or axes decides ranks, so it is the one extent that `keeps_lists` lets in.
  explicit SubgraphBuilder(const Builder& outer, bool keeps_lists = true);
  SubgraphBuilder(const SubgraphBuilder&) = delete;
  SubgraphBuilder& operator=(const SubgraphBuilder&) = delete;
  ~SubgraphBuilder() = default;

  Builder& builder() { return builder_; }
  ValueId add_input(const TensorType& type);
  /// An input for a value of the outer graph. Its extents are left unknown, since a branch need not accept them.
  ValueId add_input_like(ValueId outer);
  /// Each outer value as the subgraph sees it. Constants are copied in; the others become its next inputs.
  ValueIds capture(const ValueIds& outer);
  /// The outer values that became inputs, which the node must pass.
  const ValueIds& passed() const { return passed_; }
  /// Throws if an output needs a layer that could not be imported.
  Subgraph finish(const ValueIds& outputs);

 private:
  const Graph& outer_;
  bool keeps_lists_;
  Model model_;
  Builder builder_{model_};
  ValueIds passed_;
};

/// Gives the next carried values, and then any to stack. `trip` is an int64 scalar.
using TripBuilder =
    std::function<ValueIds(Builder& body, ValueId trip, const ValueIds& carried, const ValueIds& captures)>;

/// A Loop of `trips` trips. A capture may be absent. Gives the last carried values, and then the stacks.
ValueIds repeat(Builder& node, ValueId trips, const ValueIds& carried, const ValueIds& captures,
                const TripBuilder& build);

}  // namespace ferrule::onnx
