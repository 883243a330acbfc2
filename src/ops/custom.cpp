#include "ops/custom.hpp"

#include <algorithm>
#include <array>

#include "base/fork.hpp"
#include "graph/define_op.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t most_settings = 1024;
constexpr std::int64_t most_outputs = 4096;

struct Registry {
  Mutex mutex;
  std::map<std::string, std::shared_ptr<const CustomOperator>, std::less<>> operators;
  std::map<std::string, std::string> libraries;
};

/// Never destroyed, since at exit the functions in it may belong to code that is already gone.
Registry& registry() {
  static auto* const instance = new Registry;  // NOLINT(cppcoreguidelines-owning-memory)
  return *instance;
}

std::shared_ptr<const CustomOperator> find_definition(std::string_view operation) {
  std::unique_lock lock(registry().mutex);
  const auto found = registry().operators.find(operation);
  const auto shared = found != registry().operators.end() ? found->second : nullptr;
  lock.unlock();
  return shared && shared->instantiate ? std::make_shared<const CustomOperator>(shared->instantiate()) : shared;
}

/// Whatever the user's code throws becomes an Exception that names the operator.
void call_user(const std::string& operation, ErrorCode code, const std::function<void()>& body) {
  try {
    body();
  } catch (const Exception&) {
    throw;
  } catch (const std::exception& exception) {
    fail(code, join("custom operator ", quote(operation), " failed: ", exception.what()),
         "check the layer's inputs and attributes against what the operator takes");
  }
}

/// The user's rule sees only known extents, so an unknown one is given an ordinary value.
TensorType with_trial_extents(TensorType type) {
  constexpr std::int64_t ordinary = 64;
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    if (!is_known(type.shape[axis])) type.shape[axis] = axis == 0 ? 1 : ordinary;
  }
  return type;
}

TensorType with_plain_unknowns(TensorType type) {
  for (int axis = 0; axis < type.shape.rank(); ++axis) type.shape[axis] = std::max(type.shape[axis], unknown_extent);
  return type;
}

Types run_rule(const Custom& custom, const Types& inputs) {
  Types types;
  call_user(custom.operation, ErrorCode::invalid_shape,
            [&] { types = custom.definition->infer(custom.settings, inputs); });
  const bool may_be_open = !std::ranges::all_of(
      inputs, [](const TensorType& type) { return type.shape.is_concrete() || !type.shape.has_rank(); });
  std::ranges::transform(types, types.begin(), with_plain_unknowns);
  const auto is_whole = [&](const TensorType& type) {
    return (may_be_open || type.shape.is_concrete()) && size_of(type.dtype) > 0;
  };
  if (std::ssize(types) != custom.outputs || !std::ranges::all_of(types, is_whole)) {
    fail(ErrorCode::invalid_shape,
         join("the shape rule of custom operator ", quote(custom.operation), " gave ", types.size(),
              " types, or an incomplete one"),
         join("the operator has ", custom.outputs, " outputs, and each needs every extent"));
  }
  return types;
}

}  // namespace

void register_operator(CustomOperator custom) { register_operator(std::move(custom), ""); }

void register_operator(CustomOperator custom, const std::string& library) {
  if (custom.name.empty() || custom.outputs < 1 || (!custom.instantiate && (!custom.infer || !custom.run))) {
    fail(ErrorCode::invalid_argument, join("custom operator ", quote(custom.name), " is incomplete"),
         "give it a name, one output or more, a shape rule (infer) and a CPU function (run)");
  }
  auto definition = std::make_shared<const CustomOperator>(std::move(custom));
  const std::scoped_lock lock(registry().mutex);
  registry().libraries[definition->name] = library;
  registry().operators[definition->name].swap(definition);
}

std::optional<Custom> Custom::find(std::string_view operation) {
  const auto definition = find_definition(operation);
  if (!definition) return std::nullopt;
  const std::scoped_lock lock(registry().mutex);
  return Custom{.operation = definition->name,
                .definition = definition,
                .outputs = definition->outputs,
                .library = registry().libraries[definition->name]};
}

/// Setting i is stored as the fields `name_i` and `value_i`, and `kinds` gives the type of each.
void Custom::fields(Fields& field) {
  static const std::array<LayerAttribute, 5> blanks = {std::int64_t{0}, 0.0, std::string(), Integers(), Reals()};
  field("operation", operation);
  field("outputs", outputs);
  field("library", library);
  std::vector<std::pair<std::string, LayerAttribute>> list(settings.begin(), settings.end());
  Integers kinds;
  for (const auto& [key, value] : list) kinds.push_back(static_cast<std::int64_t>(value.index()));
  field("kinds", kinds);
  const auto is_kind = [](std::int64_t kind) { return kind >= 0 && kind < std::ssize(blanks); };
  if (std::ssize(kinds) > most_settings || !std::ranges::all_of(kinds, is_kind)) {
    fail(ErrorCode::limit_exceeded, join("the attributes of custom operator ", quote(operation), " cannot be stored"),
         join("the limit is ", most_settings, " numbers, texts and lists of numbers"));
  }
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    if (i == list.size()) list.emplace_back("", blanks[static_cast<std::size_t>(kinds[i])]);
    field(join("name_", i), list[i].first);
    std::visit([&](auto& value) { field(join("value_", i), value); }, list[i].second);
  }
  settings = {list.begin(), list.end()};
  if (!definition) definition = find_definition(operation);
}

Types Custom::infer(const Facts& in) const {
  if (!definition) {
    fail(ErrorCode::unsupported, join("the custom operator ", quote(operation), " is not registered"),
         library.empty() ? "register it as when the engine was built, or load its library first: --plugin LIBRARY.so"
                         : join("load the library that the engine was built with: --plugin ", quote(library)));
  }
  if (outputs < 1 || outputs > most_outputs) {
    fail(ErrorCode::limit_exceeded, join("a custom operator cannot have ", outputs, " outputs"),
         join("the limit is ", most_outputs));
  }
  Types inputs(in.size(), {DType::f32, Shape::unranked()});
  bool is_ranked = true;
  bool is_concrete = true;
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (!in.has(i)) continue;
    inputs[i] = definition->takes_open_shapes ? with_plain_unknowns(in.type(i)) : with_trial_extents(in.type(i));
    is_ranked = is_ranked && in.shape(i).has_rank();
    is_concrete = is_concrete && in.shape(i).is_concrete();
  }
  const auto count = static_cast<std::size_t>(outputs);
  if (is_concrete) return run_rule(*this, inputs);
  Types unknown(count, {in.has(0) ? in.dtype(0) : DType::f32, Shape::unranked()});
  if (!is_ranked) return unknown;
  if (definition->takes_open_shapes) return run_rule(*this, inputs);
  try {
    Types types = run_rule(*this, inputs);
    for (TensorType& type : types) type.shape = Shape::filled(type.shape.rank(), unknown_extent);
    return types;
  } catch (const Exception&) {
    return unknown;  // the trial extents may be at fault; the real ones are checked when they are known
  }
}

std::vector<DType> Custom::input_dtypes(Types inputs) const {
  std::ranges::transform(inputs, inputs.begin(), with_plain_unknowns);
  std::vector<DType> dtypes;
  call_user(operation, ErrorCode::invalid_type, [&] { dtypes = definition->input_dtypes(settings, inputs); });
  if (dtypes.size() == inputs.size()) return dtypes;
  fail(ErrorCode::invalid_type, join("custom operator ", quote(operation), " wants ", dtypes.size(), " input types"),
       join("the layer has ", inputs.size(), " inputs"));
}

void Custom::evaluate(const Arguments& in, Results out) const {
  call_user(operation, ErrorCode::invalid_argument, [&] { definition->run(settings, in.all(), out); });
}

void Custom::launch(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) const {
  FERRULE_ASSERT(has_launch());
  call_user(operation, ErrorCode::device_failure, [&] { definition->launch(settings, in, out, stream); });
}

FERRULE_DEFINE_OP(Custom)

}  // namespace ferrule
