// TensorFlow 2 keeps calls, conditions and loops as functions. They are spelt out here as TensorFlow 1 would.
#include <algorithm>
#include <array>
#include <deque>

#include "base/fail.hpp"
#include "import/format.hpp"
#include "import/tensorflow/calls.hpp"
#include "import/tensorflow/operators.hpp"

namespace ferrule::tensorflow {
namespace {

using Names = std::vector<std::string>;

/// Inside a function an output goes by its name. These are the ones that are not their operator's first.
int first_output_of(std::string_view op, std::string_view result) {
  struct Later {
    std::string_view op;
    std::string_view result;
    int index;
  };
  static constexpr auto later = std::to_array<Later>({
      {"TopK", "indices", 1},
      {"MaxPoolWithArgmax", "argmax", 1},
      {"Switch", "output_true", 1},
      {"Merge", "value_index", 1},
      {"TensorArrayV3", "flow", 1},
      {"TensorArrayConcat", "lengths", 1},
      {"TensorListConcat", "lengths", 1},
      {"CombinedNonMaxSuppression", "nmsed_scores", 1},
      {"CombinedNonMaxSuppression", "nmsed_classes", 2},
      {"CombinedNonMaxSuppression", "valid_detections", 3},
      {"NonMaxSuppressionV4", "valid_outputs", 1},
      {"NonMaxSuppressionV5", "selected_scores", 1},
      {"NonMaxSuppressionV5", "valid_outputs", 2},
      {"FusedBatchNorm", "batch_mean", 1},
      {"FusedBatchNorm", "batch_variance", 2},
      {"FusedBatchNorm", "reserve_space", 3},
  });
  const auto* found = std::ranges::find_if(
      later, [&](const Later& entry) { return op.starts_with(entry.op) && result.starts_with(entry.result); });
  return found != later.end() ? found->index : 0;
}

bool is_random(const NodeDef& node) { return find_operator(random_operators(), node.op) != nullptr; }

/// A node lies in a loop only if it waits for something in it. Random nodes must, even with constant inputs, or every
/// trip would share one draw. So they, and the calls that lead to them, are anchored by an ordering input.
class Inliner {
 public:
  explicit Inliner(GraphDef& graph) : graph_(graph) {
    for (const auto& [name, function] : graph.functions) {
      has_random_ = has_random_ || std::ranges::any_of(function.nodes, is_random);
    }
  }

  void run() {
    std::deque<NodeDef> pending(std::make_move_iterator(graph_.nodes.begin()),
                                std::make_move_iterator(graph_.nodes.end()));
    graph_.nodes.clear();
    while (!pending.empty()) {
      NodeDef node = std::move(pending.front());
      pending.pop_front();
      if (!expand(node)) graph_.nodes.push_back(std::move(node));
      check_node_count(std::ssize(graph_.nodes));
      pending.insert(pending.begin(), std::make_move_iterator(made_.begin()), std::make_move_iterator(made_.end()));
      made_.clear();
    }
  }

 private:
  bool expand(const NodeDef& node) {
    const Call made = call_of(node, graph_);
    if (made.kind == Call::Kind::none) return false;
    caller_ = &node;
    Names inputs = node.inputs;
    const bool is_anchored = !inputs.empty() && inputs.back().starts_with('^') && inputs.back().ends_with("/#Merge0");
    anchor_ = is_anchored ? inputs.back() : "";
    std::erase_if(inputs, [](const std::string& input) { return input.starts_with('^'); });
    if (made.kind == Call::Kind::choice) {
      add(node.name, "IdentityN", expand_if(made.functions, inputs));
    } else if (made.kind == Call::Kind::loop) {
      add(node.name, "IdentityN", expand_while(made.functions[0], made.functions[1], inputs));
    } else {
      add(node.name, "IdentityN", call(made.functions[0], "/", inputs));
    }
    return true;
  }

  void add(NodeDef node) {
    bytes_ += bytes_without_input_names(node);
    for (const std::string& input : node.inputs) bytes_ += input.size();
    check_inlined_bytes(bytes_);
    node.is_inlined = caller_->is_inlined || node.name != caller_->name;
    made_.push_back(std::move(node));
  }

  std::string add(const std::string& name, std::string_view op, Names inputs) {
    add({.name = name, .op = op, .inputs = std::move(inputs), .spelling = caller_->op, .line = caller_->line});
    return name;
  }

  /// TensorFlow allows no `#` in a name, so these cannot clash.
  std::string glue_name(std::string_view op, std::size_t index) const { return join(caller_->name, "/#", op, index); }
  std::string glue(std::string_view op, std::size_t index, Names inputs) {
    return add(glue_name(op, index), op, std::move(inputs));
  }

  void anchor(Names& inputs) const {
    if (!anchor_.empty()) inputs.push_back(anchor_);
  }

  Names call(std::string_view name, std::string_view scope, const Names& arguments) {
    const auto found = graph_.functions.find(name);
    if (found == graph_.functions.end()) {
      caller_->refuse(join("the function ", quote(name), " is not in the file"), "keep the graph's `library` field");
    }
    const FunctionDef& function = found->second;
    if (function.arguments.size() != arguments.size()) {
      caller_->refuse(join(quote(name), " takes ", function.arguments.size(), " inputs, not ", arguments.size()),
                      "export the model again");
    }
    const std::string prefix = join(caller_->name, scope);
    std::map<std::string_view, std::string_view> ops;
    for (const NodeDef& node : function.nodes) ops[node.name] = node.op;
    const auto rename = [&](std::string_view input) {
      check_inlined_bytes(bytes_ += prefix.size());
      if (input.starts_with('^')) return join("^", prefix, input.substr(1));
      const auto [stem, index] = split_tensor_name(input);
      const std::string_view node = stem.substr(0, stem.find(':'));
      const std::string_view result = stem.substr(std::min(node.size() + 1, stem.size()));
      const auto op = ops.find(node);
      return join(prefix, node, ":", std::int64_t{index} + (op != ops.end() ? first_output_of(op->second, result) : 0));
    };
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      add(join(prefix, function.arguments[i]), "Identity", {arguments[i]});
    }
    for (NodeDef node : function.nodes) {
      node.name.insert(0, prefix);
      for (std::string& input : node.inputs) input = rename(input);
      if (is_random(node) || (has_random_ && call_of(node, graph_).kind != Call::Kind::none)) anchor(node.inputs);
      add(std::move(node));
    }
    Names results;
    for (const std::string_view result : function.results) results.push_back(rename(result));
    return results;
  }

  Names expand_if(const std::vector<std::string_view>& branches, const Names& inputs) {
    if (inputs.empty()) caller_->refuse("it has no condition", "export the model again");
    // Waiting for every input puts all the switches in the same loop or branch.
    Names waits{inputs.front()};
    for (const std::string& input : inputs) waits.push_back(join("^", split_tensor_name(input).first));
    anchor(waits);
    const std::string condition = glue("Identity", 0, std::move(waits));
    std::array<Names, 2> results;
    for (std::size_t i = 0; i < inputs.size(); ++i) glue("Switch", i, {inputs[i], condition});
    for (std::size_t side = 0; side < 2; ++side) {
      Names arguments;
      for (std::size_t i = 1; i < inputs.size(); ++i) arguments.push_back(join(glue_name("Switch", i), ":", side));
      const std::string pivot = glue("Identity", 1 + side, {join(glue_name("Switch", 0), ":", side)});
      const Names own = call(branches[side], side == 1 ? "/then/" : "/else/", arguments);
      for (std::size_t i = 0; i < own.size(); ++i) {
        results.at(side).push_back(glue("Identity", 3 + 2 * i + side, {own[i], "^" + pivot}));
      }
    }
    if (results[0].size() != results[1].size()) {
      caller_->refuse("its branches give different numbers of results", "export the model again");
    }
    Names merged;
    for (std::size_t i = 0; i < results[0].size(); ++i) {
      merged.push_back(glue("Merge", i, {results[0][i], results[1][i]}));
    }
    return merged;
  }

  Names expand_while(std::string_view test, std::string_view body, const Names& inputs) {
    Names merges;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      glue("Enter", i, {inputs[i]});
      anchor(made_.back().inputs);
      made_.back().attrs.push_back({.name = "frame_number", .integers = {loops_}});
      merges.push_back(glue("Merge", i, {glue_name("Enter", i), glue_name("NextIteration", i)}));
    }
    ++loops_;
    anchor_ = "^" + glue_name("Merge", 0);
    const std::string condition = glue("LoopCond", 0, call(test, "/cond/", merges));
    Names current;
    Names exits;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      current.push_back(glue("Switch", i, {merges[i], condition}) + ":1");
      exits.push_back(glue("Exit", i, {glue_name("Switch", i)}));
    }
    const Names next = call(body, "/body/", current);
    if (next.size() != inputs.size()) {
      caller_->refuse(join("its body turns ", inputs.size(), " values into ", next.size()), "export the model again");
    }
    for (std::size_t i = 0; i < next.size(); ++i) glue("NextIteration", i, {next[i]});
    return exits;
  }

  GraphDef& graph_;
  const NodeDef* caller_ = nullptr;
  std::vector<NodeDef> made_;
  std::size_t bytes_ = 0;
  std::int64_t loops_ = 1;
  bool has_random_ = false;
  /// An ordering after the innermost loop around the call that is being expanded. It may be empty.
  std::string anchor_;
};

}  // namespace

void inline_functions(GraphDef& graph) {
  if (graph.functions.empty()) return;
  check_calls(graph);
  Inliner(graph).run();
}

}  // namespace ferrule::tensorflow
