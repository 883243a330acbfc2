#include "graph/graph.hpp"

#include "graph/patch.hpp"
#include "ops/elementwise.hpp"
#include "ops/pool.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

/// y = exp(-x) + 1
struct Chain {
  Graph graph;
  ValueId x = graph.add_input("x", {DType::f32, {2}});
  ValueId negated = graph.add(Elementwise{Function::neg}, {x}, {.names = {"negate"}});
  ValueId power = graph.add(Elementwise{Function::exp}, {negated}, {.names = {"power"}});
  ValueId y = graph.add(Elementwise{Function::add}, {power, graph.add_constant(floats({}, {1}))});

  Chain() { graph.add_output("y", y); }
};

TEST(Graph, ARefusedNodeIsNamedAndLeavesNoTrace) {
  Chain chain;
  const ValueId other = chain.graph.add_input("other", {DType::f32, {3}});
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"\"sum\" (Eltwise), line 7", "\"other\" is float32[3]"}, [&] {
    chain.graph.add(Elementwise{Function::add}, {chain.x, other}, {{"sum"}, "Eltwise", 7});
  }));
  EXPECT_EQ(chain.graph.use_count(other), 0);
  chain.graph.verify();
}

TEST(Graph, DeadCodeGoesAndLeavesTheFingerprint) {
  Chain chain;
  const std::uint64_t before = chain.graph.fingerprint();
  chain.graph.add(Elementwise{Function::abs}, {chain.graph.add(Elementwise{Function::sin}, {chain.x})});
  chain.graph.remove_dead_code();
  EXPECT_EQ(chain.graph.order().size(), 3);
  EXPECT_EQ(chain.graph.fingerprint(), before);
  chain.graph.set_outputs({{"y", chain.power}});
  EXPECT_NE(chain.graph.fingerprint(), before);
}

TEST(Patch, KeepsNamesAndPins) {
  Chain chain;
  Graph& graph = chain.graph;
  graph.set_name(chain.power, "decay");
  graph.set_keep_fp32(graph[chain.negated].producer, true);
  Patch patch(graph, graph[chain.power].producer);
  patch.absorb(*graph.producer(chain.negated));
  const ValueId result = patch.add(Elementwise{Function::abs}, {chain.x});
  patch.commit({result});
  graph.verify();
  EXPECT_EQ(graph.producer(result)->origin.label(), "negate + power");
  EXPECT_TRUE(graph.producer(result)->keep_fp32);
  EXPECT_EQ(graph[result].name, "decay");
  EXPECT_TRUE(is_close(evaluate_graph(graph, std::vector{floats({2}, {-2, 3})})[0], floats({2}, {3, 4})));
}

TEST(Patch, UndoesItselfUnlessCommitted) {
  Chain chain;
  const std::string before = chain.graph.describe();
  Patch(chain.graph, chain.graph[chain.power].producer).add(Elementwise{Function::abs}, {chain.x});
  EXPECT_EQ(chain.graph.describe(), before);
}

TEST(Op, RestoringChecksNamesTypesAndChoices) {
  EXPECT_EQ(Op::restore("Pool", {{"kernel", Integers{3}}}).describe(), Op(Pool{.kernel = {3}}).describe());
  EXPECT_TRUE(fails_with(ErrorCode::unsupported, {"Pool"}, [] { Op::restore("Pol", {}); }));
  EXPECT_TRUE(fails_with(ErrorCode::unsupported, {"size"}, [] { Op::restore("Pool", {{"size", 1.0}}); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_model, {"wrong type"}, [] { Op::restore("Pool", {{"kernel", 1.0}}); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_model, {"average"}, [] { Op::restore("Pool", {{"mode", "mean"}}); }));
}

}  // namespace
}  // namespace ferrule::testing
