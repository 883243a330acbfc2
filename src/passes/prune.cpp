#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "ops/placeholder.hpp"
#include "passes/passes.hpp"

namespace ferrule {
namespace {

struct UnknownKind {
  const Node* first = nullptr;
  std::size_t count = 0;
};

struct Obstacles {
  std::map<std::string, UnknownKind> unknown;
  std::vector<const Node*> refused;
  const Node* blocked = nullptr;
};

/// Enough for any real model, and a bound on the message for a damaged one.
constexpr std::size_t most_listed = 50;

const Error& error_of(const Node& node) { return node.op.as<Placeholder>()->error; }

Obstacles find_obstacles(const Graph& graph) {
  Obstacles found;
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    const auto* placeholder = node.op.as<Placeholder>();
    if (placeholder == nullptr) continue;
    if (placeholder->reason == Placeholder::Reason::unknown_operator) {
      UnknownKind& kind = found.unknown[node.origin.kind];
      if (kind.count++ == 0) kind.first = &node;
    } else if (placeholder->reason == Placeholder::Reason::refused) {
      found.refused.push_back(&node);
    } else if (found.blocked == nullptr) {
      found.blocked = &node;
    }
  }
  return found;
}

Error unknown_operators(const std::map<std::string, UnknownKind>& unknown) {
  Error error{.code = ErrorCode::unsupported};
  error.message = unknown.size() == 1
                      ? "the model needs an operator that Ferrule does not have: "
                      : join("the model needs ", unknown.size(), " operators that Ferrule does not have: ");
  for (const auto& [kind, nodes] : unknown) {
    if (error.places.size() == most_listed) {
      error.message += join(" and ", unknown.size() - most_listed, " more");
      break;
    }
    error.message +=
        join(error.places.empty() ? "" : ", ", quote(kind), " (", nodes.count, nodes.count == 1 ? " node)" : " nodes)");
    error.places.push_back(join(nodes.count > 1 ? "first " : "", nodes.first->place()));
    const std::string& hint = error_of(*nodes.first).hint;
    if (!hint.empty() && error.hint.find(hint) == std::string::npos) error.hint += hint + "; ";
  }
  error.hint +=
      "choose outputs that come before these nodes (--output NAME), or supply the operators (--plugin LIB.so)";
  return error;
}

Error refusal(const Node& node) {
  Error error = error_of(node);
  if (std::ranges::none_of(error.places, [](const std::string& place) { return place.starts_with("at "); })) {
    error.places.insert(error.places.begin(), node.place());
  }
  return error;
}

}  // namespace

void prune_and_check(Graph& graph) {
  graph.remove_dead_code();
  const Obstacles found = find_obstacles(graph);
  if (found.unknown.empty() && found.refused.empty()) {
    if (found.blocked == nullptr) return;
    throw Exception({ErrorCode::unsupported,
                     "this layer reads from one that could not be imported",
                     {found.blocked->place()},
                     "choose outputs that do not need it"});
  }
  Error error = found.unknown.empty() ? refusal(*found.refused[0]) : unknown_operators(found.unknown);
  // Each further reason is given once, however many nodes share it.
  std::vector<std::string> reasons{error.message};
  for (const Node* node : found.refused) {
    const std::string& reason = error_of(*node).message;
    if (reasons.size() == most_listed || std::ranges::find(reasons, reason) != reasons.end()) continue;
    reasons.push_back(reason);
    error.places.push_back(join("also ", node->place(), ": ", reason));
  }
  throw Exception(error);
}

}  // namespace ferrule
