#include "engine/invented_counts.hpp"

#include <algorithm>
#include <set>

#include "base/elements.hpp"
#include "base/hash.hpp"
#include "graph/open_graph.hpp"
#include "ops/select.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t greatest_count = std::int64_t{1} << probes_of_each_size;
/// For a count that no mask bounds, such as a sum of durations.
constexpr std::int64_t usual_bound = 340;

bool is_prime(std::int64_t number) {
  for (std::int64_t factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return false;
  }
  return number > 1;
}

}  // namespace

CountSource example_counts(const Integers& others) {
  return [taken = std::make_shared<std::set<std::int64_t>>(others.begin(), others.end())](std::int64_t most) {
    // Few networks have an extent that is a prime past this.
    constexpr std::int64_t least = 11;
    const std::int64_t start = std::min(most, greatest_count) * 3 / 4;
    const auto take = [&](std::int64_t count) { return is_prime(count) && taken->insert(count).second; };
    for (std::int64_t count = start; count >= std::max(start / 2, least); --count) {
      if (take(count)) return count;
    }
    std::int64_t count = std::max(start, least);
    while (!take(count)) ++count;
    return count;
  };
}

CountSource probe_counts(std::uint64_t probe) {
  return [probe, bits = probe](std::int64_t most) mutable -> std::int64_t {
    bits = hash_combine(bits, static_cast<std::uint64_t>(most));
    const std::int64_t top = std::min(most, std::int64_t{1} << probe % probes_of_each_size);
    const std::int64_t count = top - top * static_cast<std::int64_t>(bits % 512) / 1024;
    if (probe < probes_of_each_size) return count;
    const std::uint64_t kind = (bits >> 9) % 8;
    if (kind < 2) return std::min(static_cast<std::int64_t>(kind), top);
    if (kind == 2) return top;
    return count - count % std::min(std::int64_t{1} << kind % 4, std::max<std::int64_t>(count, 1));
  };
}

std::optional<std::vector<Tensor>> invent_results(const OpenStage& stage, const Integers& sizes,
                                                  const CountSource& count) {
  static std::int64_t unread = 0;
  const Graph& graph = stage.graph;
  if (!stage.next || stage.starts_body() || !stage.next->host_nodes.empty()) return std::nullopt;
  std::vector<Tensor> results;
  for (const ValueId value : stage.next->rest_inputs) {
    const TensorType type = type_at(sizes, graph, value);
    if (const auto* size_value = graph.producer_as<SizeValue>(value)) {
      results.push_back(value_of(type, size_value->elements, sizes));
    } else if (!stage.next->deciding[results.size()] || !is_foldable(type.shape)) {
      results.push_back(Tensor::wrap(&unread, type));
    } else if (is_integer(type.dtype) && type.shape.count() == 1) {
      const bool has_mask = graph.producer_as<CountNonZero>(value) != nullptr;
      const std::int64_t most =
          has_mask ? type_at(sizes, graph, graph.producer(value)->input(0)).shape.count() : usual_bound;
      results.push_back(integer_tensor(type, Integers{count(most)}));
    } else {
      return std::nullopt;
    }
  }
  return results;
}

}  // namespace ferrule
