#include "import/tensorflow/structure.hpp"

#include <algorithm>
#include <queue>
#include <tuple>
#include <utility>

#include "base/fail.hpp"

namespace ferrule::tensorflow {
namespace {

using Role = Site::Role;

constexpr int deepest_region = 32;
constexpr const char* export_again = "the graph was damaged by an edit; export it again";

bool is_identity(std::string_view op) {
  return op == "Identity" || op == "IdentityN" || op == "StopGradient" || op == "PreventGradient" || op == "Snapshot" ||
         op == "PlaceholderWithDefault" || op == "CheckNumerics" || op == "EnsureShape" || op == "Print";
}

}  // namespace

/// Sorts the nodes with the edges that close loops left out. Each loop gains two more vertices, after the nodes: a
/// gate that waits for all that enters, and one that waits for all that its exits could need.
class Analysis {
 public:
  Analysis(const GraphDef& graph, Structure& result)
      : sites_(result.sites_), regions_(result.regions_), result_(result), count_(graph.nodes.size()) {
    sites_.resize(count_);
    waits_.resize(count_);
    loop_of_.resize(count_, no_node);
    regions_.emplace_back();
    for (std::size_t i = 0; i < count_; ++i) {
      const NodeDef& node = graph.nodes[i];
      sites_[i].def = &node;
      if (node.name.empty() || node.op.empty()) node.refuse("a node needs both a name and an operator", export_again);
      if (!result.names_.emplace(node.name, i).second) node.refuse("another node has this name", "rename one of them");
    }
  }

  void run() {
    for (std::size_t i = 0; i < count_; ++i) connect(i);
    for (std::size_t i = 0; i < count_; ++i) find_entry(i);
    for (std::size_t i = 0; i < count_; ++i) find_variable(i);
    for (std::size_t i = 0; i < count_; ++i) find_exit(i);
    sort();
    close_loops();
    for (std::size_t i = 0; i < count_; ++i) {
      for (const Edge input : sites_[i].inputs) {
        if (input && sites_[i].role != Role::wire) sites_[input.node].readers.push_back(i);
      }
    }
  }

 private:
  struct Loop {
    std::size_t entry_gate = 0;
    std::size_t region = 0;
    Edge condition;
    std::vector<std::size_t> exits;
  };

  std::string_view op(std::size_t node) const { return sites_[node].def->op; }

  void connect(std::size_t node) {
    Site& site = sites_[node];
    for (const std::string_view input : site.def->inputs) {
      const bool only_orders = input.starts_with('^');
      const auto [name, output] = split_tensor_name(input.substr(only_orders ? 1 : 0));
      const Edge edge{result_.find(name), output};
      // Tools that strip training nodes leave such orderings behind.
      if (!edge && only_orders) continue;
      if (!edge) refuse_input(*site.def, name);
      sites_[edge.node].is_read = true;
      waits_[node].push_back(only_orders ? Edge{edge.node, -1} : edge);
      if (!only_orders) site.inputs.push_back(edge);
    }
    const std::string_view own = op(node);
    const bool takes_one = own == "Enter" || own == "Exit" || own == "NextIteration" || own == "LoopCond";
    if ((takes_one && site.inputs.size() != 1) || (own == "Switch" && site.inputs.size() != 2)) {
      site.def->refuse(join("it cannot have ", site.inputs.size(), " inputs"), export_again);
    }
    if (takes_one || own == "Switch" || (is_identity(own) && !site.inputs.empty())) site.role = Role::wire;
  }

  [[noreturn]] void refuse_input(const NodeDef& node, std::string_view name) const {
    const bool is_for_opencv = std::ranges::any_of(
        sites_, [](const Site& site) { return site.def->op == "PriorBox" || site.def->op == "DetectionOutput"; });
    if (is_for_opencv && node.line > 0) {
      node.refuse(join("this is a text graph made for OpenCV, and it holds no weights: ", quote(name), " is missing"),
                  "give Ferrule the frozen .pb that it was made from; that needs no text graph");
    }
    node.refuse(join("its input ", quote(name), " is not in the file"), export_again);
  }

  void find_entry(std::size_t node) {
    if (op(node) != "Enter") return;
    const NodeDef& def = *sites_[node].def;
    const auto [found, is_new] =
        frames_.try_emplace({def.text("frame_name"), def.integer("frame_number")}, loops_.size());
    if (is_new) {
      loops_.push_back({.entry_gate = waits_.size()});
      waits_.resize(waits_.size() + 2);
    }
    loop_of_[node] = found->second;
    const std::size_t gate = loops_[found->second].entry_gate;
    waits_[gate].insert(waits_[gate].end(), waits_[node].begin(), waits_[node].end());
    waits_[node] = {{gate}};
  }

  void find_variable(std::size_t node) {
    Edges& inputs = sites_[node].inputs;
    if (op(node) != "Merge") return;
    sites_[node].role = Role::merge;
    if (inputs.size() != 2) return;
    if (op(inputs[0].node) == "NextIteration") std::swap(inputs[0], inputs[1]);
    if (op(inputs[0].node) != "Enter" || op(inputs[1].node) != "NextIteration") return;
    sites_[node].role = Role::variable;
    loop_of_[node] = loop_of_[inputs[0].node];
    waits_[node] = {inputs[0]};
    waits_[loops_[loop_of_[node]].entry_gate + 1].push_back(inputs[1]);
  }

  void find_exit(std::size_t node) {
    if (op(node) != "Exit") return;
    const Edge source = sites_[node].inputs[0];
    const Edge variable = result_.input(source, 0);
    const Edge condition = result_.input(source, 1);
    if (op(source.node) != "Switch" || sites_[variable.node].role != Role::variable ||
        op(condition.node) != "LoopCond") {
      sites_[node].def->refuse("it does not end a loop that has a variable and a condition", export_again);
    }
    sites_[node].role = Role::exit;
    loop_of_[node] = loop_of_[variable.node];
    Loop& loop = loops_[loop_of_[node]];
    loop.condition = condition;
    loop.exits.push_back(node);
    waits_[loop.entry_gate + 1].push_back(source);
    waits_[node].clear();
  }

  /// Keeps the file's order where it can. Merges wait until nothing else is ready, so that those of one condition
  /// meet, and none in a group depends on another.
  void sort() {
    followers_.resize(waits_.size());
    for (std::size_t i = 0; i < waits_.size(); ++i) {
      unmet_.push_back(waits_[i].size());
      for (const Edge edge : waits_[i]) followers_[edge.node].push_back(i);
      if (waits_[i].empty() && (i >= count_ || sites_[i].role != Role::exit)) ready_.push(i);
    }
    std::vector<std::pair<Edge, std::size_t>> merges;
    while (!ready_.empty()) {
      while (!ready_.empty()) {
        const std::size_t vertex = ready_.top();
        ready_.pop();
        if (vertex >= count_) {
          pass_gate(vertex);
        } else if (sites_[vertex].role == Role::merge) {
          merges.emplace_back(place_merge(vertex), vertex);
        } else {
          place(vertex);
          emit(vertex, ++groups_);
        }
      }
      std::ranges::sort(merges);
      for (std::size_t i = 0; i < merges.size(); ++i) {
        if (i == 0 || merges[i].first != merges[i - 1].first) ++groups_;
        emit(merges[i].second, groups_);
      }
      merges.clear();
    }
    for (const Site& site : sites_) {
      if (site.group == 0) site.def->refuse("it depends on a cycle of nodes that is not a loop", export_again);
    }
  }

  void release(std::size_t vertex) {
    for (const std::size_t follower : followers_[vertex]) {
      if (--unmet_[follower] == 0) ready_.push(follower);
    }
  }

  void emit(std::size_t node, std::size_t group) {
    sites_[node].position = result_.order_.size();
    sites_[node].group = group;
    result_.order_.push_back(node);
    release(node);
  }

  void pass_gate(std::size_t gate) {
    Loop& loop = loops_[(gate - count_) / 2];
    if (gate == loop.entry_gate) {
      const std::size_t parent = innermost(waits_[gate]);
      loop.region = add_region({.parent = parent == no_node ? 0 : parent});
      release(gate);
      return;
    }
    ++groups_;
    for (const std::size_t exit : loop.exits) {
      sites_[exit].region = regions_[loop.region].parent;
      sites_[exit].inputs = {source(sites_[exit].inputs[0])};
      emit(exit, groups_);
    }
  }

  std::size_t add_region(Region region) {
    region.depth = regions_[region.parent].depth + 1;
    if (region.depth > deepest_region) {
      fail(ErrorCode::limit_exceeded, join("conditions and loops nest deeper than the limit of ", deepest_region),
           "simplify the model's control flow");
    }
    regions_.push_back(std::move(region));
    return regions_.size() - 1;
  }

  std::size_t region_of(Edge edge) {
    const Site& site = sites_[edge.node];
    if (op(edge.node) != "Switch" || edge.output < 0 || loop_of_[edge.node] != no_node) return site.region;
    const bool side = edge.output != 0;
    const auto [found, is_new] = sides_.try_emplace({site.region, site.inputs[1], side}, regions_.size());
    if (is_new) add_region({.parent = site.region, .predicate = site.inputs[1], .side = side});
    return found->second;
  }

  /// `no_node` if the edges' regions do not lie one within another.
  std::size_t innermost(const Edges& edges) {
    std::size_t inner = 0;
    for (const Edge edge : edges) {
      const std::size_t region = region_of(edge);
      if (result_.is_within(inner, region)) continue;
      if (!result_.is_within(region, inner)) return no_node;
      inner = region;
    }
    return inner;
  }

  /// What `edge` carries, once its node has been placed.
  Edge source(Edge edge) const {
    const Site& site = sites_[edge.node];
    if (site.role != Role::wire) return edge;
    const auto index = static_cast<std::size_t>(op(edge.node) == "IdentityN" ? edge.output : 0);
    if (index >= site.inputs.size()) site.def->refuse(join("it has no output ", index), export_again);
    return site.inputs[index];
  }

  void place(std::size_t node) {
    Site& site = sites_[node];
    if (loop_of_[node] != no_node) {
      site.region = loops_[loop_of_[node]].region;
      site.inputs[0] = source(site.inputs[0]);
      return;
    }
    // A loop's switches leave their values in its region.
    if (op(node) == "Switch" && op(site.inputs[1].node) == "LoopCond") loop_of_[node] = 0;
    site.region = innermost(waits_[node]);
    for (Edge& input : site.inputs) input = source(input);
    if (site.region == no_node) strand(site);
  }

  static void strand(Site& site) {
    site.region = 0;
    site.role = Role::stranded;
  }

  /// Gives the predicate.
  Edge place_merge(std::size_t node) {
    Site& site = sites_[node];
    const Edges given = std::exchange(site.inputs, {});
    std::vector<std::size_t> regions;
    for (const Edge input : given) regions.push_back(region_of(input));
    if (given.size() == 1 && !regions_[regions[0]].predicate) {
      site = {.def = site.def,
              .role = Role::wire,
              .inputs = {source(given[0])},
              .region = regions[0],
              .is_read = site.is_read};
      return {};
    }
    strand(site);
    if (given.empty() || given.size() > 2) return {};
    const std::size_t first = regions_[regions.back()].depth > regions_[regions.front()].depth ? 1 : 0;
    const Region& inner = regions_[regions[first]];
    if (!inner.predicate) return {};
    Edges inputs{{}, {}, inner.predicate};
    inputs[inner.side ? 1 : 0] = source(given[first]);
    if (given.size() == 2) {
      // A constant that has lost its ordering input seems to lie outside the condition.
      const Region& other = regions_[regions[1 - first]];
      const bool is_opposite =
          other.parent == inner.parent && other.predicate == inner.predicate && other.side != inner.side;
      if (!is_opposite && !result_.is_within(inner.parent, regions[1 - first])) return {};
      inputs[inner.side ? 0 : 1] = source(given[1 - first]);
    }
    site.inputs = std::move(inputs);
    site.role = Role::merge;
    site.region = inner.parent;
    return inner.predicate;
  }

  /// TensorFlow 2 passes even weights round a loop. A variable that never changes becomes a wire.
  void close_loops() {
    for (std::size_t i = 0; i < count_; ++i) {
      Site& site = sites_[i];
      if (site.role != Role::variable) continue;
      const Edge condition = loops_[loop_of_[i]].condition;
      site.inputs = {site.inputs[0], source(site.inputs[1]), condition ? source(condition) : Edge()};
      if (site.inputs[1] != Edge{i}) continue;
      site.inputs.resize(1);
      site.role = Role::wire;
    }
    for (const std::size_t node : result_.order_) {
      if (sites_[node].role == Role::wire) skip_wires(node);
    }
    for (std::size_t i = 0; i < count_; ++i) {
      skip_wires(i);
      if (sites_[i].role != Role::variable) continue;
      regions_[sites_[i].region].variables.push_back(i);
      regions_[sites_[i].region].condition = sites_[i].inputs[2];
    }
  }

  void skip_wires(std::size_t node) {
    for (Edge& input : sites_[node].inputs) input = input ? source(input) : input;
  }

  std::vector<Site>& sites_;
  std::vector<Region>& regions_;
  Structure& result_;
  std::size_t count_;
  /// For each vertex, the edges it waits for; output -1 only orders.
  std::vector<Edges> waits_;
  std::vector<std::vector<std::size_t>> followers_;
  std::vector<std::size_t> unmet_;
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready_;
  std::size_t groups_ = 0;
  std::vector<Loop> loops_;
  std::vector<std::size_t> loop_of_;
  std::map<std::pair<std::string_view, std::int64_t>, std::size_t> frames_;
  std::map<std::tuple<std::size_t, Edge, bool>, std::size_t> sides_;
};

Structure::Structure(const GraphDef& graph) { Analysis(graph, *this).run(); }

std::size_t Structure::find(std::string_view name) const {
  const auto found = names_.find(name);
  return found != names_.end() ? found->second : no_node;
}

bool Structure::is_within(std::size_t inner, std::size_t outer) const {
  while (regions_[inner].depth > regions_[outer].depth) inner = regions_[inner].parent;
  return inner == outer;
}

Edge Structure::input(Edge edge, std::size_t index) const {
  return edge && index < sites_[edge.node].inputs.size() ? sites_[edge.node].inputs[index] : Edge();
}

std::optional<Reals> Structure::literal(Edge edge) const {
  constexpr std::size_t longest_message = 4096;
  constexpr std::int64_t most_elements = 1024;
  const Attr* value = op(edge) == "Const" ? sites_[edge.node].def->find("value") : nullptr;
  if (value == nullptr || value->texts.size() != 1 || value->texts[0].size() > longest_message) return std::nullopt;
  try {
    const TensorDef def = read_tensor_def(value->texts[0]);
    if (def.shape.count() > most_elements) return std::nullopt;
    return read_reals(decode_tensor(def, def.shape));
  } catch (const Exception&) {
    return std::nullopt;  // Lowering the node reports it, if it is needed.
  }
}

}  // namespace ferrule::tensorflow
