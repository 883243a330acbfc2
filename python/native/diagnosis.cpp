// What is behind Engine.profile and ferrule.compare. Results are tuples, in the order of the fields in _diagnosis.py.
#include <nanobind/stl/optional.h>

#include "engine.hpp"

namespace ferrule::python {
namespace {

nb::tuple to_tuple(const StepInfo& step) {
  nb::list shapes;
  for (const TensorType& output : step.outputs) shapes.append(to_python(output.shape));
  return nb::make_tuple(to_python(step.name), to_python(step.operation), to_python(step.kernel), nb::tuple(shapes),
                        step.is_reference);
}

nb::list profile(BoundEngine& bound, const nb::dict& given) {
  const Tensors inputs = bound.tensors_of(given);
  nb::list steps;
  for (const StepTime& time : unlocked([&] { return bound.engine().context().profile(inputs); }))
    steps.append(nb::make_tuple(to_tuple(time.step), time.milliseconds));
  return steps;
}

nb::tuple compare_engine(BoundEngine& bound, const nb::dict& given, nb::handle model, const nb::dict& expected,
                         std::optional<double> tolerance) {
  const Tensors inputs = bound.tensors_of(given);
  CompareOptions options{.tolerance = tolerance};
  if (!model.is_none()) options.network = nb::cast<Network>(model);
  std::vector<Tensor> held;
  for (const auto [name, array] : expected) {
    const Tensor& values = held.emplace_back(tensor_of(array, text_of(name)));
    options.expected[text_of(name)] = values.as(values.dtype());
  }
  const Comparison result = unlocked([&] { return compare(bound.engine(), inputs, options); });
  nb::list steps;
  for (const StepError& step : result.steps)
    steps.append(nb::make_tuple(to_tuple(step.step), step.own, step.accumulated));
  nb::dict outputs;
  for (const OutputError& output : result.outputs) outputs[to_python(output.name)] = output.error;
  nb::dict harm;
  for (const auto& [layer, error] : result.harm) harm[to_python(layer)] = error;
  return nb::make_tuple(result.matches, result.tolerance, outputs, steps, result.first_fault, to_python(result.advice),
                        harm);
}

}  // namespace

void bind_diagnosis(nb::module_& module) {
  module.def("profile", profile);
  module.def("compare", compare_engine, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none());
}

}  // namespace ferrule::python
