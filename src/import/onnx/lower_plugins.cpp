// TensorRT's detection plugins as ONNX nodes.
#include <deque>

#include "base/text.hpp"
#include "import/detection/plugins.hpp"
#include "import/onnx/layer.hpp"
#include "import/onnx/operators.hpp"

namespace ferrule::onnx {
namespace {

ValueIds lower_plugin(Layer& node) {
  PluginParameters parameters;
  for (const AttributeProto& listed : node.proto().attributes) {
    const AttributeProto* attribute = node.find(listed.name);
    if (attribute == nullptr) continue;
    Reals values(attribute->reals.begin(), attribute->reals.end());
    values.insert(values.end(), attribute->integers.begin(), attribute->integers.end());
    parameters.emplace(listed.name, std::move(values));
  }
  return find_tensorrt_plugin(node.proto().op_type)->lower(node, node.inputs(), parameters);
}

}  // namespace

OperatorRows plugin_operators() {
  // Exporters put these in the standard domain or in their own, `TRT`.
  static std::deque<std::string> qualified_names;
  static const std::vector<OperatorRow> rows = [] {
    std::vector<OperatorRow> all;
    for (const Plugin& plugin : tensorrt_plugins()) {
      all.push_back({plugin.name, lower_plugin});
      all.push_back({qualified_names.emplace_back(join("TRT.", plugin.name)), lower_plugin});
    }
    return all;
  }();
  return rows;
}

}  // namespace ferrule::onnx
