// A network made concrete for one device and one set of input shapes. It holds offsets, never addresses.
#pragma once

#include <memory>

#include "ferrule/options.hpp"
#include "graph/graph.hpp"
#include "plan/layout.hpp"
#include "plan/program.hpp"

namespace ferrule {

class Kernel;

struct Operand {
  static constexpr int no_buffer = -1;

  Layout layout;
  /// Its type in the model.
  DType model_dtype = DType::f32;
  /// Set if the value is a constant. `layout` is then dense.
  Constant constant;
  /// Index into `Plan::buffers`; none for an operand that is absent or packed.
  int buffer = no_buffer;
  /// False for an optional input that was left out.
  bool present = false;
  /// The model's name for the tensor, if it has one and this operand is the whole of it.
  std::string name;

  const Shape& shape() const { return layout.shape; }
};

/// One kernel's work. Its outputs have elements, and overlap no input.
struct Step {
  /// Never a Fused: that is split into `op` and `epilogue`. A copy is a Pointwise with an empty program.
  Op op;
  std::vector<Operand> inputs;
  /// Applied to output 0 before it is stored. Register 0 is the operator's result, and the next are `extras`.
  Program epilogue;
  /// Their layouts broadcast to output 0's shape.
  std::vector<Operand> extras;
  std::vector<Operand> outputs;
  /// What the arithmetic may use; fp32 for a node that is pinned.
  Precision precision = Precision::fp32;
  Origin origin;

  // The planner sets these last.
  std::shared_ptr<const Kernel> kernel;
  std::string kernel_name;
  /// The buffer that is the kernel's scratch memory.
  int scratch = Operand::no_buffer;
  /// Earlier steps that must have finished. With a back end that runs branches side by side, these alone order it.
  std::vector<int> after;

  bool has_input(std::size_t index) const { return index < inputs.size() && inputs[index].present; }
  /// Counting through the inputs, the extras and the outputs.
  Operand& operand(std::size_t index);
  const Operand& operand(std::size_t index) const { return const_cast<Step*>(this)->operand(index); }
  /// Everything that a choice of kernel may depend on. It keys the tuning results.
  std::string signature() const;
};

struct Buffer {
  enum class Kind : std::uint8_t { arena, input, output, constant };
  Kind kind = Kind::arena;
  std::int64_t bytes = 0;
  /// The byte offset in the arena, or the index among the plan's inputs or outputs.
  std::int64_t place = 0;
  /// A constant's elements in the back end's memory.
  std::shared_ptr<const void> data;
};

struct Plan {
  /// In the graph's order. The caller's tensors are dense and have these types.
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::int64_t arena_bytes = 0;
  /// How much more an executor may take, so that larger sizes find room.
  std::int64_t spare_bytes = 0;
  /// The same for plans that are bound from one open plan, and so have the same steps and buffers.
  std::uint64_t lineage = 0;
  /// Packed weights and other constants, each counted once.
  std::int64_t weight_bytes = 0;
  /// Steps that have a choice of kernels and no tuning result.
  int untuned_steps = 0;
  /// See plan/fusion_contest.hpp.
  std::vector<std::uint64_t> doubtful_fusions;
};

/// Where a plan's buffers are for one run.
struct Bases {
  void* arena = nullptr;
  std::span<void* const> inputs;
  std::span<void* const> outputs;
};

void* address_of(const Plan& plan, int buffer, const Bases& bases);
/// The address of the operand's first element; null if it has no buffer.
void* address_of(const Plan& plan, const Operand& operand, const Bases& bases);

/// The reference for a whole step, epilogue included. `operands` are host tensors for its inputs and then its
/// extras; one that is empty is taken from the step's constant. The results have the model's types.
std::vector<Tensor> evaluate_step(const Step& step, std::span<const Tensor> operands);

}  // namespace ferrule
