#include "ops/control.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

using KnownFacts = std::vector<Fact>;

void expect_count(std::size_t found, std::size_t expected, std::string_view what) {
  if (found == expected) return;
  fail(ErrorCode::invalid_model, join("there are ", found, " ", what), join("there must be ", expected));
}

void expect_one(const TensorType& type, DType dtype, std::string_view role) {
  if (type.dtype == dtype && may_equal(type.shape.count(), 1)) return;
  fail(type.dtype == dtype ? ErrorCode::invalid_shape : ErrorCode::invalid_type, join("the ", role, " is ", type),
       join("it must be one ", dtype));
}

/// What is known of a graph's outputs, given this much of its inputs.
KnownFacts retype(const Graph& graph, const KnownFacts& inputs) {
  expect_count(graph.inputs().size(), inputs.size(), "inputs to the subgraph");
  std::deque<Fact> computed;
  std::vector<const Fact*> facts(graph.value_capacity());
  const auto fact_of = [&](ValueId value) -> const Fact* {
    if (value == ValueId::none) return nullptr;
    return graph.constant(value) ? &graph[value] : facts[index_of(value)];
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) facts[index_of(graph.inputs()[i].value)] = &inputs[i];
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    std::vector<const Fact*> read(node.inputs.size());
    std::ranges::transform(node.inputs, read.begin(), fact_of);
    const Types types = at_place([&] { return node.place(); }, [&] { return node.op.infer(Facts(read)); });
    // With an input of unknown rank, an operator may speak only of its first output.
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      Fact& fact = computed.emplace_back();
      fact.type = i < types.size() ? types[i] : TensorType{graph.dtype(node.outputs[i]), Shape::unranked()};
      facts[index_of(node.outputs[i])] = &fact;
      const std::int64_t count = fact.type.shape.count();
      if (i > 0 || !is_integer(fact.type.dtype) || count < 0 || count > longest_partial) continue;
      fact.partial = node.op.propagate(Facts(read));
      if (fact.partial && std::ssize(*fact.partial) != count) fact.partial.reset();
    }
  }
  KnownFacts outputs;
  for (const Port& output : graph.outputs()) outputs.push_back(*fact_of(output.value));
  return outputs;
}

/// What holds for a value that may be of either type.
TensorType either(const TensorType& a, const TensorType& b, std::string_view what) {
  if (a.dtype != b.dtype) {
    fail(ErrorCode::invalid_type, join(what, " is ", a.dtype, " and also ", b.dtype), "cast one to the other's type");
  }
  if (!a.shape.has_rank() || !b.shape.has_rank() || a.shape.rank() != b.shape.rank())
    return {a.dtype, Shape::unranked()};
  TensorType type = a;
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) type.shape[axis] = unknown_extent;
  }
  return type;
}

KnownFacts facts_from(const Facts& in, std::size_t first) {
  KnownFacts facts;
  for (std::size_t i = first; i < in.size(); ++i) facts.push_back(in[i]);
  return facts;
}

/// Throws if loops nest too deeply: typing a loop types its body more than once.
void check_nesting(const Graph& body) {
  for (std::vector<std::pair<const Graph*, int>> pending{{&body, 1}}; !pending.empty();) {
    const auto [graph, depth] = pending.back();
    pending.pop_back();
    if (depth > Loop::deepest_nesting) {
      fail(ErrorCode::limit_exceeded, join("loops nest deeper than the limit of ", Loop::deepest_nesting),
           "unroll the innermost ones");
    }
    for (const NodeId id : graph->order()) {
      const Op& op = (*graph)[id].op;
      if (const auto* loop = op.as<Loop>()) pending.emplace_back(loop->body.get(), depth + 1);
      if (const auto* choice = op.as<If>()) {
        for (const bool side : {false, true}) pending.emplace_back(&choice->branch(side), depth);
      }
    }
  }
}

/// A loop over an empty axis makes no trip, so its body need not accept that axis.
void forget_empty_axes(KnownFacts& facts) {
  for (Fact& fact : facts) {
    Shape shape = fact.type.shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0) shape[axis] = unknown_extent;
    }
    if (shape != fact.type.shape) fact = {.type = {fact.type.dtype, shape}};
  }
}

/// Widens the carried values' types, which follow the trip's number and the condition, until they hold for every
/// trip. Gives the body's outputs.
KnownFacts settle(const Loop& loop, KnownFacts& inputs) {
  // A change may pass from one carried value to the next; after two rounds they all give way at once.
  for (int round = 0;; ++round) {
    KnownFacts outputs = retype(*loop.body, inputs);
    bool is_settled = true;
    for (std::int64_t i = 0; i < loop.carried; ++i) {
      const TensorType wider = either(inputs[2 + i].type, outputs[1 + i].type, "a carried value");
      is_settled = is_settled && wider == inputs[2 + i].type;
      inputs[2 + i].type = wider;
    }
    if (is_settled) return outputs;
    for (std::int64_t i = 0; i < loop.carried && round >= 2; ++i) {
      Shape& shape = inputs[2 + i].type.shape;
      shape = round == 2 && shape.has_rank() ? Shape::filled(shape.rank(), unknown_extent) : Shape::unranked();
    }
  }
}

Shape stacked_shape(std::int64_t rows, const Shape& row) {
  if (!row.has_rank()) return row;
  Shape shape{rows};
  for (const std::int64_t extent : row) shape.push_back(extent);
  return shape;
}

Tensor stack(const std::vector<Tensor>& rows) {
  const Tensor result(rows[0].dtype(), stacked_shape(std::ssize(rows), rows[0].shape()));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].type() != rows[0].type()) {
      fail(ErrorCode::invalid_shape, join("a loop stacks ", rows[0].type(), " and, on trip ", i, ", ", rows[i].type()),
           "every trip must give the same shape");
    }
    const std::size_t bytes = rows[i].byte_count();
    if (bytes > 0) std::memcpy(static_cast<char*>(result.data()) + i * bytes, rows[i].data(), bytes);
  }
  return result;
}

bool truth_of(const Tensor& condition) {
  expect_one(condition.type(), DType::boolean, "condition");
  return read_integers(condition)[0] != 0;
}

/// Counts the trips of the outermost loop that this thread runs, with those of the loops inside it.
class TripCounter {
 public:
  TripCounter() : is_outermost_(trips() < 0) { trips() = std::max<std::int64_t>(trips(), 0); }
  TripCounter(const TripCounter&) = delete;
  TripCounter& operator=(const TripCounter&) = delete;
  ~TripCounter() {
    if (is_outermost_) trips() = -1;
  }

  /// `certain` is how many trips, this one included, are sure to come.
  static void count(std::int64_t certain) {
    if (certain <= Loop::most_trips - trips()++) return;
    fail(ErrorCode::limit_exceeded, join("the loop does not end within the limit of ", Loop::most_trips, " trips"),
         "check its trip count and its condition");
  }

 private:
  static std::int64_t& trips() {
    thread_local std::int64_t count = -1;
    return count;
  }
  bool is_outermost_;
};

/// The stacks of a loop that makes no trip. An extent that only a trip could tell is 0.
void assign_empty_stacks(const Loop& loop, const std::vector<Tensor>& inputs, Results stacks) {
  KnownFacts facts;
  for (const Tensor& input : inputs) facts.push_back({.type = input.type()});
  forget_empty_axes(facts);
  const KnownFacts rows = retype(*loop.body, facts);
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    const TensorType& row = rows[1 + loop.carried + i].type;
    Shape shape{0};
    for (const std::int64_t extent : row.shape) shape.push_back(std::max<std::int64_t>(extent, 0));
    if (!stacks[i]) stacks[i] = Tensor(row.dtype, shape);
  }
}

}  // namespace

void If::fields(Fields& field) {
  field("then_branch", then_branch);
  field("else_branch", else_branch);
}

Types If::infer(const Facts& in) const {
  if (!then_branch || !else_branch || then_branch->outputs().empty()) {
    fail(ErrorCode::invalid_model, "a branch is missing or gives nothing", "give both, each with at least one output");
  }
  expect_one(in.type(0), DType::boolean, "condition");
  expect_count(else_branch->outputs().size(), then_branch->outputs().size(), "outputs of the second branch");
  const KnownFacts captures = facts_from(in, 1);
  const std::optional<Integers> known = in[0].constant ? in.integers(0) : std::nullopt;
  Types types;
  bool has_failed = false;
  for (const bool side : {true, false}) {
    expect_count(branch(side).inputs().size(), captures.size(), "inputs to a branch");
    if (known && (known->front() != 0) != side) continue;
    KnownFacts outputs;
    try {
      outputs = retype(branch(side), captures);
    } catch (const Exception& exception) {
      // The condition is often there to keep these very shapes from this branch.
      const ErrorCode code = exception.error().code;
      if (known || has_failed || (code != ErrorCode::invalid_shape && code != ErrorCode::bad_index)) throw;
      has_failed = true;
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (i == types.size()) types.push_back(outputs[i].type);
      types[i] = either(types[i], outputs[i].type, "an output of the branches");
    }
  }
  return types;
}

void If::evaluate(const Arguments& in, Results out) const {
  run(in, out, [](const Graph& graph, std::span<const Tensor> inputs) { return evaluate_graph(graph, inputs); });
}

void If::run(const Arguments& in, Results out, const SubgraphRunner& run_subgraph) const {
  std::ranges::move(run_subgraph(branch(truth_of(in[0])), in.all().subspan(1)), out.begin());
}

FERRULE_DEFINE_OP(If)

void Loop::fields(Fields& field) {
  field("body", body);
  field("carried", carried);
}

Types Loop::infer(const Facts& in) const {
  KnownFacts inputs = facts_from(in, 2);
  if (!body || carried < 0 || carried > std::ssize(inputs) ||
      std::ssize(body->outputs()) <= std::max<std::int64_t>(carried, 1)) {
    fail(ErrorCode::invalid_model, join("the loop's body does not fit its ", carried, " carried values"),
         "it must give a condition, each carried value, and at least one result");
  }
  check_nesting(*body);
  if (in.has(0)) expect_one(in.type(0), DType::i64, "trip count");
  if (in.has(1)) expect_one(in.type(1), DType::boolean, "condition");
  for (std::int64_t i = 0; i < carried; ++i) inputs[i] = {.type = inputs[i].type};
  inputs.insert(inputs.begin(), {{.type = {DType::i64, {}}}, {.type = {DType::boolean, {}}}});
  forget_empty_axes(inputs);
  const KnownFacts outputs = settle(*this, inputs);
  if (in.has(1)) expect_one(outputs[0].type, DType::boolean, "body's condition");

  const std::optional<Integers> trips = in.has(0) && !in.has(1) ? in.integers(0) : std::nullopt;
  const std::int64_t rows =
      trips && trips->front() <= most_trips ? std::max<std::int64_t>(trips->front(), 0) : unknown_extent;
  Types types;
  for (std::int64_t i = 0; i + 1 < std::ssize(outputs); ++i) {
    const TensorType& row = outputs[1 + i].type;
    types.push_back(i < carried ? inputs[2 + i].type : TensorType{row.dtype, stacked_shape(rows, row.shape)});
  }
  return types;
}

void Loop::evaluate(const Arguments& in, Results out) const {
  const std::vector<NodeId> order = body->order();
  run(in, out,
      [&](const Graph& graph, std::span<const Tensor> inputs) { return evaluate_graph(graph, inputs, order); });
}

void Loop::run(const Arguments& in, Results out, const SubgraphRunner& run_subgraph) const {
  const TripCounter counter;
  const std::int64_t trips = in[0] ? read_integers(in[0])[0] : std::numeric_limits<std::int64_t>::max();
  std::vector<Tensor> inputs{scalar_tensor(DType::i64, 0), scalar_tensor(DType::boolean, 1)};
  for (std::size_t i = 2; i < in.size(); ++i) inputs.push_back(in[i]);
  const Results stacks = out.subspan(static_cast<std::size_t>(carried));
  std::vector<std::vector<Tensor>> rows(stacks.size());
  std::int64_t trip = 0;
  for (bool goes_on = !in[1] || truth_of(in[1]); goes_on && trip < trips; ++trip) {
    TripCounter::count(in[1] ? 1 : trips - trip);
    inputs[0] = scalar_tensor(DType::i64, static_cast<double>(trip));
    const std::vector<Tensor> results = run_subgraph(*body, inputs);
    goes_on = !in[1] || truth_of(results[0]);
    std::copy_n(results.begin() + 1, carried, inputs.begin() + 2);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(results[1 + carried + i]);
  }
  std::copy_n(inputs.begin() + 2, carried, out.begin());
  if (trip == 0 && !stacks.empty()) assign_empty_stacks(*this, inputs, stacks);
  for (std::size_t i = 0; i < rows.size() && trip > 0; ++i) stacks[i] = stack(rows[i]);
}

FERRULE_DEFINE_OP(Loop)

std::size_t first_capture(const Op& op) {
  const auto* loop = op.as<Loop>();
  return loop != nullptr ? 2 + static_cast<std::size_t>(loop->carried) : 1;
}

void ExpectRank::fields(Fields& field) { field("rank", rank); }

Types ExpectRank::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  if (rank < 0 || rank > Shape::max_rank) {
    fail(ErrorCode::invalid_model, join("a tensor cannot have ", rank, " axes"), join("the most is ", Shape::max_rank));
  }
  in.expect_rank(0, static_cast<int>(rank), "value");
  if (in.shape(0).has_rank()) return {in.type(0)};
  return {{in.dtype(0), Shape::filled(static_cast<int>(rank), unknown_extent)}};
}

void ExpectRank::evaluate(const Arguments& in, Results out) const { copy_elements(in[0], out[0]); }

FERRULE_DEFINE_OP(ExpectRank)

}  // namespace ferrule
