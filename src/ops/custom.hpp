#pragma once

#include "ferrule/custom.hpp"
#include "graph/op.hpp"

namespace ferrule {

/// An operator that the user has registered. An engine file holds no code for it.
struct Custom {
  static constexpr std::string_view name = "Custom";
  static constexpr bool accepts_unranked = true;
  std::string operation;
  LayerAttributes settings;
  /// Null if nothing of that name was registered when the operator was restored.
  std::shared_ptr<const CustomOperator> definition;
  std::int64_t outputs = 1;
  /// The file name of the plugin that it came from, for the error when that is missing.
  std::string library;

  /// With no settings yet. Nothing unless an operator of that name is registered.
  static std::optional<Custom> find(std::string_view operation);

  bool has_launch() const { return definition && definition->launch; }
  /// Starts the GPU function on dense device tensors of the model's types.
  void launch(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) const;

  /// What the definition's `input_dtypes` wants for these inputs.
  std::vector<DType> input_dtypes(Types inputs) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

void register_operator(CustomOperator custom, const std::string& library);

}  // namespace ferrule
