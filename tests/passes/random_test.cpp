// Rules that are each right can still loop or trip over one another, so they also meet seeded random graphs.
#include <algorithm>
#include <numeric>
#include <random>

#include "net.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/views.hpp"

namespace ferrule::testing {
namespace {

class RandomNet : public Net {
 public:
  explicit RandomNet(unsigned seed) : random_(seed) {
    values_.push_back(input({1, 3, 3, 4}));
    for (std::int64_t count = 4 + below(14); std::ssize(values_) < count;) {
      try {
        const ValueId value = below(2) == 0 ? compute(pick()) : move(pick());
        if (graph.shape(value).count() <= 2000 && graph.shape(value).rank() > 0) values_.push_back(value);
      } catch (const Exception& exception) {
        EXPECT_NE(exception.error().code, ErrorCode::internal) << exception.what();
      }
    }
    output(pick());
  }

  ValueId last() const { return values_.back(); }

 private:
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  ValueId pick() { return below(4) > 0 ? last() : values_[below(std::ssize(values_))]; }

  /// A constant that broadcasts to `shape`, and is safe to divide by.
  ValueId operand_for(const Shape& shape) {
    Shape own;
    for (auto axis = static_cast<int>(below(shape.rank() + 1)); axis < shape.rank(); ++axis) {
      own.push_back(below(3) == 0 ? shape[axis] : 1);
    }
    return weights(own, 0.5, 2);
  }

  ValueId compute(ValueId x) {
    Net& n = *this;
    const Shape shape = graph.shape(x);
    const auto arithmetic = static_cast<Function>(static_cast<int>(Function::add) + below(4));
    switch (below(11)) {
      case 0:
        return n(Conv{}, {x, weights({3, shape[1], 1 + below(2), 1})});
      case 1:
        return n(MatMul{}, {x, weights({shape[-1], 3})});
      case 2:
        return n(MatMul{}, {n(Softmax{}, {n(MatMul{}, {n(Function::tanh, {x}), pick()})}), pick()});
      case 3:
        return n(below(2) == 0 ? Function::add : Function::mul, {x, pick()});
      case 4:
        return n(below(2) == 0 ? Function::min : Function::max, x, static_cast<double>(below(3) - 1));
      case 5:
        return n(Reduce{Reduce::Mode::mean, {below(shape.rank())}, below(2) == 0}, {x});
      case 6:
        return n(Pool{static_cast<Pool::Mode>(below(3)), {1 + below(3), 1 + below(4)}}, {x});
      case 7:
        return below(2) == 0 ? n(Softmax{below(shape.rank())}, {x})
                             : n(LayerNorm{below(shape.rank()), 0.1}, {x, ValueId::none, operand_for(shape)});
      default:
        return n(arithmetic, {x, operand_for(shape)});
    }
  }

  ValueId move(ValueId x) {
    Net& n = *this;
    const int rank = graph.shape(x).rank();
    const std::int64_t axis = below(rank);
    Integers list(rank);
    switch (below(10)) {
      case 0:
        return n(Concat{axis}, {x, pick()});
      case 1:
        list.resize(2 * list.size());
        list[below(std::ssize(list))] = 1;
        return n(Pad{}, {x, ints(list)});
      case 2:
        return n(Gather{axis}, {x, ints({below(graph.shape(x)[static_cast<int>(axis)]), below(2) - 1})});
      case 3:
        return n(MergeAxes{axis, axis + below(3)}, {x});
      case 4:
        return reshape(x, below(2) == 0 ? Integers{1, 3, -1} : Integers{-1, 1 + below(4)});
      case 5:
        return n(Expand{}, {x, ints({1 + below(3), 1})});
      case 6:
        return n(Resize{.mode = Resize::Mode::linear, .axes = {axis}}, {x, ints({1 + below(4)})});
      default:
        std::iota(list.begin(), list.end(), 0);
        std::ranges::shuffle(list, random_);
        return transpose(x, list);
    }
  }

  std::mt19937 random_;
  ValueIds values_;
};

constexpr unsigned graphs = 400;

TEST(RandomGraphs, KeepTheirValues) {
  for (unsigned seed = 0; seed < graphs && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomNet net(seed);
    net.specialised(net.last());
  }
}

/// Whether `together` is the two tensors merged along one of their axes.
bool holds_both(const Tensor& together, const Tensor& first, const Tensor& second) {
  const Shape& shape = first.shape();
  for (std::int64_t outer = 1; outer <= first.count() && together.count() == 2 * shape.count(); ++outer) {
    if (shape.count() % outer != 0) continue;
    const Shape parts{outer, shape.count() / outer};
    const Tensor both = Op(Concat{1}).evaluate(std::vector{first.reshaped(parts), second.reshaped(parts)})[0];
    if (is_close(together.reshaped(both.shape()), both, 1e-4)) return true;
  }
  return false;
}

TEST(RandomGraphs, KeepRowsApartOrRefuse) {
  const std::vector rows{random_tensor(Shape{1, 3, 3, 4}, 1), random_tensor(Shape{1, 3, 3, 4}, 2)};
  const std::vector<Tensor> batch = Op(Concat{0}).evaluate(rows);
  unsigned accepted = 0;
  for (unsigned seed = 0; seed < graphs && !HasFailure(); ++seed) {
    RandomNet net(seed);
    net.graph.set_outputs({{"y", net.last()}});
    simplify(net.graph);
    try {
      const Tensor together = evaluate_graph(specialise(net.graph, facts_of(batch), NewBatch::rows_apart), batch)[0];
      const auto alone = [&](std::size_t row) { return evaluate_graph(net.graph, std::vector{rows[row]})[0]; };
      EXPECT_TRUE(holds_both(together, alone(0), alone(1))) << seed << "\n" << net.graph.describe();
      ++accepted;
    } catch (const Exception& exception) {
      EXPECT_EQ(exception.error().code, ErrorCode::invalid_shape) << seed << exception.what();
    }
  }
  EXPECT_GT(accepted, graphs / 4);
}

}  // namespace
}  // namespace ferrule::testing
