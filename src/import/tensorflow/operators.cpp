#include "import/tensorflow/operators.hpp"

#include <algorithm>
#include <array>

namespace ferrule::tensorflow {
namespace {

constexpr auto control_flow = std::to_array<OperatorRow>({
    {"Assert"},
    {"Enter"},
    {"Exit"},
    {"If"},
    {"LoopCond"},
    {"Merge"},
    {"NextIteration"},
    {"NoOp"},
    {"PartitionedCall"},
    {"StatefulPartitionedCall"},
    {"StatelessIf"},
    {"StatelessWhile"},
    {"Switch"},
    {"While"},
});

}  // namespace

OperatorRows operators() {
  static const std::vector<OperatorRow> all = [] {
    std::vector<OperatorRow> rows(control_flow.begin(), control_flow.end());
    for (const OperatorRows family : {source_operators(), math_operators(), shape_operators(), index_operators(),
                                      network_operators(), image_operators(), list_operators(), random_operators()}) {
      rows.insert(rows.end(), family.begin(), family.end());
    }
    std::ranges::sort(rows, {}, &OperatorRow::name);
    return rows;
  }();
  return all;
}

const OperatorRow* find_operator(OperatorRows rows, std::string_view name) {
  const auto found = std::ranges::lower_bound(rows, name, {}, &OperatorRow::name);
  return found != rows.end() && found->name == name ? &*found : nullptr;
}

std::string_view advice(std::string_view op) {
  const auto mentions = [&](std::string_view word) { return op.find(word) != std::string_view::npos; };
  if (mentions("Variable") || op == "VarHandleOp" || op == "ResourceGather" || op == "Assign") {
    return "the graph is not frozen; turn its variables into constants with convert_variables_to_constants_v2";
  }
  if (op.starts_with("Decode") || mentions("Iterator") || mentions("Queue") || mentions("ParseExample")) {
    return "prepare the input outside the model, and feed a later tensor by naming it in --shape NAME=1x224x224x3";
  }
  if (op.starts_with("Quantize") || op.starts_with("Requantiz")) {
    return "use the graph as it was before it was quantised";
  }
  if (op == "TRTEngineOp") return "use the graph as it was before TF-TRT converted it";
  if (mentions("Random")) return "make the random numbers an input of the model";
  return {};
}

}  // namespace ferrule::tensorflow
