// Small graphs with odd shapes that between them reach every kernel of every back end.
#pragma once

#include <functional>

#include "graph/graph.hpp"
#include "ops/elementwise.hpp"

namespace ferrule::testing {

/// A graph together with seeded values for its inputs.
class Sample {
 public:
  /// Uniform in [low, high).
  ValueId input(const Shape& shape, double low = -1, double high = 1, DType dtype = DType::f32);
  ValueId input(const Tensor& values);
  /// An input [N, C, H, W] that a kernel has already written in the layout it likes, as within a network.
  ValueId image(const Shape& shape);
  ValueId constant(const Shape& shape, double low = -1, double high = 1, DType dtype = DType::f32);
  ValueId constant_of(const Tensor& values) { return graph_.add_constant(values); }
  /// Scaled so that a sum of `depth` products stays near 1.
  ValueId weights(const Shape& shape, std::int64_t depth);
  ValueId scalar(double value, DType dtype = DType::f32);
  ValueId list(const Integers& values);

  ValueId add(const Op& op, const ValueIds& inputs) { return graph_.add(op, inputs); }
  ValueIds results(const Op& op, const ValueIds& inputs) { return graph_[graph_.add_node(op, inputs)].outputs; }
  ValueId apply(Function function, const ValueIds& inputs, double alpha = 0, double beta = 0);
  ValueId relu(ValueId value);
  ValueId transpose(ValueId value, const Integers& order);
  ValueId reshape(ValueId value, const Integers& shape);
  ValueId slice(ValueId value, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step = 1);
  /// With a bias, and the padding that keeps the size at stride 1.
  ValueId conv(ValueId value, std::int64_t filters, std::int64_t kernel, std::int64_t stride = 1,
               std::int64_t groups = 1);
  /// With constant weights and a bias.
  ValueId dense(ValueId value, std::int64_t columns);
  void output(ValueId value);
  /// Makes outputs of all the results but the last, which it returns.
  ValueId outputs(const Op& op, const ValueIds& inputs);

  const Shape& shape(ValueId value) const { return graph_.shape(value); }
  const Graph& graph() const { return graph_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  /// What the planner takes.
  Graph specialised() const;

 private:
  Graph graph_;
  std::vector<Tensor> inputs_;
  std::uint64_t seed_ = 0;
};

struct Case {
  /// Letters, digits and underscores.
  std::string name;
  /// What it returns becomes the last output.
  std::function<ValueId(Sample&)> build;
  /// Set where the CPU runs the reference, which leaves nothing to compare.
  bool only_for_gpus = false;
  /// Set where the graph holds steps that a GPU is never given.
  bool only_for_cpus = false;
  /// Set where FP32 holds every result exactly.
  bool is_exact = false;

  Sample sample() const;
};

using Cases = std::vector<Case>;

const Cases& all_cases();

void add_convolution_cases(Cases& cases);
void add_product_cases(Cases& cases);
void add_elementwise_cases(Cases& cases);
void add_window_cases(Cases& cases);
void add_axis_cases(Cases& cases);
void add_merged_cases(Cases& cases);
void add_large_tile_cases(Cases& cases);
void add_selection_cases(Cases& cases);
void add_detection_cases(Cases& cases);
void add_recurrence_cases(Cases& cases);
void add_integer_cases(Cases& cases);
void add_integer_product_cases(Cases& cases);
void add_signal_cases(Cases& cases);
void add_random_cases(Cases& cases);
void add_extreme_cases(Cases& cases);
void add_quantised_network_cases(Cases& cases);

}  // namespace ferrule::testing
