// A TensorFlow graph as its file holds it. UFF files are read into the same form.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/elements.hpp"
#include "graph/graph.hpp"

namespace ferrule::tensorflow {

/// A single value is a list of one. The views point into the file's bytes.
struct Attr {
  std::string_view name;
  /// Also bools, and element types by TensorFlow's numbers.
  Integers integers;
  Reals reals;
  /// Also the names of functions, and shapes and tensors as undecoded messages.
  std::vector<std::string_view> texts;
};

struct NodeDef {
  std::string name;
  std::string_view op;
  /// `name`, `name:output`, or `^name` for one that only orders the two nodes.
  std::vector<std::string> inputs;
  std::vector<Attr> attrs;
  /// What the file calls the operator, if that is not `op`.
  std::string_view spelling;
  std::int64_t line = 0;
  /// Whether it was copied out of a function.
  bool is_inlined = false;

  Origin origin() const;
  /// Adds this node's place to an error.
  [[noreturn]] void refuse(std::string problem, std::string hint) const;

  /// Null if absent.
  const Attr* find(std::string_view attr) const;
  std::int64_t integer(std::string_view attr, std::int64_t otherwise = 0) const;
  bool flag(std::string_view attr, bool otherwise = false) const { return integer(attr, otherwise ? 1 : 0) != 0; }
  double real(std::string_view attr, double otherwise = 0) const;
  std::string_view text(std::string_view attr, std::string_view otherwise = {}) const;
  Integers integers(std::string_view attr) const;
  DType dtype(std::string_view attr, DType otherwise = DType::f32) const;
  /// Unranked if absent.
  Shape shape(std::string_view attr) const;
};

struct FunctionDef {
  std::vector<std::string_view> arguments;
  /// What it returns, named as its nodes name their inputs: `argument` or `node:result:index`.
  std::vector<std::string_view> results;
  std::vector<NodeDef> nodes;
};

struct GraphDef {
  std::vector<NodeDef> nodes;
  std::map<std::string_view, FunctionDef> functions;
  /// The version of the format that TensorFlow wrote, or 0.
  std::int64_t producer = 0;
};

/// A constant as it is stored.
struct TensorDef {
  std::int64_t dtype = 0;
  Shape shape;
  /// Every element, or nothing. Then the elements are `integers` or `reals`, the last of which repeats.
  std::string_view content;
  Integers integers;
  Reals reals;

  bool has_values() const { return !content.empty() || !integers.empty() || !reals.empty(); }
};

/// The last field of this number in a protobuf message of the type `kind`, or nothing.
std::string_view bytes_field(std::string_view message, std::uint32_t number, std::string_view kind);

/// `bytes` must outlive the result.
GraphDef read_graph_def(std::string_view bytes);
TensorDef read_tensor_def(std::string_view bytes);
/// The first elements of `def`, as many as `shape` holds.
Tensor decode_tensor(const TensorDef& def, const Shape& shape);
/// The binary form of a text graph.
std::string graph_def_from_text(std::string_view text);

/// Replaces calls with the nodes of their functions, and If and While nodes with the Switch and Merge form.
void inline_functions(GraphDef& graph);

/// Throws for a type that Ferrule does not have, such as strings.
DType element_type(std::int64_t number);
std::int64_t type_number(DType dtype);

/// A node's name and an output's index, from `name` or `name:index`.
std::pair<std::string_view, int> split_tensor_name(std::string_view tensor);

}  // namespace ferrule::tensorflow
