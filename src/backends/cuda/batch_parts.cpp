// The rows stay apart if each has a stretch of every buffer to itself, every operand has the rows along axis 0, and no
// operator works along that axis. The model's meaning plays no part, so a batch that it fixes is cut too.
#include "backends/cuda/batch_parts.hpp"

#include <algorithm>

#include "backends/cuda/families/inverted_residual.hpp"
#include "backends/cuda/families/mapped_reduce.hpp"
#include "backends/cuda/families/quantising_norm.hpp"
#include "backends/cuda/gemm/normed_product.hpp"
#include "backends/cuda/gemm/operators.hpp"
#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "ops/attention.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/resize.hpp"
#include "plan/arena.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

/// How an operator pairs its inputs with axis 0 of its result.
enum class Pairing : std::uint8_t {
  unknown,
  images,     ///< input 0 has the rows, and constants are weights or settings
  broadcast,  ///< by NumPy's rule
  matrices,   ///< likewise, but a second input of two axes is weights
  lookup,     ///< input 1 has the rows, and input 0 is a table
};

template <class... Ops>
bool is_any(const Op& op) {
  return (op.is<Ops>() || ...);
}

/// Where axis 0 is among a Resize's scales or extents. That is their end if it is left alone.
std::int64_t place_of_rows(const Step& step, const Resize& resize) {
  const auto is_first = [&](std::int64_t axis) { return normalise_axis(axis, step.inputs[0].shape().rank()) == 0; };
  return std::ranges::find_if(resize.axes, is_first) - resize.axes.begin();
}

bool resizes_rows(const Step& step, const Resize& resize) {
  const std::int64_t place = place_of_rows(step, resize);
  if (resize.coordinates == Resize::Coordinates::crop || resize.aspect != Resize::Aspect::stretch) return true;
  const Tensor amounts = step.inputs[1].constant.tensor();
  return is_float(amounts.dtype()) && place < amounts.count() && read_reals(amounts)[place] != 1;
}

bool pads_rows(const Step& step) {
  const Integers amounts = read_integers(step.inputs[1].constant.tensor());
  return amounts[0] != 0 || amounts[amounts.size() / 2] != 0;
}

Pairing pairing_of(const Step& step) {
  using enum Pairing;
  const Op& op = step.op;
  const int rank = step.inputs[0].shape().rank();
  const auto beside = [&](std::int64_t axis, Pairing pairing) {
    return normalise_axis(axis, rank) != 0 ? pairing : unknown;
  };
  if (const auto* quantised = op.as<QuantisedProduct>()) return quantised->product.is<MatMul>() ? matrices : images;
  if (is_any<Conv, ConvTranspose, Pool, LocalResponseNorm, SummedConvs, SiblingConvs, PreactivatedConv, PooledConv,
             ChainedConvs, InvertedResidual, WeightOnlyMatMul>(op))
    return images;
  if (is_any<Pointwise, Attention>(op)) return broadcast;
  if (is_any<MatMul, NormedProduct>(op)) return matrices;
  if (const auto* softmax = op.as<Softmax>()) return beside(softmax->axis, broadcast);
  if (const auto* norm = op.as<LayerNorm>()) return beside(norm->axis, broadcast);
  if (const auto* norm = op.as<QuantisingNorm>()) return beside(norm->norm.axis, broadcast);
  if (const auto* best = op.as<ArgReduce>()) return beside(best->axis, images);
  if (const auto* reduce = op.as<Reduce>()) return rank > 0 && !reduce->reduced(rank)[0] ? images : unknown;
  if (const auto* mapped = op.as<MappedReduce>())
    return rank > 0 && !mapped->reduce.reduced(rank)[0] ? broadcast : unknown;
  if (const auto* gather = op.as<Gather>()) return normalise_axis(gather->axis, rank) == 0 ? lookup : images;
  if (step.inputs.size() < 2 || !step.inputs[1].constant) return unknown;
  if (op.is<Pad>()) return pads_rows(step) ? unknown : images;
  return op.is<Resize>() && !resizes_rows(step, *op.as<Resize>()) ? images : unknown;
}

class Cutter {
 public:
  Cutter(Plan& plan, std::int64_t batch, std::int64_t rows)
      : plan_(plan), batch_(batch), rows_(rows), row_bytes_(plan.buffers.size()) {}

  bool cut(Step& step) {
    if (step.kernel->is_reference() || step.inputs.empty() || step.outputs[0].shape().rank() == 0) return false;
    const Pairing pairing = pairing_of(step);
    extent_ = step.outputs[0].shape()[0];
    if (pairing == Pairing::unknown || extent_ == 0 || extent_ % batch_ != 0) return false;
    const int result_rank = step.outputs[0].shape().rank();
    int rank = result_rank;
    for (const Operand& input : step.inputs) rank = std::max(rank, input.shape().rank());
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.has_input(i) && !cut_input(step, i, pairing, rank)) return false;
    }
    if (!std::ranges::all_of(step.extras, [&](Operand& extra) { return cut_broadcast(extra, result_rank); }) ||
        !std::ranges::all_of(step.outputs, [&](Operand& output) { return cut_rows(output); }))
      return false;
    if (const auto* resize = step.op.as<Resize>()) cut_extents(step, *resize);
    return take_kernel(step);
  }

 private:
  bool is_constant(const Operand& operand) const {
    return operand.buffer == Operand::no_buffer || plan_.buffers[operand.buffer].kind == Buffer::Kind::constant;
  }

  bool cut_input(Step& step, std::size_t index, Pairing pairing, int rank) {
    Operand& input = step.inputs[index];
    if (pairing == Pairing::broadcast) return cut_broadcast(input, rank);
    if (step.op.is<NormedProduct>() && index > NormedProduct::bias) return cut_broadcast(input, rank);
    if (pairing == Pairing::matrices)
      return index > 0 && input.shape().rank() <= 2 ? is_constant(input) : cut_broadcast(input, rank);
    const auto* chain = step.op.as<ChainedConvs>();
    if (chain && index >= chain->first_extra && index < chain->second_parameters()) return cut_broadcast(input, rank);
    const auto* sum = (chain ? chain->first : step.op).as<SummedConvs>();
    const bool has_rows = index == (pairing == Pairing::lookup ? 1 : 0) || (sum && index == sum->shortcut_input());
    return has_rows ? cut_rows(input) : is_constant(input);
  }

  /// A constant must be the same for all rows.
  bool cut_broadcast(Operand& operand, int rank) {
    Layout& layout = operand.layout;
    if (!is_constant(operand)) return layout.shape.rank() == rank && cut_rows(operand);
    if (layout.shape.rank() < rank || layout.shape[0] == 1) return true;
    layout.shape[0] = extent_ / batch_ * rows_;
    return layout.strides[0] == 0 && !operand.constant;
  }

  bool cut_rows(Operand& operand) {
    Layout& layout = operand.layout;
    if (is_constant(operand) || layout.shape.rank() == 0 || layout.shape[0] != extent_) return false;
    layout.shape[0] = extent_ / batch_;
    const std::int64_t row = layout.shape[0] * layout.strides[0];
    const std::int64_t bytes = row * static_cast<std::int64_t>(size_of(layout.dtype));
    std::int64_t& known = row_bytes_[operand.buffer];
    Buffer& buffer = plan_.buffers[operand.buffer];
    // The caller's tensors are dense, and are cut as such.
    if (known == 0) known = buffer.kind == Buffer::Kind::arena ? bytes : buffer.bytes / batch_;
    if (row <= 0 || bytes != known || span_of(layout) > row) return false;
    layout.shape[0] *= rows_;
    buffer.bytes = bytes * rows_;
    return true;
  }

  /// A Resize to given extents may name the batch among them.
  static void cut_extents(Step& step, const Resize& resize) {
    const std::int64_t place = place_of_rows(step, resize);
    Constant& constant = step.inputs[1].constant;
    if (is_float(constant.type().dtype) || place >= constant.type().shape.count()) return;
    Integers extents = read_integers(constant.tensor());
    extents[place] = step.outputs[0].shape()[0];
    constant = Constant(integer_tensor(constant.type(), extents));
  }

  /// How a sum is shared out through scratch memory depends on the batch, and so do its last bits.
  static bool take_kernel(Step& step) {
    if (step.kernel->scratch_bytes() > 0) return false;
    step.kernel = step.kernel->resized(step);
    return step.kernel && step.kernel->scratch_bytes() == 0;
  }

  Plan& plan_;
  std::int64_t batch_;
  std::int64_t rows_;
  /// By buffer; 0 until one of its operands has been met.
  Integers row_bytes_;
  /// Of axis 0 in the step at hand, which may count several things for each row, such as windows.
  std::int64_t extent_ = 0;
};

}  // namespace

PlanHandle plan_for_rows(const Plan& plan, std::int64_t rows) {
  if (plan.inputs.empty() || plan.inputs[0].shape.rank() == 0) return nullptr;
  const std::int64_t batch = plan.inputs[0].shape[0];
  const auto part = std::make_shared<Plan>(plan);
  for (auto* types : {&part->inputs, &part->outputs}) {
    for (TensorType& type : *types) {
      if (type.shape.rank() == 0 || type.shape[0] != batch || type.shape.count() == 0) return nullptr;
      type.shape[0] = rows;
    }
  }
  Cutter cutter(*part, batch, rows);
  if (!std::ranges::all_of(part->steps, [&](Step& step) { return cutter.cut(step); })) return nullptr;
  // The parts run side by side, so each takes its own steps in turn, which needs the least memory.
  part->arena_bytes = 0;
  place_buffers(*part, {.overwrites_extras = true});
  return part;
}

}  // namespace ferrule::cuda
