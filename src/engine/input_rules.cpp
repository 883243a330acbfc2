#include "engine/input_rules.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/random.hpp"
#include "passes/passes.hpp"
#include "passes/random_state.hpp"

namespace ferrule {
namespace {

constexpr bool is_symbol(std::int64_t extent) { return extent < unknown_extent; }

bool fits(const Shape& given, const Shape& accepted) {
  if (!accepted.has_rank() || !given.has_rank()) return true;
  if (given.rank() != accepted.rank()) return false;
  for (int axis = 1; axis < given.rank(); ++axis) {
    if (!may_equal(given[axis], accepted[axis])) return false;
  }
  return true;
}

void refuse_if_transposed(const TensorInfo& input, const Shape& given) {
  const Shape& accepted = input.type.shape;
  if (given.rank() != 4 || accepted.rank() != 4) return;
  const auto has_channels_at = [&](int axis, int given_axis) {
    return accepted[axis] >= 1 && accepted[axis] <= 4 && given[given_axis] == accepted[axis] &&
           given[axis] > accepted[axis];
  };
  const bool wants_first = has_channels_at(1, 3);
  if (!wants_first && !has_channels_at(3, 1)) return;
  fail(ErrorCode::invalid_shape,
       join("input ", quote(input.name), " takes ", accepted, wants_first ? " (NCHW)" : " (NHWC)", ", and ", given,
            " looks like ", wants_first ? "NHWC" : "NCHW"),
       join("move the channels: x.transpose(", wants_first ? "0, 3, 1, 2" : "0, 2, 3, 1", ")"));
}

[[noreturn]] void refuse_shape(const TensorInfo& input, const Shape& given, std::string hint = {}) {
  refuse_if_transposed(input, given);
  const Shape& accepted = input.type.shape;
  if (given.rank() != accepted.rank()) hint = join("give it ", accepted.rank(), " axes");
  if (given.rank() + 1 == accepted.rank()) hint += "; the batch axis may be missing";
  fail(ErrorCode::invalid_shape, join("input ", quote(input.name), " takes the shape ", accepted, ", not ", given),
       hint);
}

/// The first extent that `types` give to each symbol.
std::map<std::int64_t, std::int64_t> bind_symbols(const std::vector<TensorInfo>& inputs, const Types& types) {
  std::map<std::int64_t, std::int64_t> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& accepted = inputs[i].type.shape;
    const Shape& given = types[i].shape;
    for (int axis = 0; axis < std::min(accepted.rank(), given.rank()); ++axis) {
      if (is_symbol(accepted[axis]) && is_known(given[axis])) values.try_emplace(accepted[axis], given[axis]);
    }
  }
  return values;
}

/// Fills the unknown extents of `types` whose symbols are bound elsewhere in it.
void spread_symbols(const std::vector<TensorInfo>& inputs, Types& types) {
  const auto values = bind_symbols(inputs, types);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape& shape = types[i].shape;
    for (int axis = 0; axis < std::min(shape.rank(), inputs[i].type.shape.rank()); ++axis) {
      const auto found = values.find(inputs[i].type.shape[axis]);
      if (found != values.end() && !is_known(shape[axis])) shape[axis] = found->second;
    }
  }
}

Types types_with(const InputRules& rules, const Shapes& shapes) {
  Types types;
  for (const TensorInfo& input : rules.inputs) types.push_back(without_symbols(input.type));
  for (const auto& [name, shape] : shapes) {
    if (const auto index = rules.find(name)) types[*index] = without_symbols({types[*index].dtype, shape});
  }
  return types;
}

}  // namespace

TensorType without_symbols(TensorType type) {
  for (int axis = 0; axis < type.shape.rank(); ++axis) type.shape[axis] = std::max(type.shape[axis], unknown_extent);
  return type;
}

std::vector<TensorInfo> describe_ports(const Graph& graph, std::span<const Port> ports) {
  std::vector<TensorInfo> infos;
  for (const Port& port : ports) infos.push_back({port.name, without_symbols(graph.type(port.value))});
  return infos;
}

bool are_concrete(const Types& types) {
  return std::ranges::all_of(types, [](const TensorType& type) { return type.shape.is_concrete(); });
}

void refuse_name(std::string_view role, std::string_view name, std::span<const std::string> names) {
  const std::vector<std::string> near = nearest_names(name, names);
  const std::string all = names.empty() ? "it has none" : join("its ", role, "s are ", quote_all(names));
  fail(ErrorCode::unknown_name,
       name.empty() ? join("an ", role, " has no name, and the network has ", names.size())
                    : join("the network has no ", role, " ", quote(name)),
       near.empty() || name.empty() ? all : join("did you mean ", quote(near.front()), "? ", all));
}

InputRules InputRules::after_pruning(Graph& graph) {
  if (graph.outputs().empty()) {
    fail(ErrorCode::invalid_model, "the network has no outputs", "name at least one tensor as an output");
  }
  InputRules rules{.symbols = graph.symbols()};
  const std::vector<Port> declared = graph.inputs();
  prune_and_check(graph);
  bind_random_state(graph);
  for (const Port& input : declared) {
    rules.declared.push_back(input.name);
    if (graph.use_count(input.value) == 0) rules.unused.push_back(input.name);
  }
  graph.remove_unused_inputs();
  for (const Port& input : graph.inputs()) rules.inputs.push_back({input.name, graph.type(input.value)});
  return rules;
}

bool InputRules::has_random_state() const { return !inputs.empty() && inputs.back().name == random_state_name; }

std::span<const TensorInfo> InputRules::visible_inputs() const {
  return std::span(inputs).first(inputs.size() - (has_random_state() ? 1 : 0));
}

std::optional<std::size_t> InputRules::find(std::string_view name) const {
  const auto found = std::ranges::find(inputs, name, &TensorInfo::name);
  if (found != inputs.end()) return found - inputs.begin();
  if (name.empty() && visible_inputs().size() == 1) return 0;
  if (std::ranges::find(unused, name) != unused.end()) return std::nullopt;
  if (name.empty() && visible_inputs().empty() && unused.size() == 1) return std::nullopt;
  if (std::ranges::find(defaulted, name) != defaulted.end()) {
    fail(ErrorCode::unknown_name,
         join("input ", quote(name), " has a default value (an initializer), which the engine holds as a weight"),
         "to feed it, name it among the shapes when the model is read: --shape NAME=..., or shapes={NAME: ...}");
  }
  std::vector<std::string> names;
  for (const TensorInfo& input : visible_inputs()) names.push_back(input.name);
  refuse_name("input", name, names);
}

void InputRules::arrange(const Tensors& given, std::vector<Tensor>& arranged) const {
  arranged.resize(inputs.size());
  std::size_t found = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    auto entry = given.find(inputs[i].name);
    if (entry == given.end() && i == 0 && visible_inputs().size() == 1) entry = given.find("");
    arranged[i] = entry != given.end() ? entry->second : Tensor();
    found += arranged[i] ? 1 : 0;
  }
  if (found != given.size()) {
    for (const auto& [name, tensor] : given) find(name);
  }
  check_given(arranged);
}

void InputRules::check_given(std::span<const Tensor> arranged) const {
  for (std::size_t i = 0; i < visible_inputs().size(); ++i) {
    const auto& [name, type] = inputs[i];
    if (!arranged[i]) {
      fail(ErrorCode::invalid_argument, join("input ", quote(name), " is missing"),
           join("give it a ", type, " tensor"));
    }
    if (arranged[i].dtype() != type.dtype) {
      fail(ErrorCode::invalid_type, join("input ", quote(name), " takes ", type.dtype, ", not ", arranged[i].dtype()),
           join("convert it to ", type.dtype));
    }
  }
}

bool InputRules::accept(std::span<const TensorType> types) const {
  return std::ranges::equal(types, inputs, [](const TensorType& given, const TensorInfo& input) {
    return fits(given.shape, input.type.shape);
  });
}

void InputRules::check(std::span<const TensorType> types, std::string_view hint) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!fits(types[i].shape, inputs[i].type.shape)) refuse_shape(inputs[i], types[i].shape, std::string(hint));
  }
}

void InputRules::check_axes(std::span<const TensorType> types) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& given = types[i].shape;
    if (fits(given, inputs[i].type.shape)) continue;
    if (given.rank() != inputs[i].type.shape.rank()) refuse_shape(inputs[i], given);
    refuse_if_transposed(inputs[i], given);
  }
}

void InputRules::widen(const Shapes& shapes) {
  const Types types = types_with(*this, shapes);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape& accepted = inputs[i].type.shape;
    const Shape& given = types[i].shape;
    if (!accepted.has_rank() || !given.has_rank()) continue;
    if (given.rank() != accepted.rank()) refuse_shape(inputs[i], given);
    refuse_if_transposed(inputs[i], given);
    for (int axis = 0; axis < given.rank(); ++axis) {
      if (is_known(accepted[axis]) && accepted[axis] != given[axis]) accepted[axis] = unknown_extent;
    }
  }
}

Types InputRules::resolve(const Shapes& given, const Shapes& usual) const {
  Types types = types_with(*this, given);
  spread_symbols(inputs, types);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto found = usual.find(inputs[i].name);
    if (found == usual.end()) continue;
    Shape& shape = types[i].shape;
    if (!shape.has_rank()) shape = found->second;
    for (int axis = 0; axis < std::min(shape.rank(), found->second.rank()); ++axis) {
      if (!is_known(shape[axis])) shape[axis] = found->second[axis];
    }
  }
  check(types);
  return types;
}

Types InputRules::with_unit_batch(Types types) const {
  for (TensorType& type : types) {
    if (type.shape.rank() > 0 && !is_known(type.shape[0])) type.shape[0] = 1;
  }
  spread_symbols(inputs, types);
  return types;
}

std::vector<TensorInfo> InputRules::named(const Types& types) const {
  std::vector<TensorInfo> infos;
  for (std::size_t i = 0; i < visible_inputs().size(); ++i) infos.push_back({inputs[i].name, types[i]});
  return infos;
}

}  // namespace ferrule
