#include "import/onnx/operators.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ferrule::onnx {

OperatorRows operators() {
  static const std::vector<OperatorRow> all = [] {
    std::vector<OperatorRow> rows;
    for (const auto family :
         {elementwise_operators, shape_operators, network_operators, reduction_operators, indexing_operators,
          sampling_operators, signal_operators, control_operators, recurrent_operators, quantised_operators,
          attention_operators, microsoft_operators, einsum_operators, sequence_operators, plugin_operators,
          random_operators, fused_operators, block_quantised_operators}) {
      for (const OperatorRow& row : family()) rows.push_back(row);
    }
    std::ranges::sort(rows, {}, &OperatorRow::name);
    return rows;
  }();
  return all;
}

const OperatorRow* find_operator(std::string_view domain, std::string_view type) {
  const std::string name = domain.empty() ? std::string(type) : join(domain, ".", type);
  const OperatorRows rows = operators();
  const auto found = std::ranges::lower_bound(rows, std::string_view(name), {}, &OperatorRow::name);
  return found != rows.end() && found->name == name ? &*found : nullptr;
}

std::string advice(std::string_view domain, std::string_view type) {
  const auto mentions = [&](std::string_view word) { return type.find(word) != std::string_view::npos; };
  if (domain == "ai.onnx.ml") return "classical machine-learning operators are left out; run that part elsewhere";
  if (domain.ends_with("training")) return "export the model for inference, without its optimiser";
  if (domain == "com.microsoft.nchwc") {
    return "ONNX Runtime laid this model out for one processor, and the file does not say which; use the model as it "
           "was exported, or optimise it at the level ORT_ENABLE_EXTENDED";
  }
  if (domain.starts_with("com.microsoft") || domain.starts_with("com.ms.")) {
    return "if ONNX Runtime's optimiser wrote this, use the model as it was exported";
  }
  if (!domain.empty()) return {};
  if (mentions("Optional")) return "export the model with plain tensors in place of optional ones";
  if (mentions("String") || mentions("Regex") || mentions("TfIdf"))
    return "turn the text into numbers outside the model";
  if (type == "DequantizePacked") return "store the weights for DequantizeLinear or MatMulNBits, or as floats";
  if (type == "ImageDecoder") return "decode the image outside the model";
  return {};
}

}  // namespace ferrule::onnx
