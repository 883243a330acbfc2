// How far a network's results are from those that they should be.
#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// A relative L2 error, over any number of pairs of tensors.
class Deviation {
 public:
  /// For integers and booleans it counts the elements that differ. It is infinite where the shapes differ, or one side
  /// alone has an infinity or NaN.
  void add(const Tensor& actual, const Tensor& expected);
  /// Against all zeros, it is the root mean square.
  double value() const;

 private:
  double difference_ = 0;
  double size_ = 0;
  double differing_ = 0;
  double count_ = 0;
};

using Errors = std::map<std::string, double>;

/// Compares the outputs of a network and of its quantised copy. Near ties reorder what a suppression or a top-k picks,
/// so their results are compared as sets of rows, and their inputs as if they were outputs.
class OutputComparison {
 public:
  /// Adds those inputs to the graph's outputs, after its own.
  explicit OutputComparison(Graph& graph);

  /// By name, over all the runs.
  Errors errors(std::span<const Tensors> actual, std::span<const Tensors> expected) const;
  /// Takes the added outputs from the graph or a copy of it.
  void restore_outputs(Graph& graph) const;

 private:
  struct Output {
    std::string name;
    /// For one that follows a selection, the length of its rows; else 0.
    std::int64_t width = 0;
  };
  std::size_t own_outputs_;
  std::vector<Output> outputs_;
};

/// The largest, or 0.
double worst_of(const Errors& errors);

}  // namespace ferrule
