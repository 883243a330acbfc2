#include "import/tensorflow/calls.hpp"

#include <optional>

#include "base/fail.hpp"

namespace ferrule::tensorflow {
namespace {

constexpr std::size_t most_inlined_bytes = std::size_t{1} << 28;

[[noreturn]] void refuse_size(std::string hint) {
  fail(ErrorCode::limit_exceeded,
       join("with its functions inlined, the graph passes the limit of ", format_bytes(most_inlined_bytes)),
       std::move(hint));
}

/// The least that inlining makes. Each of the names grows by the caller's name and a slash.
struct Size {
  std::size_t bytes = 0;
  std::size_t names = 0;
};

/// A function that a node names, and the name under which its nodes are copied.
struct Callee {
  std::string_view function;
  std::string_view caller;
};

/// A list of nodes whose size is being added up.
struct Visit {
  std::string_view function;
  Size size;
  std::vector<Callee> uncounted;
};

std::vector<Callee> callees_of(const std::vector<NodeDef>& nodes, const GraphDef& graph) {
  std::vector<Callee> callees;
  for (const NodeDef& node : nodes) {
    for (const std::string_view function : call_of(node, graph).functions) {
      if (graph.functions.contains(function)) callees.push_back({function, node.name});
    }
  }
  return callees;
}

Size own_size(const FunctionDef& function) {
  Size size{.bytes = function.arguments.size() * sizeof(NodeDef), .names = function.arguments.size()};
  for (const NodeDef& node : function.nodes) {
    size.bytes += bytes_without_input_names(node);
    size.names += 1 + node.inputs.size();
  }
  return size;
}

}  // namespace

Call call_of(const NodeDef& node, const GraphDef& graph) {
  using Kind = Call::Kind;
  if (node.op == "PartitionedCall" || node.op == "StatefulPartitionedCall") return {Kind::plain, {node.text("f")}};
  if (node.op == "If" || node.op == "StatelessIf") {
    return {Kind::choice, {node.text("else_branch"), node.text("then_branch")}};
  }
  if (node.op == "While" || node.op == "StatelessWhile") return {Kind::loop, {node.text("cond"), node.text("body")}};
  return graph.functions.contains(node.op) ? Call{Kind::plain, {node.op}} : Call{};
}

std::size_t bytes_without_input_names(const NodeDef& node) {
  std::size_t bytes = sizeof node + node.name.size() + node.inputs.size() * sizeof(std::string);
  for (const Attr& attr : node.attrs) {
    bytes += sizeof attr + sizeof(std::string_view) * (attr.integers.size() + attr.reals.size() + attr.texts.size());
  }
  return bytes;
}

void check_inlined_bytes(std::size_t bytes) {
  if (bytes > most_inlined_bytes) refuse_size("split it into smaller models; a function's nodes count at each call");
}

void check_calls(const GraphDef& graph) {
  // A function has an entry without a size while it is on the stack.
  std::map<std::string_view, std::optional<Size>> sizes;
  std::vector<Visit> stack{{.uncounted = callees_of(graph.nodes, graph)}};
  while (!stack.empty()) {
    Visit& visit = stack.back();
    check_inlined_bytes(visit.size.bytes);
    if (visit.uncounted.empty()) {
      sizes[visit.function] = visit.size;
      stack.pop_back();
      continue;
    }
    const Callee callee = visit.uncounted.back();
    const auto [entry, is_new] = sizes.try_emplace(callee.function);
    if (is_new) {
      const FunctionDef& function = graph.functions.at(callee.function);
      stack.push_back({callee.function, own_size(function), callees_of(function.nodes, graph)});
    } else if (const std::optional<Size>& size = entry->second) {
      visit.size.bytes += size->bytes + size->names * (callee.caller.size() + 1);
      visit.size.names += size->names;
      visit.uncounted.pop_back();
    } else {
      refuse_size(join("the function ", quote(callee.function), " calls itself; write the recursion as a loop"));
    }
  }
}

}  // namespace ferrule::tensorflow
