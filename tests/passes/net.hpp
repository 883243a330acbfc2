// Writing small graphs briefly, and comparing a rewritten graph with its original.
#pragma once

#include "ops/elementwise.hpp"
#include "passes/passes.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {

class Net {
 public:
  ValueId input(const Shape& shape, DType dtype = DType::f32);
  ValueId weights(const Shape& shape, double low = -1, double high = 1);
  ValueId number(double value);
  ValueId ints(const Integers& values);
  /// Nodes are named n0, n1 and so on.
  ValueId operator()(const Op& op, const ValueIds& inputs);
  ValueId operator()(Function function, const ValueIds& inputs);
  ValueId operator()(Function function, ValueId x, double scalar);
  ValueId reshape(ValueId x, const Integers& extents);
  ValueId transpose(ValueId x, const Integers& order);
  ValueId mean(ValueId x, const Integers& axes);
  void output(ValueId value);

  /// These make `result` an output, check that the passes keep every output's values, and list the operators left.
  std::string simplified(ValueId result);
  std::string specialised(ValueId result);

  Graph graph;
  /// The last result of the passes.
  Graph rewritten;

 private:
  std::string checked();
  std::uint64_t seed_ = 0;
};

/// An Elementwise goes by its function.
std::string operators_of(const Graph& graph);
std::vector<Fact> facts_of(const std::vector<Tensor>& inputs);

}  // namespace ferrule::testing
