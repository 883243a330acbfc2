#include "import/builder.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/expansion.hpp"
#include "ops/movement.hpp"
#include "ops/placeholder.hpp"
#include "ops/random.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule {
namespace {

bool ends_the_import(ErrorCode code) {
  return code == ErrorCode::corrupt_file || code == ErrorCode::limit_exceeded || code == ErrorCode::out_of_memory ||
         code == ErrorCode::cancelled;
}

/// The elements of a constant or, if `trusts_shapes`, of a value that the declared shapes decide.
Tensor stated_elements(const ValueInfo& info, bool trusts_shapes) {
  if (info.constant) return info.constant.tensor();
  const Fact* fact = &info;
  const std::optional<Integers> values = trusts_shapes && info.partial ? Facts({&fact, 1}).integers(0) : std::nullopt;
  return values ? integer_tensor(info.type, *values) : Tensor();
}

/// Computes `value` from stated elements, if they are all it depends on. The bounds keep each question cheap.
Tensor compute(const Graph& graph, ValueId value, bool trusts_shapes) {
  constexpr std::size_t most_steps = 64;
  constexpr std::int64_t most_elements = 1 << 20;
  std::map<ValueId, Tensor> tensors;
  std::set<NodeId> nodes;
  for (ValueIds pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (next == ValueId::none || tensors.contains(next)) continue;
    const ValueInfo& info = graph[next];
    const bool is_small = info.type.shape.is_concrete() && info.type.shape.count() <= most_elements;
    if (!is_small) return {};
    tensors[next] = stated_elements(info, trusts_shapes);
    if (tensors[next]) continue;
    if (info.producer == NodeId::none || nodes.size() == most_steps || draws_random_numbers(graph[info.producer].op))
      return {};
    nodes.insert(info.producer);
    pending.insert(pending.end(), graph[info.producer].inputs.begin(), graph[info.producer].inputs.end());
  }
  // An importer adds each node after those it reads from.
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    std::vector<Tensor> arguments;
    arguments.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) arguments.push_back(tensors[input]);
    const std::vector<Tensor> results = node.op.evaluate(arguments);
    for (std::size_t i = 0; i < results.size(); ++i) tensors[node.outputs[i]] = results[i];
  }
  return tensors[value];
}

Tensor expect_known(const Tensor& tensor, std::string_view role) {
  if (tensor) return tensor;
  fail(ErrorCode::unsupported, join("the ", role, " must be constant here, not computed while the network runs"),
       "export the model with that value fixed");
}

/// False for a tensor that is absent.
bool is_within(const Tensor& tensor, double limit) {
  return tensor && std::ranges::all_of(read_reals(tensor), [&](double x) { return std::abs(x) <= limit; });
}

}  // namespace

ValueIds Builder::lower(Origin origin, const ValueIds& inputs, std::size_t outputs,
                        const std::function<ValueIds()>& lowering) {
  check_tensor_count(graph().value_capacity());
  if (!lowering) return unknown(std::move(origin), inputs, outputs);
  origin_ = std::move(origin);
  Placeholder placeholder{.reason = Placeholder::Reason::blocked, .outputs = static_cast<std::int64_t>(outputs)};
  if (std::ranges::any_of(inputs, [&](ValueId input) { return is_placeholder(input); })) {
    return add_all(placeholder, inputs);
  }
  const Origin own = origin_;
  try {
    ValueIds results = lowering();
    if (results.size() < outputs) {
      fail(ErrorCode::invalid_model, join("it lists ", outputs, " outputs, but gives ", results.size()),
           "remove the extra outputs");
    }
    return results;
  } catch (Exception& exception) {
    origin_ = own;
    const std::string place = Node{.op = placeholder, .origin = own}.place();
    const std::vector<std::string>& places = exception.error().places;
    if (std::ranges::find(places, place) == places.end()) exception.add_place(place);
    if (ends_the_import(exception.error().code)) throw;
    placeholder.reason = Placeholder::Reason::refused;
    placeholder.error = exception.error();
    return add_all(placeholder, inputs);
  }
}

ValueIds Builder::unknown(Origin origin, const ValueIds& inputs, std::size_t outputs, std::string hint) {
  origin_ = std::move(origin);
  const Error error{.code = ErrorCode::unsupported, .hint = std::move(hint)};
  return add_all(Placeholder{.outputs = static_cast<std::int64_t>(outputs), .error = error}, inputs);
}

bool Builder::is_placeholder(ValueId value) const { return graph().producer_as<Placeholder>(value) != nullptr; }

void Builder::name(const std::string& name, ValueId value) {
  if (info(value).name.empty()) graph().set_name(value, name);
  model_.tensors[name] = value;
}

const ValueInfo& Builder::info(ValueId value) const {
  if (value == ValueId::none) {
    fail(ErrorCode::invalid_model, "an input is missing", "connect every input that the operator requires");
  }
  return graph()[value];
}

DType Builder::dtype(ValueId value) const { return info(value).type.dtype; }

int Builder::rank(ValueId value) const {
  const ValueInfo& facts = info(value);
  if (facts.type.shape.has_rank()) return facts.type.shape.rank();
  fail(ErrorCode::invalid_shape,
       join("the number of axes of ", facts.name.empty() ? "an input" : quote(facts.name), " is not known"),
       "give the shapes of the network's inputs, as in --shape NAME=1x3x224x224");
}

Tensor Builder::known(ValueId value) const {
  return info(value).constant ? info(value).constant.tensor() : compute(graph(), value, false);
}
Tensor Builder::presumed(ValueId value) const { return compute(graph(), value, true); }

Integers Builder::known_integers(ValueId value, std::string_view role) const {
  return read_integers(expect_known(known(value), role));
}

Reals Builder::known_reals(ValueId value, std::string_view role) const {
  return read_reals(expect_known(known(value), role));
}

ValueId Builder::add(Op op, ValueIds inputs) { return graph().add(std::move(op), std::move(inputs), origin_); }

ValueIds Builder::add_all(Op op, ValueIds inputs) {
  return graph()[graph().add_node(std::move(op), std::move(inputs), origin_)].outputs;
}

ValueId Builder::constant(const Tensor& tensor) { return graph().add_constant(tensor); }
ValueId Builder::scalar(DType dtype, double value) { return constant(scalar_tensor(dtype, value)); }
ValueId Builder::integer(std::int64_t value) { return constant(integer_tensor({value}).reshaped({})); }
ValueId Builder::integers(const Integers& values) { return constant(integer_tensor(values)); }

ValueId Builder::unary(Function function, ValueId x, double alpha, double beta) {
  return add(Elementwise{function, alpha, beta}, {x});
}

ValueId Builder::binary(Function function, ValueId a, ValueId b) { return add(Elementwise{function}, {a, b}); }

ValueId Builder::where(ValueId condition, ValueId if_true, ValueId if_false) {
  return add(Elementwise{Function::where}, {condition, if_true, if_false});
}

ValueId Builder::relu(ValueId x) { return add(Elementwise::relu(), {x}); }
ValueId Builder::cast(ValueId x, DType to) { return dtype(x) == to ? x : add(Cast{to}, {x}); }

ValueId Builder::reduce(Reduce::Mode mode, ValueId x, Integers axes, bool keep_axes) {
  return add(Reduce{mode, std::move(axes), keep_axes}, {x});
}

ValueId Builder::shape_of(ValueId x, std::int64_t first, std::int64_t last) { return add(ShapeOf{first, last}, {x}); }

ValueId Builder::extent(ValueId x, std::int64_t axis) {
  const Shape& shape = info(x).type.shape;
  const int first = normalise_axis(axis, shape.has_rank() ? shape.rank() : Shape::max_rank);
  if (shape.has_rank() || axis >= 0) return shape_of(x, first, first + 1);
  return shape_of(x, axis, axis == -1 ? Shape::max_rank : axis + 1);
}

ValueId Builder::transpose(ValueId x, Integers order) {
  const Shape& shape = info(x).type.shape;
  bool moves = !shape.has_rank() || shape.rank() != std::ssize(order);
  for (std::size_t i = 0; i < order.size(); ++i) moves = moves || order[i] != static_cast<std::int64_t>(i);
  return moves ? add(Transpose{std::move(order)}, {x}) : x;
}

ValueId Builder::reshape(ValueId x, const Integers& extents) { return add(Reshape{}, {x, integers(extents)}); }
ValueId Builder::reshape_to(ValueId x, ValueId shape) { return add(Reshape{.allow_zero = true}, {x, shape}); }
ValueId Builder::expand(ValueId x, ValueId shape) { return add(Expand{}, {x, shape}); }

ValueId Builder::squeeze(ValueId x, const Integers& axes) {
  return axes.empty() ? x : add(Squeeze{}, {x, integers(axes)});
}

ValueId Builder::unsqueeze(ValueId x, const Integers& axes) {
  return axes.empty() ? x : add(Unsqueeze{}, {x, integers(axes)});
}

ValueId Builder::slice(ValueId x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  return add(Slice{}, {x, integers({start}), integers({end}), integers({axis}), integers({step})});
}

ValueId Builder::concat(ValueIds parts, std::int64_t axis) { return add(Concat{axis}, std::move(parts)); }
ValueId Builder::gather(ValueId x, ValueId indices, std::int64_t axis) { return add(Gather{axis}, {x, indices}); }

ValueId Builder::along_axis(ValueId vector, ValueId x, std::int64_t axis) {
  Integers extents(static_cast<std::size_t>(rank(x) - normalise_axis(axis, rank(x))), 1);
  extents[0] = -1;
  return reshape(vector, extents);
}

ValueId Builder::batch_norm(ValueId x, const BatchNorm& norm) {
  // In 16 bits, a small variance would lose epsilon and most of its digits.
  const DType exact = dtype(x) == DType::f64 ? DType::f64 : DType::f32;
  ValueId factor = unary(Function::rsqrt, binary(Function::add, cast(norm.variance, exact), norm.epsilon));
  if (norm.scale != ValueId::none) factor = binary(Function::mul, factor, cast(norm.scale, exact));
  const ValueId shift = binary(Function::mul, cast(norm.mean, exact), factor);
  // As one scale and one shift, a mean that is large beside its deviation would cancel most digits of the result.
  const double limit = size_of(dtype(x)) == 2 ? 16 : 256;
  if (!is_within(known(shift), limit) || (size_of(dtype(x)) == 2 && !is_within(known(factor), limit * limit))) {
    const ValueId centred = binary(Function::sub, cast(x, exact), along_axis(cast(norm.mean, exact), x, norm.axis));
    ValueId result = binary(Function::mul, centred, along_axis(factor, x, norm.axis));
    if (norm.bias != ValueId::none)
      result = binary(Function::add, result, along_axis(cast(norm.bias, exact), x, norm.axis));
    return cast(result, dtype(x));
  }
  const ValueId offset =
      norm.bias != ValueId::none ? binary(Function::sub, cast(norm.bias, exact), shift) : unary(Function::neg, shift);
  const ValueId scaled = binary(Function::mul, x, along_axis(cast(factor, dtype(x)), x, norm.axis));
  return binary(Function::add, scaled, along_axis(cast(offset, dtype(x)), x, norm.axis));
}

}  // namespace ferrule
