#include <array>

#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"

namespace ferrule::onnx {
namespace {

ValueIds lower_einsum(Layer& node) { return {einsum(node, std::string(node.get_text("equation")), node.inputs())}; }

}  // namespace

OperatorRows einsum_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({{"Einsum", lower_einsum}});
  return rows;
}

}  // namespace ferrule::onnx
