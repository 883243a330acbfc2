#include "import/onnx/layer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/scope.hpp"

namespace ferrule::onnx {

Layer::Layer(Scope& scope, const NodeProto& node, ValueIds inputs)
    : Builder(scope.model()), scope_(scope), node_(node), inputs_(std::move(inputs)) {
  captures_.assign(inputs_.begin() + std::ssize(node.inputs), inputs_.end());
  inputs_.resize(node.inputs.size());
}

std::int64_t Layer::opset() const { return scope_.opset(node_.domain); }

const ValueIds& Layer::inputs() const {
  inputs_asked_for_ = std::max(inputs_asked_for_, inputs_.size());
  return inputs_;
}

ValueId Layer::optional(std::size_t index) const {
  inputs_asked_for_ = std::max(inputs_asked_for_, index + 1);
  return index < inputs_.size() ? inputs_[index] : ValueId::none;
}

ValueId Layer::input(std::size_t index) const {
  if (has(index)) return inputs_[index];
  fail(ErrorCode::invalid_model, join("input ", index, " (counting from 0) is missing"),
       "connect every input that the operator requires");
}

const AttributeProto* Layer::find(std::string_view name) {
  read_.push_back(name);
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  return found != node_.attributes.end() ? scope_.resolve(*found) : nullptr;
}

void Layer::refuse_attribute(std::string_view name, const AttributeProto* found, std::string_view kind) {
  fail(ErrorCode::invalid_model,
       join("attribute ", quote(name), found != nullptr ? " has the wrong type" : " is missing"),
       join("it must be ", kind));
}

std::int64_t Layer::get_integer(std::string_view name, std::optional<std::int64_t> fallback) {
  const AttributeProto* found = find(name);
  if (found == nullptr && fallback) return *fallback;
  if (found == nullptr || found->integers.size() != 1) refuse_attribute(name, found, "an integer");
  return found->integers[0];
}

double Layer::get_real(std::string_view name, std::optional<double> fallback) {
  const AttributeProto* found = find(name);
  if (found == nullptr && fallback) return *fallback;
  if (found != nullptr && found->integers.size() == 1) return static_cast<double>(found->integers[0]);
  if (found == nullptr || found->reals.size() != 1) refuse_attribute(name, found, "a number");
  return found->reals[0];
}

std::string_view Layer::get_text(std::string_view name, std::optional<std::string_view> fallback) {
  const AttributeProto* found = find(name);
  if (found == nullptr && fallback) return *fallback;
  if (found == nullptr || found->texts.size() != 1) refuse_attribute(name, found, "a string");
  return found->texts[0];
}

Integers Layer::get_integers(std::string_view name) {
  const AttributeProto* found = find(name);
  if (found == nullptr) return {};
  if (!found->reals.empty() || !found->texts.empty() || found->tensor)
    refuse_attribute(name, found, "a list of integers");
  return found->integers;
}

Reals Layer::get_reals(std::string_view name) {
  const AttributeProto* found = find(name);
  if (found == nullptr) return {};
  if (!found->integers.empty() || !found->texts.empty() || found->tensor)
    refuse_attribute(name, found, "a list of floats");
  return {found->reals.begin(), found->reals.end()};
}

const GraphProto& Layer::get_graph(std::string_view name) {
  const AttributeProto* found = find(name);
  if (found == nullptr || !found->graph) refuse_attribute(name, found, "a graph");
  return *found->graph;
}

std::size_t Layer::get_choice(std::string_view name, std::initializer_list<std::string_view> choices,
                              std::string_view fallback) {
  std::string_view text = get_text(name, "");
  if (text.empty()) text = fallback.empty() ? *choices.begin() : fallback;
  const auto* found = std::ranges::find(choices, text);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  fail(ErrorCode::unsupported, join("attribute ", quote(name), " cannot be ", quote(text)),
       join("the choices are ", quote_all(std::vector<std::string>(choices.begin(), choices.end()))));
}

Window Layer::get_window() {
  Window window{.strides = get_integers("strides"), .dilations = get_integers("dilations")};
  const Integers pads = get_integers("pads");
  const bool rounds_up = get_flag("ceil_mode");
  const std::size_t automatic = get_choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  constexpr std::size_t valid = 3;
  if (automatic != valid) window.padding = static_cast<Window::Padding>(automatic);
  if (window.padding == Window::Padding::given && rounds_up) window.rounding = Window::Rounding::up;
  if (automatic == 0) {
    window.pads_begin.assign(pads.begin(), pads.begin() + std::ssize(pads) / 2);
    window.pads_end.assign(pads.begin() + std::ssize(pads) / 2, pads.end());
  }
  return window;
}

ValueId Layer::list_operand(std::size_t index, std::string_view name) {
  return find(name) != nullptr ? integers(get_integers(name)) : optional(index);
}

void Layer::ignore(std::initializer_list<std::string_view> names) { read_.insert(read_.end(), names); }

void Layer::refuse_unread_attributes() const {
  for (const AttributeProto& attribute : node_.attributes) {
    const bool is_annotation = attribute.name.starts_with('_') || attribute.name == "consumed_inputs";
    if (is_annotation || std::ranges::find(read_, attribute.name) != read_.end()) continue;
    if (scope_.resolve(attribute) == nullptr) continue;
    fail(ErrorCode::unsupported, join("attribute ", quote(attribute.name), " is not supported"),
         "export the model for an earlier operator set, or without the feature that needs it");
  }
}

void Layer::refuse_unread_inputs() const {
  // Other domains change their operators without a new version.
  if (node_.domain.empty() && (inputs_asked_for_ >= inputs_.size() || opset() <= newest_opset)) return;
  for (std::size_t i = inputs_asked_for_; i < inputs_.size(); ++i) {
    if (inputs_[i] == ValueId::none) continue;
    fail(ErrorCode::unsupported,
         join("input ", i, " (counting from 0), ", quote(node_.inputs[i]), ", is not supported"),
         "export the model for an earlier operator set, or without the feature that needs it");
  }
}

ValueIds Layer::lower_as(std::string_view name, ValueIds inputs) {
  const OperatorRow* row = find_operator("", name);
  FERRULE_ASSERT(row != nullptr);
  inputs_.swap(inputs);
  ValueIds results = row->lower(*this);
  inputs_.swap(inputs);
  return results;
}

ValueId Layer::stored(const StoredTensor& tensor) { return mark(graph().add_constant(tensor.constant), *tensor.type); }

const ElementType& Layer::type_of(ValueId value) const {
  const auto found = scope_.narrow_types().find(value);
  return found != scope_.narrow_types().end() ? *found->second : element_type(dtype(value));
}

ValueId Layer::mark(ValueId value, const ElementType& type) {
  if (type.is_narrow()) scope_.narrow_types()[value] = &type;
  return value;
}

}  // namespace ferrule::onnx
