#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "graph/op.hpp"

namespace ferrule {

class Sizes;

/// Ids stay valid for the life of their graph, and of copies of it.
enum class ValueId : std::int32_t { none = -1 };
enum class NodeId : std::int32_t { none = -1 };
using ValueIds = std::vector<ValueId>;

/// Where a node came from, in the model's own words.
struct Origin {
  /// Every layer that was merged into the node, in order.
  std::vector<std::string> names;
  /// The first layer's type, as its format spells it.
  std::string kind;
  /// Its line in a text file, or 0.
  std::int64_t line = 0;

  void merge(const Origin& later);
  /// The names joined by ` + `.
  std::string label() const;
};

struct Node {
  Op op;
  /// An optional input that is absent is `ValueId::none`, or lies past the end.
  ValueIds inputs;
  ValueIds outputs;
  Origin origin;
  /// Under Precision::fp16 or tf32, it still computes and stores its results in FP32.
  bool keep_fp32 = false;
  /// Decides its place in `Graph::order` among the nodes that are free to go first.
  std::int32_t position = 0;
  /// For each input, the node's index among that value's readers.
  std::vector<std::uint32_t> reader_indices;

  ValueId input(std::size_t index) const { return index < inputs.size() ? inputs[index] : ValueId::none; }
  ValueId output() const { return outputs.front(); }
  /// `at node "conv1" (Conv)`, for errors.
  std::string place() const;
};

/// A graph input, a constant or a node's output.
struct ValueInfo : Fact {
  /// The model's name for it; empty for one that lowering made.
  std::string name;
  NodeId producer = NodeId::none;
  /// In a graph with Sizes: its shape with symbols, if it has any. Read it through `Graph::extents`.
  std::optional<Shape> open_extents;
  /// One entry for each input that reads it.
  std::vector<NodeId> readers;
  /// For each reader, which of its inputs this is.
  std::vector<std::uint32_t> input_indices;
  /// The graph's outputs that it is.
  std::vector<std::uint32_t> output_indices;
};

/// A value that the caller passes or receives.
struct Port {
  std::string name;
  ValueId value = ValueId::none;
};

/// A network of operators. Every value has its type from the moment it is added. References to nodes and values
/// stay valid as the graph grows.
class Graph {
 public:
  Graph() = default;
  /// A graph that serves many sizes. Its types are those of the example, and `sizes` learns how they vary.
  explicit Graph(std::shared_ptr<Sizes> sizes) : sizes_(std::move(sizes)) {}

  /// `extents` are its shape with the symbols of the graph's Sizes.
  ValueId add_input(const std::string& name, const TensorType& type, const std::optional<Shape>& extents = {});
  ValueId add_constant(Constant constant, std::string name = {});
  ValueId add_constant(const Tensor& tensor, std::string name = {});
  /// Runs the shape rule. If that refuses, the error names the node and its inputs, and the graph is unchanged.
  NodeId add_node(Op op, ValueIds inputs, Origin origin = {});
  /// `add_node`, giving the first output.
  ValueId add(Op op, ValueIds inputs, Origin origin = {});
  void add_output(std::string name, ValueId value);
  void set_outputs(std::vector<Port> outputs);
  void set_name(ValueId value, std::string name);
  void set_keep_fp32(NodeId node, bool keep);
  void set_position(NodeId node, std::int32_t position);
  /// Records that the layers of `other` are now part of `node`.
  void merge_origin(NodeId node, const Origin& other);
  /// The extent that stands for `name`, such as "batch".
  std::int64_t symbol(std::string_view name);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  /// Element i names the extent -2 - i.
  const std::vector<std::string>& symbols() const { return symbols_; }
  const Node& operator[](NodeId node) const;
  const ValueInfo& operator[](ValueId value) const;
  const TensorType& type(ValueId value) const { return (*this)[value].type; }
  const Shape& shape(ValueId value) const { return type(value).shape; }
  /// The shape, with a symbol of `sizes()` for each extent that varies.
  Shape extents(ValueId value) const;
  /// Null unless the graph serves many sizes.
  const std::shared_ptr<Sizes>& sizes() const { return sizes_; }
  DType dtype(ValueId value) const { return type(value).dtype; }
  /// It tests false if the value is absent or computed.
  const Constant& constant(ValueId value) const;
  /// Null for an absent value, an input or a constant.
  const Node* producer(ValueId value) const;
  template <class T>
  const T* producer_as(ValueId value) const {
    const Node* node = producer(value);
    return node != nullptr ? node->op.as<T>() : nullptr;
  }
  bool is_output(ValueId value) const;
  /// Inputs that read it, plus graph outputs that it is.
  std::size_t use_count(ValueId value) const;
  /// Upper bounds of the ids, for tables indexed by them.
  std::size_t value_capacity() const { return values_.size(); }
  std::size_t node_capacity() const { return nodes_.size(); }
  bool is_alive(NodeId node) const { return static_cast<bool>((*this)[node].op); }

  /// The living nodes, each after those it reads from.
  std::vector<NodeId> order() const;
  /// Makes the readers of `old_value`, and the outputs that are it, use `replacement`, which takes its name if it
  /// has none. Nodes added from `first_exempt` on keep reading the old one. Nothing is removed.
  void replace_uses(ValueId old_value, ValueId replacement, NodeId first_exempt = NodeId::none);
  /// Removes `node` if nothing uses it, and then whatever only it used.
  void remove_if_unused(NodeId node);
  /// Removes the nodes and releases the constants that no output needs. Inputs stay.
  void remove_dead_code();
  /// Drops the inputs that nothing uses.
  void remove_unused_inputs();

  /// Throws ErrorCode::internal if the links between nodes and values are inconsistent.
  void verify() const;
  /// Equal for graphs with the same structure, types and constants.
  std::uint64_t fingerprint() const;
  /// A line for each node.
  std::string describe() const;

 private:
  ValueInfo& edit(ValueId value) { return const_cast<ValueInfo&>((*this)[value]); }
  Node& edit(NodeId node) { return const_cast<Node&>((*this)[node]); }
  ValueId add_value(ValueInfo info);
  /// Each takes constant time, however many readers the value has.
  void link(NodeId node, std::uint32_t input);
  void unlink(NodeId node, std::uint32_t input);

  std::deque<Node> nodes_;
  std::deque<ValueInfo> values_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<std::string> symbols_;
  std::shared_ptr<Sizes> sizes_;
};

constexpr std::size_t index_of(ValueId value) { return static_cast<std::size_t>(value); }
constexpr std::size_t index_of(NodeId node) { return static_cast<std::size_t>(node); }

/// Runs every node's reference on host tensors, given in the order of the graph's inputs.
std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs);
/// For a caller that runs the graph many times, and keeps its `order`.
std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs, std::span<const NodeId> order);

}  // namespace ferrule
