#include "engine/pinning.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/backend.hpp"
#include "base/fail.hpp"
#include "base/half.hpp"
#include "engine/runner.hpp"

namespace ferrule {
namespace {

/// Only `*` and `?` are special: brackets and backslashes occur in layers' names.
std::string to_glob(std::string_view pattern) {
  std::string glob;
  for (const char letter : pattern) {
    if (letter == '[' || letter == '\\') glob += '\\';
    glob += letter;
  }
  return glob;
}

[[noreturn]] void refuse_pattern(const Graph& graph, const std::string& pattern, std::string_view flag) {
  std::vector<std::string> names;
  for (const NodeId id : graph.order())
    names.insert(names.end(), graph[id].origin.names.begin(), graph[id].origin.names.end());
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  const std::vector<std::string> near = nearest_names(pattern, names);
  fail(ErrorCode::unknown_name, join("no layer of the engine matches the ", flag, " pattern ", quote(pattern)),
       near.empty() ? "a pattern covers a whole name or type, as in \"*attention*\"; `ferrule compare` lists the names"
                    : join("the nearest names are ", quote_all(near)));
}

/// Infinities do not count, since FP16 holds them.
bool nears_overflow(const Tensor& tensor) {
  // Other data than the sample will give somewhat larger values.
  constexpr float safe = largest_f16 / 2;
  const Tensor floats = tensor.as(DType::f32);
  return std::ranges::any_of(floats.values<float>(), [](float x) { return std::isfinite(x) && std::abs(x) > safe; });
}

}  // namespace

std::vector<NodeId> nodes_named(const Graph& graph, const std::string& pattern, std::string_view flag) {
  const std::string glob = to_glob(pattern);
  const auto matches = [&](const std::string& name) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; };
  std::vector<NodeId> nodes = graph.order();
  std::erase_if(nodes, [&](NodeId id) {
    return !matches(graph[id].origin.kind) && std::ranges::none_of(graph[id].origin.names, matches);
  });
  if (nodes.empty()) refuse_pattern(graph, pattern, flag);
  return nodes;
}

void pin_by_name(Graph& graph, std::span<const std::string> patterns) {
  for (const std::string& pattern : patterns) {
    for (const NodeId id : nodes_named(graph, pattern, "--keep-fp32")) graph.set_keep_fp32(id, true);
  }
}

void pin_overflows(Blueprint& blueprint, const Tensors& sample, int threads) {
  Graph& graph = blueprint.graph;
  std::vector<Port> probes;
  const auto probe = [&](ValueId value) {
    if (graph.dtype(value) == DType::f32) probes.push_back({join(index_of(value)), value});
  };
  for (const Port& input : graph.inputs()) probe(input.value);
  for (const NodeId id : graph.order()) std::ranges::for_each(graph[id].outputs, probe);
  if (probes.empty()) return;

  // With every value as an output nothing is fused away, so the result holds for any device's fusions.
  Blueprint probed{.graph = graph, .rules = blueprint.rules};
  probed.graph.set_outputs(probes);
  probed.graph.remove_dead_code();
  Runner runner(std::make_shared<const Runtime>(std::move(probed), cpu::make_backend(threads), LoadOptions{}));
  const Tensors values = at_place([] { return "in the sample data"; }, [&] { return runner.run(sample, {}); });
  for (const auto& [name, value] : probes) {
    if (!nears_overflow(values.at(name))) continue;
    if (graph[value].producer != NodeId::none) graph.set_keep_fp32(graph[value].producer, true);
    for (const NodeId reader : graph[value].readers) graph.set_keep_fp32(reader, true);
  }
}

}  // namespace ferrule
