#include "plan/plan.hpp"

#include "base/fail.hpp"
#include "plan/backend.hpp"

namespace ferrule {
namespace {

void describe_operands(std::string& text, const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) {
    const Layout& layout = operand.layout;
    text += operand.constant ? " const " : " ";
    if (!operand.present) continue;
    text += to_string(layout.dtype);
    for (int axis = 0; axis < layout.shape.rank(); ++axis) {
      text.append(",").append(std::to_string(layout.shape[axis]));
      text.append(":").append(std::to_string(layout.shape[axis] == 1 ? 0 : layout.strides[axis]));
    }
    text += join("+", layout.offset % 16);
  }
}

bool meets(const std::vector<Operand>& operands, const std::vector<Need>& needs) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Need need = i < needs.size() ? needs[i] : Need{};
    if (!operands[i].present || need.form == Form::packed) continue;
    if (operands[i].buffer == Operand::no_buffer || !satisfies(operands[i].layout, need)) return false;
  }
  return true;
}

}  // namespace

bool meets(const Step& step, const Needs& needs) {
  return meets(step.inputs, needs.inputs) && meets(step.extras, needs.extras) && meets(step.outputs, needs.outputs);
}

Operand& Step::operand(std::size_t index) {
  if (index < inputs.size()) return inputs[index];
  index -= inputs.size();
  return index < extras.size() ? extras[index] : outputs[index - extras.size()];
}

std::string Step::signature() const {
  std::string text = join(op.describe(), " ", epilogue.describe(), " ", static_cast<int>(precision));
  for (const auto* operands : {&inputs, &extras, &outputs}) {
    text += " |";
    describe_operands(text, *operands);
  }
  return text;
}

void* address_of(const Plan& plan, int buffer, const Bases& bases) {
  if (buffer == Operand::no_buffer) return nullptr;
  const Buffer& found = plan.buffers[buffer];
  switch (found.kind) {
    case Buffer::Kind::arena:
      return static_cast<char*>(bases.arena) + found.place;
    case Buffer::Kind::input:
      return bases.inputs[found.place];
    case Buffer::Kind::output:
      return bases.outputs[found.place];
    default:
      return const_cast<void*>(found.data.get());
  }
}

void* address_of(const Plan& plan, const Operand& operand, const Bases& bases) {
  char* base = static_cast<char*>(address_of(plan, operand.buffer, bases));
  return base == nullptr ? nullptr
                         : base + operand.layout.offset * static_cast<std::int64_t>(size_of(operand.layout.dtype));
}

std::vector<Tensor> evaluate_step(const Step& step, std::span<const Tensor> operands) {
  FERRULE_ASSERT(operands.size() == step.inputs.size() + step.extras.size());
  std::vector<Tensor> arguments;
  for (const auto* list : {&step.inputs, &step.extras}) {
    for (const Operand& operand : *list) {
      const Tensor& given = operands[arguments.size()];
      if (!operand.present) {
        arguments.emplace_back();
      } else if (given) {
        arguments.push_back(given.as(operand.model_dtype));
      } else {
        arguments.push_back(operand.constant ? operand.constant.tensor()
                                             : Tensor(operand.model_dtype, operand.shape()));
      }
    }
  }
  const Op whole = step.epilogue.empty() ? step.op : Op(Fused{step.op, step.inputs.size(), step.epilogue});
  return at_place([&] { return Node{.op = step.op, .origin = step.origin}.place(); },
                  [&] { return whole.evaluate(arguments); });
}

}  // namespace ferrule
