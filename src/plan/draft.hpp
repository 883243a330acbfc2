// A plan while its tensors can still move. Every tensor is a path of views from a storage's root, so that a
// storage can be given a new home and all its views worked out again.
#pragma once

#include "ops/views.hpp"
#include "plan/backend.hpp"

namespace ferrule {

struct ViewStep {
  enum class Kind : std::uint8_t { transpose, reshape, expand, slice };
  Kind kind = Kind::reshape;
  /// The order of a transpose; else the shape that results.
  Shape argument;
  /// For a slice.
  Shape starts;
  Shape steps;
};

struct View {
  int storage = -1;
  std::vector<ViewStep> path;
};

struct Storage {
  Buffer::Kind kind = Buffer::Kind::arena;
  Layout root;
  /// The index of the graph's input or output.
  std::int64_t port = 0;
  Constant constant;
  std::vector<int> writers;
};

struct DraftOperand {
  View view;
  Need need;
};

struct DraftStep {
  Step step;
  /// For the step's inputs, then its extras, then its outputs.
  std::vector<DraftOperand> operands;
  bool is_copy = false;
  bool is_reference = false;
  /// A copy that was made needless. It stays to pass on its dependencies.
  bool elided = false;

  Operand& operand(std::size_t index);
  bool writes(std::size_t index) const { return index >= step.inputs.size() + step.extras.size(); }
};

struct Draft {
  std::vector<Storage> storages;
  std::vector<DraftStep> steps;

  /// Nothing if some reshape on the way cannot be expressed in strides.
  std::optional<Layout> resolve(const View& view) const;
};

/// Whether kernels other than copies may be given this storage type.
bool is_storable(DType dtype, const Backend::Traits& traits);

/// Gives each node a step, or a view, and inserts copies wherever a kernel's needs or a concatenation call for one.
Draft lower(const Graph& graph, const Backend& backend, Precision precision);

/// Removes each copy whose source can be written in the place of its target from the start.
void elide_copies(Draft& draft, const Backend::Traits& traits);

}  // namespace ferrule
