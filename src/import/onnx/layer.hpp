// One ONNX node, as the function that lowers it sees it.
#pragma once

#include <optional>

#include "import/builder.hpp"
#include "import/onnx/proto.hpp"
#include "import/onnx/tensors.hpp"
#include "ops/window.hpp"

namespace ferrule::onnx {

class Scope;

class Layer : public Builder {
 public:
  /// `inputs` are the values of the node's inputs, and then those of its captures.
  Layer(Scope& scope, const NodeProto& node, ValueIds inputs);

  Scope& scope() const { return scope_; }
  const NodeProto& proto() const { return node_; }
  /// The version of the node's operator set.
  std::int64_t opset() const;

  const ValueIds& inputs() const;
  const ValueIds& captures() const { return captures_; }
  bool has(std::size_t index) const { return optional(index) != ValueId::none; }
  ValueId optional(std::size_t index) const;
  /// Throws if it is absent.
  ValueId input(std::size_t index) const;
  /// A lowering may give `ValueId::none` for an output that is not wanted.
  bool wants(std::size_t output) const { return output < node_.outputs.size() && !node_.outputs[output].empty(); }

  /// Attributes. Without a fallback, one that is absent is an error; an absent list is empty.
  const AttributeProto* find(std::string_view name);
  std::int64_t get_integer(std::string_view name, std::optional<std::int64_t> fallback = {});
  bool get_flag(std::string_view name, bool fallback = false) { return get_integer(name, fallback ? 1 : 0) != 0; }
  double get_real(std::string_view name, std::optional<double> fallback = {});
  std::string_view get_text(std::string_view name, std::optional<std::string_view> fallback = {});
  Integers get_integers(std::string_view name);
  Reals get_reals(std::string_view name);
  const GraphProto& get_graph(std::string_view name);
  /// The position of a text among `choices`. An absent one is `fallback`, or else the first.
  std::size_t get_choice(std::string_view name, std::initializer_list<std::string_view> choices,
                         std::string_view fallback = {});
  /// From strides, dilations, pads, auto_pad and ceil_mode.
  Window get_window();
  /// What was an attribute in earlier operator sets and is now input `index`. It may be absent.
  ValueId list_operand(std::size_t index, std::string_view name);
  /// Accepts attributes that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names);
  /// An attribute that nothing asked for may change the operator's meaning, so it is an error.
  void refuse_unread_attributes() const;
  /// So is an input after the last that was asked for, in an operator that may have gained it since Ferrule was
  /// written.
  void refuse_unread_inputs() const;

  /// Lowers another operator, such as `Conv`, on these inputs with this node's attributes.
  ValueIds lower_as(std::string_view name, ValueIds inputs);

  ValueId stored(const StoredTensor& tensor);
  /// The ONNX type of a value, which for a narrow one is not its DType.
  const ElementType& type_of(ValueId value) const;
  ValueId mark(ValueId value, const ElementType& type);

  /// The value must be exact, so the layer stays in FP32 under any precision.
  void keep_fp32() { keeps_fp32_ = true; }
  bool keeps_fp32() const { return keeps_fp32_; }

 private:
  [[noreturn]] static void refuse_attribute(std::string_view name, const AttributeProto* found, std::string_view kind);

  Scope& scope_;
  const NodeProto& node_;
  ValueIds inputs_;
  ValueIds captures_;
  Names read_;
  mutable std::size_t inputs_asked_for_ = 0;
  bool keeps_fp32_ = false;
};

}  // namespace ferrule::onnx
