#include "plan/in_place.hpp"

#include <algorithm>

#include "ops/indexing.hpp"

namespace ferrule {
namespace {

bool lies_in(const Plan& plan, const Operand& operand, Buffer::Kind kind, std::size_t port) {
  if (operand.buffer == Operand::no_buffer) return false;
  const Buffer& buffer = plan.buffers[operand.buffer];
  return buffer.kind == kind && buffer.place == static_cast<std::int64_t>(port);
}

/// For each step before `last`, whether it is sure to have finished when that one starts.
std::vector<bool> finished_before(const Plan& plan, std::size_t last) {
  std::vector<bool> finished(last);
  for (std::size_t step = last + 1; step-- > 0;) {
    if (step < last && !finished[step]) continue;
    for (const int earlier : plan.steps[step].after) finished[earlier] = true;
  }
  return finished;
}

}  // namespace

bool updates_in_place(const Step& step) { return step.op.is<ScatterElements>() || step.op.is<ScatterND>(); }

bool may_share_memory(const Plan& plan, std::size_t input, std::size_t output) {
  const auto is_input = [&](const Operand& operand) { return lies_in(plan, operand, Buffer::Kind::input, input); };
  const auto is_output = [&](const Operand& operand) { return lies_in(plan, operand, Buffer::Kind::output, output); };
  const auto reads_of = [&](const Step& step) {
    return std::ranges::count_if(step.inputs, is_input) + std::ranges::count_if(step.extras, is_input);
  };
  const auto is_whole = [](const Operand& operand, const TensorType& type) {
    return operand.layout.offset == 0 && operand.shape().count() == type.shape.count() &&
           has_form(operand.layout, Form::dense);
  };
  for (std::size_t writer = 0; writer < plan.steps.size(); ++writer) {
    const Step& step = plan.steps[writer];
    if (std::ranges::none_of(step.outputs, is_output)) continue;
    const bool updates = updates_in_place(step) && is_input(step.inputs[0]) &&
                         plan.inputs[input] == plan.outputs[output] && is_whole(step.inputs[0], plan.inputs[input]) &&
                         is_whole(step.outputs[0], plan.outputs[output]);
    if (reads_of(step) > (updates ? 1 : 0)) return false;
    const std::vector<bool> finished = finished_before(plan, writer);
    for (std::size_t reader = 0; reader < plan.steps.size(); ++reader) {
      if (reader != writer && (reader > writer || !finished[reader]) && reads_of(plan.steps[reader]) > 0) return false;
    }
  }
  return true;
}

}  // namespace ferrule
