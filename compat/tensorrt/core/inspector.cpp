#include "core/inspector.hpp"

#include <algorithm>

#include "cli/json.hpp"

namespace ferrule::tensorrt {
namespace {

using cli::Json;

/// Programs look for the type among the words of the format.
std::string_view format_of(DType dtype) {
  const std::map<DType, std::string_view> names = {
      {DType::f16, "FP16"},  {DType::bf16, "BF16"}, {DType::i8, "Int8"},     {DType::u8, "UInt8"},
      {DType::i32, "Int32"}, {DType::i64, "Int64"}, {DType::boolean, "Bool"}};
  return names.contains(dtype) ? names.at(dtype) : "FP32";
}

void add_outputs(const StepInfo& step, Json& list) {
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    list.push(Json::object({{"Name", i == 0 ? step.name : text(step.name, ":", i)},
                            {"Dimensions", step.outputs[i].shape},
                            {"Format/Datatype", text("Row major linear ", format_of(step.outputs[i].dtype))}}));
  }
}

Json layer_json(const std::vector<StepInfo>& steps, const StepInfo& step) {
  Json inputs = Json::array();
  Json outputs = Json::array();
  for (const int source : step.sources) add_outputs(steps.at(static_cast<std::size_t>(source)), inputs);
  add_outputs(step, outputs);
  return Json::object({{"Name", step.name},
                       {"LayerType", step.operation},
                       {"Inputs", inputs},
                       {"Outputs", outputs},
                       {"TacticName", step.kernel}});
}

}  // namespace

std::vector<StepInfo> steps_of(const Plan& plan, const Shapes& shapes) {
  const Engine engine = plan.engine();
  const auto is_known = [](const TensorInfo& input) { return input.type.shape.is_concrete(); };
  return std::ranges::all_of(engine.inputs(shapes), is_known) ? engine.plan(shapes).steps : std::vector<StepInfo>();
}

std::string describe_layer(const std::vector<StepInfo>& steps, int index, bool as_json) {
  if (index < 0 || index >= std::ssize(steps))
    refuse(ErrorCode::bad_index, text("the engine has no layer ", index), text("it has ", steps.size()));
  const StepInfo& step = steps[static_cast<std::size_t>(index)];
  if (as_json) return layer_json(steps, step).text();
  return text("Name: ", step.name, ", LayerType: ", step.operation, ", TacticName: ", step.kernel);
}

std::string describe_engine(const Plan& plan, const std::vector<StepInfo>& steps, bool as_json) {
  std::string lines;
  Json layers = Json::array();
  for (int index = 0; index < std::ssize(steps); ++index) {
    lines += text(describe_layer(steps, index, false), "\n");
    layers.push(layer_json(steps, steps[static_cast<std::size_t>(index)]));
  }
  Json bindings = Json::array();
  for (const Binding& binding : plan.bindings()) bindings.push(binding.name);
  return as_json ? Json::object({{"Layers", layers}, {"Bindings", bindings}}).text() : lines;
}

}  // namespace ferrule::tensorrt
