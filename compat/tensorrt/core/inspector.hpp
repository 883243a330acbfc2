// An engine's plan as TensorRT's inspector and trtexec describe it.
#pragma once

#include "core/plan.hpp"

namespace ferrule::tensorrt {

/// An input that `shapes` leave out has the shape that the engine was built for. Empty if there is none.
std::vector<StepInfo> steps_of(const Plan& plan, const Shapes& shapes = {});
/// One line, or a JSON object.
std::string describe_layer(const std::vector<StepInfo>& steps, int index, bool as_json);
std::string describe_engine(const Plan& plan, const std::vector<StepInfo>& steps, bool as_json);

}  // namespace ferrule::tensorrt
