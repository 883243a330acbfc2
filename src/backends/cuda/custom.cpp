// Operators whose author supplied a CUDA launch.
#include "ops/custom.hpp"

#include "backends/cuda/kernel.hpp"

namespace ferrule::cuda {
namespace {

std::optional<Needs> needs(const Step& step, const Properties& /*device*/) {
  const auto* custom = step.op.as<Custom>();
  if (custom == nullptr || !custom->has_launch()) return std::nullopt;
  Needs stated;
  for (const Operand& input : step.inputs) stated.inputs.push_back({.form = Form::dense, .dtype = input.model_dtype});
  for (const Operand& output : step.outputs)
    stated.outputs.push_back({.form = Form::dense, .dtype = output.model_dtype});
  return stated;
}

std::vector<Tensor> tensors_at(const std::vector<Operand>& operands, const std::vector<void*>& addresses) {
  std::vector<Tensor> tensors(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].present)
      tensors[i] = Tensor::wrap(addresses[i], {operands[i].model_dtype, operands[i].shape()}, {.memory = Memory::cuda});
  }
  return tensors;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& /*toolkit*/) {
  const Binder bind = [custom = *step.op.as<Custom>(), inputs = step.inputs,
                       outputs = step.outputs](const Addresses& at) {
    return std::vector<Launch>{
        {.on_stream = [custom, in = tensors_at(inputs, at.inputs),
                       out = tensors_at(outputs, at.outputs)](Handle stream) { custom.launch(in, out, stream); }}};
  };
  return {{.name = "custom", .make = [bind] { return make_kernel({.bind = bind}); }}};
}

[[maybe_unused]] const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "custom"});

}  // namespace
}  // namespace ferrule::cuda
