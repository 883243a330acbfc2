// TensorFlow 2 keeps calls, conditions and loops as functions. They are spelt out here as TensorFlow 1 would.
#include <algorithm>
#include <array>
#include <deque>

#include "base/fail.hpp"
#include "import/format.hpp"
#include "import/tensorflow/graph_def.hpp"

namespace ferrule::tensorflow {
namespace {

using Names = std::vector<std::string>;

/// Functions that call themselves, or each other many times over, end here.
constexpr std::size_t most_inlined_bytes = std::size_t{1} << 28;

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

class Inliner {
 public:
  explicit Inliner(GraphDef& graph) : graph_(graph) {}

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
    const bool is_call = node.op == "PartitionedCall" || node.op == "StatefulPartitionedCall";
    const bool is_if = node.op == "If" || node.op == "StatelessIf";
    const bool is_while = node.op == "While" || node.op == "StatelessWhile";
    if (!is_call && !is_if && !is_while && !graph_.functions.contains(node.op)) return false;
    caller_ = &node;
    Names inputs = node.inputs;
    std::erase_if(inputs, [](const std::string& input) { return input.starts_with('^'); });
    if (is_if) {
      add(node.name, "IdentityN", expand_if(inputs));
    } else if (is_while) {
      add(node.name, "IdentityN", expand_while(inputs));
    } else {
      add(node.name, "IdentityN", call(is_call ? node.text("f") : node.op, "/", inputs));
    }
    return true;
  }

  void add(NodeDef node) {
    bytes_ += sizeof node + node.name.size();
    for (const std::string& input : node.inputs) bytes_ += sizeof input + input.size();
    for (const Attr& attr : node.attrs) {
      bytes_ += sizeof attr + sizeof(std::string_view) * (attr.integers.size() + attr.reals.size() + attr.texts.size());
    }
    if (bytes_ > most_inlined_bytes) refuse_size();
    node.is_inlined = caller_->is_inlined || node.name != caller_->name;
    made_.push_back(std::move(node));
  }

  [[noreturn]] static void refuse_size() {
    fail(ErrorCode::limit_exceeded,
         join("with its functions inlined, the graph passes the limit of ", format_bytes(most_inlined_bytes)),
         "a function may be calling itself; write the recursion as a loop");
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
      bytes_ += prefix.size();
      if (bytes_ > most_inlined_bytes) refuse_size();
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
      add(std::move(node));
    }
    Names results;
    for (const std::string_view result : function.results) results.push_back(rename(result));
    return results;
  }

  Names expand_if(const Names& inputs) {
    if (inputs.empty()) caller_->refuse("it has no condition", "export the model again");
    // Waiting for every input puts all the switches in the same loop or branch.
    Names waits{inputs.front()};
    for (const std::string& input : inputs) waits.push_back(join("^", split_tensor_name(input).first));
    const std::string condition = glue("Identity", 0, std::move(waits));
    std::array<Names, 2> results;
    for (std::size_t i = 0; i < inputs.size(); ++i) glue("Switch", i, {inputs[i], condition});
    for (std::size_t side = 0; side < 2; ++side) {
      Names arguments;
      for (std::size_t i = 1; i < inputs.size(); ++i) arguments.push_back(join(glue_name("Switch", i), ":", side));
      const std::string pivot = glue("Identity", 1 + side, {join(glue_name("Switch", 0), ":", side)});
      const Names own =
          call(caller_->text(side == 1 ? "then_branch" : "else_branch"), side == 1 ? "/then/" : "/else/", arguments);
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

  Names expand_while(const Names& inputs) {
    Names merges;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      glue("Enter", i, {inputs[i]});
      made_.back().attrs.push_back({.name = "frame_number", .integers = {loops_}});
      merges.push_back(glue("Merge", i, {glue_name("Enter", i), glue_name("NextIteration", i)}));
    }
    ++loops_;
    const std::string condition = glue("LoopCond", 0, call(caller_->text("cond"), "/cond/", merges));
    Names current;
    Names exits;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      current.push_back(glue("Switch", i, {merges[i], condition}) + ":1");
      exits.push_back(glue("Exit", i, {glue_name("Switch", i)}));
    }
    const Names next = call(caller_->text("body"), "/body/", current);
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
};

}  // namespace

void inline_functions(GraphDef& graph) {
  if (!graph.functions.empty()) Inliner(graph).run();
}

}  // namespace ferrule::tensorflow
