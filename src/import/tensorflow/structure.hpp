// Recovers nested conditions and loops from TensorFlow's flat Switch, Merge, Enter and Exit nodes.
#pragma once

#include <array>
#include <unordered_map>

#include "import/tensorflow/graph_def.hpp"

namespace ferrule::tensorflow {

inline constexpr std::size_t no_node = static_cast<std::size_t>(-1);

/// An output of a node.
struct Edge {
  std::size_t node = no_node;
  int output = 0;

  explicit operator bool() const { return node != no_node; }
  friend auto operator<=>(const Edge&, const Edge&) = default;
};
using Edges = std::vector<Edge>;

/// The whole graph, one side of a condition, or a loop.
struct Region {
  std::size_t parent = 0;
  int depth = 0;
  /// For a side of a condition, which is taken when the predicate equals `side`.
  Edge predicate;
  bool side = false;
  /// For a loop, its condition and the nodes that stand for its variables.
  Edge condition;
  std::vector<std::size_t> variables;
};

struct Site {
  enum class Role : std::uint8_t {
    operation,
    wire,      ///< It hands its inputs on, so no other site's inputs name it.
    merge,     ///< Inputs: the value if false, the value if true, and the predicate. One value may be absent.
    variable,  ///< Inputs: the first value, the next value, and the loop's condition.
    exit,      ///< Input: a variable, or the first value of one that never changes.
    stranded,  ///< It reads from regions that never run together.
  };
  const NodeDef* def = nullptr;
  Role role = Role::operation;
  Edges inputs;
  std::size_t region = 0;
  /// Sites are lowered by rising position. The merges or exits of one group are neighbours in it.
  std::size_t position = 0;
  std::size_t group = 0;
  /// Whether some node of the file names it as an input.
  bool is_read = false;
  /// The sites whose `inputs` name it, wires aside.
  std::vector<std::size_t> readers;
};

class Structure {
 public:
  /// `graph` must outlive it. Throws if the nodes do not form a graph.
  explicit Structure(const GraphDef& graph);

  /// Site i is node i of the graph.
  const Site& operator[](std::size_t node) const { return sites_[node]; }
  std::size_t size() const { return sites_.size(); }
  const Region& region(std::size_t index) const { return regions_[index]; }
  const std::vector<std::size_t>& order() const { return order_; }
  /// `no_node` if there is none.
  std::size_t find(std::string_view name) const;
  /// Whether region `inner` is `outer` or lies in it.
  bool is_within(std::size_t inner, std::size_t outer) const;

  std::string_view op(Edge edge) const { return edge ? sites_[edge.node].def->op : std::string_view(); }
  /// Absent if there is no such input.
  Edge input(Edge edge, std::size_t index) const;
  /// The elements of a short Const.
  std::optional<Reals> literal(Edge edge) const;

 private:
  friend class Analysis;
  std::vector<Site> sites_;
  std::vector<Region> regions_;
  std::vector<std::size_t> order_;
  std::unordered_map<std::string_view, std::size_t> names_;
};

}  // namespace ferrule::tensorflow
