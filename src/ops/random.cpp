#include "ops/random.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/define_op.hpp"
#include "ops/control.hpp"
#include "ops/shared.hpp"
#include "ops/views.hpp"

namespace ferrule {
namespace {

constexpr std::uint32_t low_word(std::uint64_t x) { return static_cast<std::uint32_t>(x); }
constexpr std::uint32_t high_word(std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32); }

std::array<std::uint32_t, 4> counter_of(std::uint64_t position, std::uint64_t stream) {
  return {low_word(position), high_word(position), low_word(stream), high_word(stream)};
}

float unit_interval(std::uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

/// The Box-Muller transform.
std::pair<float, float> normal_pair(std::uint32_t first, std::uint32_t second) {
  const float radius = std::sqrt(-2 * std::log((static_cast<float>(first) + 1) * 0x1p-32F));
  const float angle = 2 * std::numbers::pi_v<float> * unit_interval(second);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

}  // namespace

TensorType random_state_type() { return {DType::i64, {2}}; }

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t key) {
  std::uint32_t first_key = low_word(key);
  std::uint32_t second_key = high_word(key);
  for (int round = 0; round < 10; ++round, first_key += 0x9E3779B9, second_key += 0xBB67AE85) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t b = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {high_word(b) ^ counter[1] ^ first_key, low_word(b), high_word(a) ^ counter[3] ^ second_key, low_word(a)};
  }
  return counter;
}

Random::Sequence Random::sequence(const std::int64_t* state, std::span<const std::int64_t> trips) const {
  Sequence result{static_cast<std::uint64_t>(state[has_own_seed ? 1 : 0]), static_cast<std::uint64_t>(stream)};
  for (const std::int64_t trip : trips) {
    const auto words = philox(counter_of(static_cast<std::uint64_t>(trip), result.stream), result.key);
    result.stream = std::uint64_t{words[1]} << 32 | words[0];
  }
  return result;
}

void Random::draw(const Sequence& sequence, std::int64_t first_block, std::span<float> values) const {
  for (std::int64_t at = 0; at < std::ssize(values); at += block_size) {
    const auto position = static_cast<std::uint64_t>(first_block + at / block_size);
    const auto words = philox(counter_of(position, sequence.stream), sequence.key);
    std::array<float, block_size> block{};
    if (distribution == Distribution::uniform) {
      std::ranges::transform(words, block.begin(), unit_interval);
    } else {
      std::tie(block[0], block[1]) = normal_pair(words[0], words[1]);
      std::tie(block[2], block[3]) = normal_pair(words[2], words[3]);
    }
    std::copy_n(block.begin(), std::min(block_size, std::ssize(values) - at), values.begin() + at);
  }
}

void Random::fields(Fields& field) {
  field("distribution", distribution, {"uniform", "normal"});
  field("stream", stream);
  field("has_own_seed", has_own_seed);
}

Types Random::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  if (in.has(1)) {
    in.expect_dtype(1, DType::i64, "state");
    expect_same_extent(list_length(in, 1, "state"), 2, "number of keys given and the number needed");
  }
  if (in.has(2)) in.expect_dtype(2, DType::i64, "trips");
  const Fact scalar{.type = {DType::f32, {}}};
  const std::array facts{&scalar, &in[0]};
  return Expand{}.infer(Facts(facts));
}

void Random::evaluate(const Arguments& in, Results out) const {
  if (!in[1]) fail(ErrorCode::invalid_model, "random numbers have no state to draw from", "build the model again");
  const Integers state = read_integers(in[1]);
  draw(sequence(state.data(), in[2] ? read_integers(in[2]) : Integers()), 0, out[0].values<float>());
}

FERRULE_DEFINE_OP(Random)

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.
bool draws_random_numbers(const Op& op) {
  const auto holds_one = [](const Graph& graph) {
    return std::ranges::any_of(graph.order(), [&](NodeId id) { return draws_random_numbers(graph[id].op); });
  };
  if (const auto* loop = op.as<Loop>()) return holds_one(*loop->body);
  if (const auto* choice = op.as<If>()) return holds_one(*choice->then_branch) || holds_one(*choice->else_branch);
  return op.is<Random>();
}
// NOLINTEND(misc-no-recursion)

}  // namespace ferrule
