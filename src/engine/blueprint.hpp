#pragma once

#include "engine/input_rules.hpp"
#include "passes/passes.hpp"
#include "plan/planner.hpp"

namespace ferrule {

/// Caffe and UFF files declare an arbitrary batch, which none of their layers depends on.
inline NewBatch new_batch_for(std::string_view format) {
  return format.starts_with("Caffe") || format.starts_with("UFF") ? NewBatch::as_written : NewBatch::rows_apart;
}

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

  NewBatch new_batch() const { return new_batch_for(source); }
};

}  // namespace ferrule
