// A plan while its tensors can still move. Every tensor is a path of views from a storage's root, so that a
// storage can be given a new home and all its views worked out again.
#pragma once

#include "graph/sizes.hpp"
#include "ops/views.hpp"
#include "plan/backend.hpp"

namespace ferrule {

/// Its extents and starts may be symbols.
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

/// Nothing if some reshape on the way cannot be expressed in strides. `values` are by symbol.
std::optional<Layout> follow_path(const Layout& root, std::span<const ViewStep> path,
                                  std::span<const std::int64_t> values);

struct Storage {
  Buffer::Kind kind = Buffer::Kind::arena;
  Layout root;
  /// The root's shape with symbols, and what its pitch is a multiple of.
  Shape extents;
  std::int64_t alignment = 1;
  /// The index of the graph's input or output.
  std::int64_t port = 0;
  Constant constant;
  std::vector<int> writers;
};

struct DraftOperand {
  View view;
  Need need;
  /// For a constant that is a SizeValue's example.
  Partial elements;
};

struct DraftStep {
  Step step;
  /// For the step's inputs, then its extras, then its outputs.
  std::vector<DraftOperand> operands;
  bool is_copy = false;
  bool is_reference = false;
  /// A copy that was made needless. It stays to pass on its dependencies.
  bool elided = false;

  bool writes(std::size_t index) const { return index >= step.inputs.size() + step.extras.size(); }
};

struct Draft {
  std::vector<Storage> storages;
  std::vector<DraftStep> steps;
  std::shared_ptr<Sizes> sizes;

  /// For the example's sizes.
  std::optional<Layout> resolve(const View& view) const {
    return follow_path(storages[view.storage].root, view.path, sizes->examples());
  }
};

/// Whether kernels other than copies may be given this storage type.
bool is_storable(DType dtype, const Backend::Traits& traits);

/// Gives each node a step, or a view, and inserts copies wherever a kernel's needs or a concatenation call for one.
Draft lower(const Graph& graph, const Backend& backend, Precision precision);

/// Removes each copy whose source can be written in the place of its target from the start, a scatter's too.
void elide_copies(Draft& draft, const Backend::Traits& traits);

}  // namespace ferrule
