#pragma once

#include "engine/input_rules.hpp"
#include "ferrule/quantisation.hpp"
#include "passes/new_sizes.hpp"
#include "passes/passes.hpp"
#include "plan/planner.hpp"

namespace ferrule {

/// All that an engine file holds. It belongs to no device.
struct Blueprint {
  /// Simplified and unfused. Its inputs keep the types that the model declares.
  Graph graph;
  InputRules rules;
  /// Concrete shapes, for those inputs that have one.
  Shapes built_for;
  /// Further sizes that matter. An input that one leaves out is as in `built_for`.
  std::vector<Shapes> also_built_for;
  Precision precision = Precision::fp32;
  /// By `Backend::Traits::target`.
  std::map<std::string, Tuning> tunings;
  Metadata metadata;
  std::string source;
  std::int64_t layers = 0;
  bool has_random_weights = false;
  /// Null unless it is refittable: `graph` before it was simplified, which still has the model's own weights.
  Subgraph unsimplified;
  std::optional<QuantisationReport> quantisation;

  std::shared_ptr<const SizeCheck> size_check = std::make_shared<SizeCheck>();

  NewBatch new_batch() const { return NewBatch::rows_apart; }
  /// Throws unless the rules accept these concrete types, and the graph has not baked in a size that they change.
  void check_inputs(const Types& types) const;
};

}  // namespace ferrule
