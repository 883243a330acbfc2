#include "ops/matmul.hpp"

#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/epilogue.hpp"
#include "backends/cpu/kernels/narrow/bf16.hpp"
#include "backends/cpu/kernels/packing.hpp"
#include "backends/cpu/kernels/paired.hpp"
#include "backends/cpu/kernels/right_side.hpp"

namespace ferrule::cpu {
namespace {

bool packs_once(const Step& step) { return shares_right(step) && step.inputs[1].constant; }

class MatMulKernel final : public CpuKernel {
 public:
  MatMulKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        epilogue_(step, Form::rows, 2, *simd_),
        depth_(step.inputs[0].shape()[-1]),
        rows_(shares_right(step) ? epilogue_.rows() : step.outputs[0].shape()[-2]),
        blocking_(device, epilogue_.rows() / rows_, rows_, epilogue_.columns(), depth_) {
    const int rank = step.outputs[0].shape().rank();
    const Layout left = stretched(step, 0);
    const Layout right = stretched(step, 1);
    left_rows_ = Walk(left, axes_before(rank - 1));
    if (stride_along(left, -1) != 1) depth_offsets_ = depth_offsets(depth_, left.strides[-1], {0});
    right_matrices_ = Walk(right, axes_before(rank - 2));
    right_ = {nullptr, stride_along(right, -2), stride_along(right, -1)};
    if (packs_once(step)) packed_ = packed_right_side(step, device);
  }

  std::int64_t scratch_bytes() const override { return has_float_panels() ? 0 : threads_ * block_floats() * 4; }
  std::span<const std::byte> weights() const override {
    return packed_ ? std::span(static_cast<const std::byte*>(packed_->memory.get()), packed_->bytes)
                   : std::span<const std::byte>{};
  }

  void run(const Call& call) const override {
    const Finish finish = epilogue_.finish(call);
    call.pool->run(blocking_.tasks(), [&](Index task, int thread) { run_task(call, finish, task, thread); });
  }

 private:
  Index block_floats() const { return thread_share(round_up(blocking_.widest(), simd_->panel) * depth_); }

  /// Whether the right-hand side is panels of floats already. Otherwise each task makes its own.
  bool has_float_panels() const { return packed_ && packed_->dtype == DType::f32; }
  const float* packed_block(const Blocking::Block& block) const { return packed_->at(blocking_.packed_offset(block)); }

  const float* right_block(const Call& call, const Blocking::Block& block, int thread) const {
    if (has_float_panels()) return packed_block(block);
    float* panels = call.own_scratch(thread);
    if (packed_) {
      convert(*simd_, packed_block(block), packed_->dtype, panels, DType::f32,
              round_up(block.columns, simd_->panel) * depth_);
      return panels;
    }
    const float* from = call.input(1) + right_matrices_.offset(block.matrix) + block.column * right_.column;
    pack_panels(*simd_, {from, right_.row, right_.column}, depth_, block.columns, panels, depth_ * simd_->panel);
    return panels;
  }

  /// For a right-hand side whose columns are lines, and too few rows or columns to repay packing it.
  void take_inner_products(const Call& call, const Blocking::Block& block, const Product& product) const {
    constexpr Index chunk = Blocking::most_rows;
    float sums[chunk + line_floats] = {};
    const float* right = call.input(1) + right_matrices_.offset(block.matrix) + block.column * right_.column;
    if (block.columns == 1) {
      simd_->dot_rows(right, {product.a, product.a_pitch}, block.rows, depth_, sums);
      return simd_->finish({sums, 1}, {product.c, product.c_pitch}, block.rows, 1, *product.finish);
    }
    for (Index row = 0; row < block.rows; ++row) {
      for (Index first = 0; first < block.columns; first += chunk) {
        const Index count = std::min(chunk, block.columns - first);
        simd_->dot_rows(product.a + row * product.a_pitch, {right + first * right_.column, right_.column}, count,
                        depth_, sums);
        simd_->finish({sums}, {product.c + row * product.c_pitch + first}, 1, count, product.finish->at(row, first));
      }
    }
  }

  void run_task(const Call& call, const Finish& whole, Index task, int thread) const {
    const Blocking::Block block = blocking_.block(task);
    const Index row = block.matrix * rows_ + block.row;
    const Finish finish = whole.at(row, block.column);
    Product product{.rows = block.rows,
                    .columns = block.columns,
                    .a = call.input(0),
                    .a_pitch = left_rows_.step(),
                    .depth_offsets = depth_offsets_.empty() ? nullptr : depth_offsets_.data(),
                    .c = call.output() + row * epilogue_.pitch() + block.column,
                    .c_pitch = epilogue_.pitch(),
                    .finish = &finish};
    Index offsets[Blocking::most_rows];
    if (left_rows_.run_from(row) >= block.rows) {
      product.a += left_rows_.offset(row);
    } else {
      left_rows_.list(row, std::span(offsets, block.rows));
      product.row_offsets = offsets;
    }
    if (!packed_ && right_.row == 1 && depth_ >= 32 && (rows_ <= 2 || epilogue_.columns() == 1) &&
        depth_offsets_.empty() && product.row_offsets == nullptr) {
      take_inner_products(call, block, product);
    } else if (packed_ && !has_float_panels() && block.rows <= tile_rows && block.columns % simd_->panel == 0 &&
               depth_offsets_.empty()) {
      product.depth = depth_;
      product.b = packed_block(block);
      product.panel_stride = depth_ * simd_->panel;
      simd_->multiply_halves(product, packed_->dtype);
    } else {
      product.b = right_block(call, block, thread);
      blocking_.multiply(product, packed_ ? packed_block(blocking_.block(task + 1)) : nullptr);
    }
    epilogue_.complete(call, row, block.rows, block.column, block.columns);
  }

  const Routines* simd_;
  int threads_;
  Epilogue epilogue_;
  Index depth_;
  /// Of each matrix.
  Index rows_;
  Blocking blocking_;
  Walk left_rows_;
  /// Empty if the rows of the left-hand side are lines.
  Integers depth_offsets_;
  Walk right_matrices_;
  Grid<const float> right_;
  std::shared_ptr<const RightSide> packed_;
};

std::optional<Needs> needs(const Step& step) {
  if (!computes_floats(step)) return std::nullopt;
  // The left-hand side can be read at any stride, but a copy repays itself if it is read for many panels.
  const Form left = step.outputs[0].shape()[-1] > 64 ? Form::lines : Form::strided;
  return with_extras({.inputs = {floats_in(left), packs_once(step) ? Need{Form::packed} : floats_in(Form::strided),
                                 floats_in(Form::dense)},
                      .outputs = {matrix_output(step, Form::rows)}},
                     step);
}

std::vector<Candidate> candidates(const Step& step, const Device& device) {
  std::vector<Candidate> found;
  add_bf16_candidate(step, device, found);
  if (!found.empty()) return found;
  const auto handle = std::make_shared<const Step>(step);
  const Index columns = step.outputs[0].shape()[-1];
  const Blocking blocking(device, 1, step.outputs[0].shape().count() / columns, columns, step.inputs[0].shape()[-1]);
  const Candidate direct{.name = "direct",
                         .cost = blocking.cycles() / cycles_per_microsecond,
                         .make = [handle, device] { return std::make_shared<MatMulKernel>(*handle, device); }};
  found.push_back(direct);
  add_paired_candidate(handle, device, direct, found);
  return found;
}

}  // namespace

const Family matmul_family{MatMul::name, needs, candidates, true};

}  // namespace ferrule::cpu
