#pragma once

#include "ferrule/network.hpp"
#include "graph/graph.hpp"

namespace ferrule {

/// The inputs that an engine accepts. Axis 0 may always vary; `specialise` refuses a model that cannot follow.
struct InputRules {
  /// In the graph's order. An extent is fixed, free, or a symbol. Exporters give one name to axes that differ,
  /// so a symbol only suggests an extent that is not given.
  std::vector<TensorInfo> inputs;
  std::vector<std::string> symbols;
  /// Inputs of the model that the outputs do not need. They may be given, and are ignored.
  std::vector<std::string> unused;
  /// The names of both kinds, in the model's order. Empty if an old engine file does not tell.
  std::vector<std::string> declared;
  /// Inputs to which the model gives a default value, and which have become weights.
  std::vector<std::string> defaulted;

  /// Removes from `graph` what its outputs do not need, and gives the rules for the inputs that are left.
  static InputRules after_pruning(Graph& graph);

  /// Whether the last of `inputs` is the random state, which callers do not see.
  bool has_random_state() const;
  std::span<const TensorInfo> visible_inputs() const;
  /// Nothing for an unused input. The empty name means the only input. Throws for any other name.
  std::optional<std::size_t> find(std::string_view name) const;
  /// Puts the caller's tensors in order, and checks their names and element types. The random state may be left out.
  void arrange(const Tensors& given, std::vector<Tensor>& arranged) const;
  /// Checks that tensors which are in order are all there, and their element types.
  void check_given(std::span<const Tensor> arranged) const;
  /// Whether these types, one for each input, have the fixed extents. Theirs may be unknown.
  bool accept(std::span<const TensorType> types) const;
  /// Throws unless they are accepted. `hint` is for an input that only has other extents.
  void check(std::span<const TensorType> types, std::string_view hint = "resize the input") const;
  /// Throws only for an input with another number or order of axes.
  void check_axes(std::span<const TensorType> types) const;
  /// Frees every extent that `shapes` contradicts.
  void widen(const Shapes& shapes);
  /// A type for each input: from `given`, else from the symbols that it binds, else from `usual`.
  Types resolve(const Shapes& given, const Shapes& usual = {}) const;
  /// `types` with each unknown batch as 1.
  Types with_unit_batch(Types types) const;
  /// The visible inputs' names with `types`.
  std::vector<TensorInfo> named(const Types& types) const;
};

/// `type` with its symbols as `unknown_extent`, as callers see it.
TensorType without_symbols(TensorType type);
std::vector<TensorInfo> describe_ports(const Graph& graph, std::span<const Port> ports);
bool are_concrete(const Types& types);
/// Says that there is no `role` (such as "input") of this name, and which there are.
[[noreturn]] void refuse_name(std::string_view role, std::string_view name, std::span<const std::string> names);

}  // namespace ferrule
