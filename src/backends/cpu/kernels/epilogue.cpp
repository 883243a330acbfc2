#include "backends/cpu/kernels/epilogue.hpp"

namespace ferrule::cpu {

Epilogue::Epilogue(const Step& step, Form form, int bias, const Routines& simd)
    : first_extra_(step.inputs.size()), bias_(step.has_input(bias) ? bias : -1) {
  const Layout& output = step.outputs[0].layout;
  const int column_axis = form == Form::pixels ? 1 : output.shape.rank() - 1;
  columns_ = output.shape[column_axis];
  rows_ = output.shape.count() / columns_;
  pitch_ = pitch_of(output, form);
  for (const Operand& extra : step.extras) {
    const Layout layout = broadcast(extra.layout, output.shape);
    extras_.push_back({Walk(layout, axes_except(column_axis)), stride_along(layout, column_axis)});
  }
  if (fit_in_registers(step.epilogue)) return;
  finish_ = {};
  addend_ = slopes_ = -1;
  fixed_slopes_.clear();
  interpreter_.emplace(simd, step.epilogue);
}

bool Epilogue::fit_binary(Function function, int extra) {
  if (extra < 0 || extra >= std::ssize(extras_) || extras_[extra].column != 1 || !extras_[extra].rows.is_even()) {
    return false;
  }
  const int operand = static_cast<int>(first_extra_) + extra;
  if (function == Function::prelu && !is_activated() && extras_[extra].rows.step() == 0) {
    slopes_ = operand;
    return true;
  }
  if (function != Function::add || addend_ >= 0) return false;
  addend_ = operand;
  finish_.addend_pitch = extras_[extra].rows.step();
  finish_.add_last = is_activated();
  return true;
}

bool Epilogue::fit_in_registers(const Program& program) {
  int current = 0;
  int next = program.inputs;
  for (const Instruction& instruction : program.instructions) {
    const auto [function, alpha, beta] = instruction.operation;
    int x = instruction.operands[0];
    int y = instruction.operands[1];
    if (function == Function::add && y == current) std::swap(x, y);
    if (instruction.is_literal || x != current || finish_.add_last) return false;
    if (function == Function::clamp && !finish_.has_low) {
      finish_.has_low = true;
      finish_.low = static_cast<float>(alpha);
      finish_.high = static_cast<float>(beta);
      finish_.has_high = finish_.high < std::numeric_limits<float>::infinity();
    } else if (function == Function::leaky_relu && !is_activated()) {
      fixed_slopes_.assign(columns_, static_cast<float>(alpha));
    } else if (function == Function::hard_swish && !is_activated()) {
      finish_.is_gated = true;
      finish_.gate_slope = static_cast<float>(alpha);
      finish_.gate_offset = static_cast<float>(beta);
    } else if (!fit_binary(function, y - 1)) {
      return false;
    }
    current = next++;
  }
  return true;
}

Finish Epilogue::finish(const Call& call) const {
  Finish bound = finish_;
  if (bias_ >= 0) bound.bias = call.input(bias_);
  if (addend_ >= 0) bound.addend = call.input(addend_);
  if (slopes_ >= 0) bound.slopes = call.input(slopes_);
  if (!fixed_slopes_.empty()) bound.slopes = fixed_slopes_.data();
  return bound;
}

void Epilogue::interpret(const Call& call, Index row, Index rows, Index column, Index columns) const {
  std::array<TypedGrid, Program::most_inputs> inputs;
  for (const Index end = row + rows; row < end;) {
    Index run = end - row;
    inputs[0] = TypedGrid::of(call.output(), pitch_, 1).at(row, column);
    for (std::size_t i = 0; i < extras_.size(); ++i) {
      const Extra& extra = extras_[i];
      const float* data = call.input(first_extra_ + i) + extra.rows.offset(row) + column * extra.column;
      inputs[i + 1] = TypedGrid::of(data, extra.rows.step(), extra.column);
      run = std::min(run, extra.rows.run_from(row));
    }
    interpreter_->run(std::span(inputs).first(extras_.size() + 1), inputs[0], run, columns);
    row += run;
  }
}

void Epilogue::complete_all(const Call& call) const {
  if (!interpreter_) return;
  call.pool->split(rows_, columns_,
                   [&](Index first, Index last, int /*thread*/) { interpret(call, first, last - first, 0, columns_); });
}

}  // namespace ferrule::cpu
