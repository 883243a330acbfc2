// Inputs and constants.
#include <algorithm>

#include "base/hash.hpp"
#include "import/format.hpp"
#include "import/random_weights.hpp"
#include "import/tensorflow/layer.hpp"

namespace ferrule::tensorflow {
namespace {

/// Unranked unless `edge` is a Const.
Shape constant_shape(const Structure& structure, Edge edge) {
  if (structure.op(edge) != "Const") return Shape::unranked();
  const NodeDef& def = *structure[edge.node].def;
  return def.find("value") != nullptr ? read_tensor_def(def.text("value")).shape : def.shape("shape");
}

/// The shape that `reader` needs its first input to have, if it says.
Shape needed_shape(const Structure& structure, std::size_t reader, Use use) {
  const NodeDef& def = *structure[reader].def;
  const Shape weights = constant_shape(structure, structure.input({reader}, 1));
  if (use == Use::matrix && weights.rank() == 2 && !def.flag("transpose_a")) {
    return {unknown_extent, weights[def.flag("transpose_b") ? 1 : 0]};
  }
  if (use != Use::image && use != Use::convolution) return Shape::unranked();
  if (use == Use::image || weights.rank() < 3) return Shape::filled(def.op == "Conv3D" ? 5 : 4, unknown_extent);
  Shape shape = Shape::filled(weights.rank(), unknown_extent);
  shape[has_channels_last(def) ? -1 : 1] = weights[-2];
  return shape;
}

ValueIds placeholder(Layer& node) {
  require(&node.b.model() == &node.scope.session().model, "an input must lie outside every loop and condition");
  Shape shape = node.def.shape("shape");
  // Old graphs write an unknown shape as they do a scalar's.
  if (shape.rank() == 0) {
    const Shape* given = given_input_shape(node);
    const Shape implied = implied_shape(node.scope.session(), node.site);
    if (given != nullptr) {
      shape =
          implied.rank() == given->rank() && given->rank() > 0 ? implied : Shape::filled(given->rank(), unknown_extent);
    } else if (implied.has_rank()) {
      shape = implied;
    }
  }
  return {node.b.graph().add_input(node.def.name, {node.def.dtype("dtype"), shape})};
}

ValueIds constant(Layer& node) {
  require(node.def.find("value") != nullptr, "a constant needs a `value`");
  const TensorDef def = read_tensor_def(node.def.text("value"));
  const TensorType type{element_type(def.dtype), def.shape};
  const std::int64_t count = def.shape.count();
  if (node.scope.session().is_stripped && is_float(type.dtype) && def.shape.rank() > 0 && count > 0 &&
      !def.has_values()) {
    return {missing_weights(node, type, "this graph was stripped of its weights; use the file it was made from")};
  }
  // A few bytes may describe gigabytes, so a long run of the last value is left to the limits on folding.
  constexpr std::int64_t longest_run = 4096;
  const std::int64_t listed = std::max<std::int64_t>(std::ssize(def.integers) + std::ssize(def.reals), 1);
  Builder& b = node.b;
  if (!def.content.empty() || count - listed <= longest_run) return {b.constant(decode_tensor(def, def.shape))};
  const Integers extents(def.shape.begin(), def.shape.end());
  const ValueId first = b.constant(decode_tensor(def, {listed}));
  if (listed == 1) return {b.expand(first, b.integers(extents))};
  return {
      b.reshape(b.concat({first, b.expand(b.slice(first, 0, -1, to_the_end), b.integers({count - listed}))}), extents)};
}

ValueIds identity(Layer& node) { return {node[0]}; }
ValueIds identities(Layer& node) { return node.inputs; }

constexpr auto rows = std::to_array<OperatorRow>({
    {"CheckNumerics", identity, Use::each_element},
    {"Const", constant},
    {"EnsureShape", identity, Use::each_element},
    {"Identity", identity, Use::each_element},
    {"IdentityN", identities},
    {"Placeholder", placeholder},
    {"PlaceholderV2", placeholder},
    {"PlaceholderWithDefault", identity},
    {"PreventGradient", identity, Use::each_element},
    {"Print", identity, Use::each_element},
    {"Snapshot", identity, Use::each_element},
    {"StopGradient", identity, Use::each_element},
});

}  // namespace

OperatorRows source_operators() { return rows; }

Shape implied_shape(const Session& session, std::size_t site) {
  constexpr std::size_t most_steps = 64;
  const Structure& structure = session.structure;
  Shape shape = Shape::unranked();
  std::vector<std::size_t> pending{site};
  for (std::size_t next = 0, steps = 0; next < pending.size(); ++next) {
    const Edge edge{pending[next]};
    for (const std::size_t reader : structure[edge.node].readers) {
      if (++steps > most_steps) return shape;
      const OperatorRow* row = session.find(structure[reader].def->op);
      if (row == nullptr) continue;
      const Edges& inputs = structure[reader].inputs;
      // Beside another computed tensor, it might be a scalar that broadcasts.
      const bool is_alone =
          std::ranges::all_of(inputs, [&](Edge in) { return in == edge || structure.op(in) == "Const"; });
      if (row->use == Use::each_element && is_alone) pending.push_back(reader);
      if (inputs[0] != edge) continue;
      const Shape needed = needed_shape(structure, reader, row->use);
      if (row->use == Use::image) {
        shape = needed;
        pending.push_back(reader);
      } else if (needed.has_rank()) {
        return needed;
      }
    }
  }
  return shape;
}

const Shape* given_input_shape(const Layer& node) {
  const Session& session = node.scope.session();
  const Shape* shape = given_shape(session.options, node.def.name, session.input_count == 1);
  return shape != nullptr ? shape : given_shape(session.options, node.def.name + ":0", false);
}

ValueId missing_weights(Layer& node, const TensorType& type, std::string hint) {
  Session& session = node.scope.session();
  if (!session.options.random_weights) {
    fail(ErrorCode::missing_weights, join("the file holds no values for these weights of ", type),
         std::move(hint) + ", or pass --random-weights to time it");
  }
  session.model.has_random_weights = true;
  // A vector may be a variance, so it is kept positive.
  const bool is_vector = type.shape.rank() < 2;
  const double spread = is_vector ? 0.25 : spread_for(extent_product(type.shape, 0, type.shape.rank() - 1));
  return node.b.graph().add_constant(random_constant(type, is_vector ? 0.5 : 0, spread, hash_text(node.def.name)));
}

}  // namespace ferrule::tensorflow
