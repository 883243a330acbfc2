#include "backends/cpu/kernels/narrow/bf16.hpp"

#include "backends/cpu/kernels/epilogue.hpp"
#include "backends/cpu/kernels/right_side.hpp"
#include "ops/matmul.hpp"

namespace ferrule::cpu {
namespace {

/// A task multiplies a block of rounded rows by a few panels over the whole depth.
class Bf16Kernel final : public CpuKernel {
 public:
  // Joined groups would spread a NaN.
  Bf16Kernel(const Step& step, const Device& device)
      : narrow_(device.simd->narrow),
        threads_(device.threads),
        gemms_(gemms_of(step, *device.simd, false)),
        panels_(step.inputs[1], gemms_, device),
        epilogue_(step, output_form(step.op), bias_input, *device.simd) {
    Index most_rows = 0;
    for (const Gemm& gemm : gemms_) {
      const TaskGrid& grid = grids_.emplace_back(TaskGrid::of(gemm, 2 * gemm.right.depth(), tile_rows, device));
      most_tasks_ = std::max(most_tasks_, grid.tasks());
      most_rows = std::max(most_rows, grid.most_rows());
      most_depth_ = std::max(most_depth_, gemm.right.depth());
    }
    rounded_ = workspace_.add(most_rows * bf16_pitch(most_depth_) * 4);
    gathered_ = workspace_.add(gathered_rows * most_depth_ * 4);
    output_rows_ = workspace_.add(most_rows * Index{sizeof(Index)});
  }

  std::int64_t scratch_bytes() const override { return workspace_.scratch_bytes(threads_); }
  std::span<const std::byte> weights() const override { return panels_.bytes(); }

  void run(const Call& call) const override {
    const Finish finish = epilogue_.finish(call);
    workspace_.forget(call, threads_);
    call.pool->run(most_tasks_ * std::ssize(gemms_), [&](Index number, int thread) {
      const auto phase = static_cast<std::size_t>(number / most_tasks_);
      if (number % most_tasks_ >= grids_[phase].tasks()) return;
      const TaskGrid::Block block = grids_[phase].block(number % most_tasks_);
      const Index rows_id = number - number % most_tasks_ + block.first_task;
      if (std::exchange(workspace_.resident(call, thread), rows_id) != rows_id)
        round_block(call, thread, gemms_[phase], block);
      multiply(call, thread, phase, block, finish);
    });
    if (is_scattered()) epilogue_.complete_all(call);
  }

 private:
  static constexpr Index gathered_rows = 12;

  bool is_scattered() const { return gemms_.size() > 1; }

  void round_block(const Call& call, int thread, const Gemm& gemm, const TaskGrid::Block& block) const {
    const Byte* input = static_cast<const Byte*>(call.reads[0]) + block.matrix * gemm.next_input;
    const Grid<Byte> spare{workspace_.at<Byte>(call, thread, gathered_), most_depth_ * 4};
    const Index pitch = bf16_pitch(gemm.right.depth()) * 4;
    for (Index done = 0; done < block.rows; done += gathered_rows) {
      const Index rows = std::min(gathered_rows, block.rows - done);
      narrow_->round_rows(
          gemm.left.rows(*narrow_, input, block.matrix * gemm.next_row + block.row + done, rows, 0, spare),
          {workspace_.at<Byte>(call, thread, rounded_) + done * pitch, pitch}, rows, gemm.right.depth());
    }
  }

  void multiply(const Call& call, int thread, std::size_t phase, const TaskGrid::Block& block,
                const Finish& whole) const {
    const Gemm& gemm = gemms_[phase];
    const Panels::Matrix right = panels_.matrix(panels_.constant(), phase, block.matrix, block.column);
    const Index first = block.matrix * gemm.next_row + block.row;
    const Index row = is_scattered() ? gemm.first_output : first;
    const Index column = block.matrix * gemm.next_column + block.column;
    Index* const output_rows = is_scattered() ? workspace_.at<Index>(call, thread, output_rows_) : nullptr;
    if (is_scattered()) gemm.outputs.list(first, std::span(output_rows, block.rows));
    const Finish finish = whole.at(row, column);
    const auto* b = reinterpret_cast<const float*>(right.words);
    narrow_->multiply_bf16({.rows = block.rows,
                            .columns = block.columns,
                            .depth = 2 * right.turns,
                            .a = workspace_.at<float>(call, thread, rounded_),
                            .a_pitch = bf16_pitch(gemm.right.depth()),
                            .b = b,
                            .panel_stride = right.panel_words,
                            .c = call.output() + row * epilogue_.pitch() + column,
                            .c_pitch = epilogue_.pitch(),
                            .c_rows = output_rows,
                            .finish = &finish,
                            .ahead = b + block.columns * 2 * right.turns,
                            .ahead_stride = right.panel_words,
                            .ahead_size = right.panel_words});
    if (!is_scattered()) epilogue_.complete(call, row, block.rows, column, block.columns);
  }

  const NarrowRoutines* narrow_;
  int threads_;
  std::vector<Gemm> gemms_;
  Panels panels_;
  Epilogue epilogue_;
  std::vector<TaskGrid> grids_;
  Index most_tasks_ = 0;
  Index most_depth_ = 0;
  Workspace workspace_;
  // Offsets in the workspace.
  Index rounded_ = 0;
  Index gathered_ = 0;
  Index output_rows_ = 0;
};

}  // namespace

void add_bf16_candidate(const Step& step, const Device& device, std::vector<Candidate>& candidates) {
  const bool is_matmul = step.op.is<MatMul>();
  if (!may_round_to_bf16(step, device) || !step.inputs[1].constant || (is_matmul && !shares_right(step)) ||
      !has_form(step.inputs[0].layout, is_matmul ? Form::lines : Form::pixels)) {
    return;
  }
  candidates.push_back({.name = "bf16",
                        .cost = gemm_microseconds(step, 2, 0.5, device),
                        .packed_bytes = step.inputs[1].shape().count() * 2,
                        .make = [kept = std::make_shared<const Step>(step), device] {
                          return std::make_shared<Bf16Kernel>(*kept, device);
                        }});
}

}  // namespace ferrule::cpu
