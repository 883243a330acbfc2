#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/interpreter.hpp"
#include "backends/cpu/kernels/narrow/chain.hpp"

namespace ferrule::cpu {
namespace {

const Program& program_of(const Step& step) { return step.op.as<Pointwise>()->program; }

std::vector<DType> input_types(const Step& step) {
  std::vector<DType> types;
  types.reserve(step.inputs.size());
  for (const Operand& input : step.inputs) types.push_back(input.layout.dtype);
  return types;
}

/// A copy converts too, which serves for a cast to the type that the result is stored in.
bool only_copies(const Step& step) {
  const Program& program = program_of(step);
  if (program.empty()) return true;
  const Instruction& first = program.instructions[0];
  return program.inputs == 1 && program.instructions.size() == 1 && !first.is_literal &&
         first.operation.function == Function::cast && first.dtype == step.outputs[0].layout.dtype;
}

bool converts_codes(const Program& program) {
  return std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    const Function function = instruction.operation.function;
    return function == Function::quantize || function == Function::dequantize;
  });
}

class CopyKernel final : public CpuKernel {
 public:
  CopyKernel(const Step& step, const Device& device)
      : copy_(*device.simd, step.inputs[0].layout, step.outputs[0].layout) {}

  void run(const Call& call) const override { copy_.run(call.reads[0], call.writes[0], *call.pool); }

 private:
  Copy copy_;
};

class ProgramKernel final : public CpuKernel {
 public:
  ProgramKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        tiling_(layouts_of(step)),
        inputs_(input_types(step)),
        output_(step.outputs[0].layout.dtype) {
    is_turned_ = !tiling_.reads_lines(simd_->lanes, false);
    if (converts_codes(program_of(step)) && tiling_.reads_lines(simd_->lanes, is_turned_))
      chain_ = Chain::of(*simd_, program_of(step), inputs_, false);
    if (!chain_) interpreter_.emplace(*simd_, program_of(step), inputs_);
  }

  void run(const Call& call) const override {
    call.pool->split(tiling_.count(), tiling_.tile_elements(), [&](Index first, Index last, int /*thread*/) {
      std::array<TypedGrid, Program::most_inputs> inputs;
      for (Index number = first; number < last; ++number) {
        const Tiling::Tile tile = tiling_.tile(number);
        for (std::size_t i = 0; i < inputs_.size(); ++i)
          inputs[i] = {tiling_.grid(i + 1, call.reads[i], tile), inputs_[i]};
        const auto from = std::span(inputs).first(inputs_.size());
        const TypedGrid to{tiling_.grid(0, call.writes[0], tile), output_};
        chain_ ? run_chain(from, to, tile.rows, tile.columns) : interpreter_->run(from, to, tile.rows, tile.columns);
      }
    });
  }

 private:
  /// It goes along the inputs' lines, and by way of a copy if those are not the output's.
  void run_chain(std::span<TypedGrid> inputs, TypedGrid output, Index rows, Index columns) const {
    if (is_turned_) {
      for (TypedGrid& input : inputs) std::swap(input.grid.row, input.grid.column);
      std::swap(output.grid.row, output.grid.column);
      std::swap(rows, columns);
    }
    if (output.grid.column == 1) return chain_->run(*simd_->narrow, inputs, output, rows, columns);
    alignas(line_bytes) float spare[Tiling::most_elements];
    const TypedGrid results{TypedGrid::of(spare, columns, 1).grid, output_};
    chain_->run(*simd_->narrow, inputs, results, rows, columns);
    copy_grid(*simd_, results, output, rows, columns);
  }

  static std::vector<Layout> layouts_of(const Step& step) {
    std::vector<Layout> layouts{step.outputs[0].layout};
    for (const Operand& input : step.inputs) layouts.push_back(broadcast(input.layout, step.outputs[0].shape()));
    return layouts;
  }

  const Routines* simd_;
  Tiling tiling_;
  std::vector<DType> inputs_;
  DType output_;
  bool is_turned_ = false;
  /// It has one of these.
  std::optional<Chain> chain_;
  std::optional<Interpreter> interpreter_;
};

std::optional<Needs> needs(const Step& step) {
  if (program_of(step).empty()) return Needs{};
  const auto as_proposed = [](const Operand& operand) { return Need{.dtype = operand.layout.dtype}; };
  Needs result{.outputs = {as_proposed(step.outputs[0])}};
  for (const Operand& input : step.inputs) {
    // Registers hold truth values as floats, so a small mask that is used many times over is stored so.
    const bool is_repeated_mask = input.constant && input.layout.dtype == DType::boolean &&
                                  step.outputs[0].layout.dtype == DType::f32 && input.shape().count() <= 1 << 16;
    result.inputs.push_back(is_repeated_mask ? floats_in(Form::strided) : as_proposed(input));
  }
  return result;
}

std::vector<Candidate> candidates(const Step& step, const Device& device) {
  return (only_copies(step) ? sole_candidate<CopyKernel> : sole_candidate<ProgramKernel>)(step, device);
}

}  // namespace

const Family pointwise_family{Pointwise::name, needs, candidates};

}  // namespace ferrule::cpu
