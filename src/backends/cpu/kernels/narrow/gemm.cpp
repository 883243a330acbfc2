// Convolutions and products of codes as GEMMs. A task multiplies a block of A by a few panels over the whole
// depth, into accumulators of its own, and the epilogue takes them from there.
#include "backends/cpu/kernels/narrow/kernels.hpp"

namespace ferrule::cpu {
namespace {

/// With x = a + centre and w = b - offset, the sum of (x - x_zero) (w - w_zero) is that of a b, plus a term for the
/// column, less (offset + w_zero) times the sum of the row of A. All of it may wrap round, and only the total must fit.
class IntegerGemmKernel final : public CpuKernel {
 public:
  IntegerGemmKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        gemms_(gemms_of(product_of(step), *simd_, !step.has_input(QuantisedProduct::weight_zeros))),
        panels_(step.inputs[1], gemms_, device),
        epilogue_(step, output_form(step.op.as<QuantisedProduct>()->product), *simd_),
        input_zero_(step),
        shared_zero_(step.inputs[1].layout.dtype == DType::u8 ? -128 : 0) {
    if (step.has_input(QuantisedProduct::weight_zeros)) {
      const Integers zeros = read_integers(step.inputs[QuantisedProduct::weight_zeros].constant.tensor());
      shared_zero_ += static_cast<std::int32_t>(zeros[0]);
      if (std::ranges::count(zeros, zeros[0]) < std::ssize(zeros)) {
        for (const Index zero : zeros) further_zeros_.push_back(static_cast<std::int32_t>(zero - zeros[0]));
      }
    }
    plan_tasks(device);
    workspace_.share(panels_.scratch_bytes());
  }

  std::int64_t scratch_bytes() const override { return workspace_.scratch_bytes(threads_); }
  std::span<const std::byte> weights() const override { return panels_.bytes(); }

  void run(const Call& call) const override {
    const std::int32_t* packed = panels_.ready(call, gemms_[0], workspace_.shared(call));
    workspace_.forget(call, threads_);
    call.pool->run(most_tasks_ * std::ssize(gemms_), [&](Index number, int thread) {
      const auto phase = static_cast<std::size_t>(number / most_tasks_);
      if (number % most_tasks_ >= grids_[phase].tasks()) return;
      const TaskGrid::Block block = grids_[phase].block(number % most_tasks_);
      const Task task{call, thread, gemms_[phase], block, panels_.matrix(packed, phase, block.matrix, block.column)};
      const Index rows_id = number - number % most_tasks_ + block.first_task;
      if (std::exchange(workspace_.resident(call, thread), rows_id) != rows_id) prepare(task);
      each_run(task, [&](Index /*row*/, const NarrowEpilogue::Place& place) { epilogue_.fetch(call, place); });
      const TypedGrid sums = multiply(task);
      each_run(task,
               [&](Index row, const NarrowEpilogue::Place& place) { epilogue_.apply(call, sums.at(row, 0), place); });
    });
  }

 private:
  struct Task {
    const Call& call;
    int thread;
    const Gemm& gemm;
    TaskGrid::Block block;
    Panels::Matrix right;

    Index row() const { return block.matrix * gemm.next_row + block.row; }
    Index column() const { return block.matrix * gemm.next_column + block.column; }
  };

  struct Left {
    Grid<const Byte> a;
    Centring centring;
  };

  void plan_tasks(const Device& device) {
    Index most_rows = 0;
    Index most_depth = 0;
    // Outliers are added to whole panels.
    const Index unit = simd_->narrow->add_outliers != nullptr ? simd_->panel : simd_->lanes;
    for (const Gemm& gemm : gemms_) {
      const TaskGrid& grid =
          grids_.emplace_back(TaskGrid::of(gemm, gemm.right.depth(), simd_->narrow->quads.tile_rows, device));
      most_tasks_ = std::max(most_tasks_, grid.tasks());
      most_rows = std::max(most_rows, grid.most_rows());
      most_depth = std::max(most_depth, gemm.right.depth());
      sums_pitch_ = std::max(sums_pitch_, round_up(grid.most_columns(), unit));
    }
    a_pitch_ = round_up(most_depth, 4 * simd_->lanes);
    a_ = workspace_.add(most_rows * a_pitch_);
    sums_ = workspace_.add(most_rows * sums_pitch_ * 4);
    left_ = workspace_.add(sizeof(Left));
    row_sums_ = workspace_.add(most_rows * 4);
    row_terms_ = workspace_.add(most_rows * 4);
    column_terms_ = workspace_.add(sums_pitch_ * 4);
    const bool has_outliers = simd_->narrow->add_outliers != nullptr;
    outliers_ = workspace_.add(has_outliers ? most_rows * a_pitch_ / 2 * Index{sizeof(Outlier)} : 0);
  }

  template <class T>
  T* own(const Task& task, Index offset) const {
    return workspace_.at<T>(task.call, task.thread, offset);
  }

  Grid<const Byte> input_rows(const Task& task, Byte fill, Grid<Byte> spare) const {
    const Byte* input = static_cast<const Byte*>(task.call.reads[0]) + task.block.matrix * task.gemm.next_input;
    return task.gemm.left.rows(*simd_->narrow, input, task.row(), task.block.rows, fill, spare);
  }

  /// Of all the block's panels. Each fetches the one after it.
  WordProduct product_for(const Task& task, const WordKernel& kernel, Grid<const Byte> a) const {
    return {.count = divide_up(task.block.columns, simd_->panel),
            .rows = task.block.rows,
            .vectors = simd_->panel / simd_->lanes,
            .turns = task.right.turns,
            .a = a.data,
            .a_pitch = a.row,
            .b = task.right.words,
            .b_next = task.right.panel_words,
            .c = own<std::int32_t>(task, sums_),
            .c_pitch = sums_pitch_,
            .c_next = simd_->panel,
            .ahead = reinterpret_cast<std::uintptr_t>(task.right.words + task.right.panel_words),
            .ahead_step = fetch_step(turn_bytes * simd_->panel - 1, divide_up(task.block.rows, kernel.tile_rows))};
  }

  /// Leaves out the vectors of the last panel that have no columns.
  void run_product(const WordKernel& kernel, WordProduct product, Index columns) const {
    const Index last_vectors = divide_up(columns - (product.count - 1) * simd_->panel, simd_->lanes);
    if (last_vectors < product.vectors) {
      --product.count;
      kernel.multiply(product);
      product.b += product.count * product.b_next;
      product.c += product.count * product.c_next;
      if (product.column_terms != nullptr) product.column_terms += product.count * product.c_next;
      product.count = 1;
      product.vectors = last_vectors;
    }
    kernel.multiply(product);
  }

  /// Of the block's rows that are evenly spaced in the output.
  template <class Visit>
  static void each_run(const Task& task, const Visit& visit) {
    const Walk& outputs = task.gemm.outputs;
    for (Index done = 0, run = 0; done < task.block.rows; done += run) {
      run = std::min(outputs.run_from(task.row() + done), task.block.rows - done);
      visit(done, {task.gemm.first_output + outputs.offset(task.row() + done), run, task.column(), task.block.columns,
                   std::max<Index>(outputs.step(), 1)});
    }
  }

  /// Makes the block's A.
  void prepare(const Task& task) const {
    const NarrowRoutines& narrow = *simd_->narrow;
    const Index rows = task.block.rows;
    const Index depth = task.gemm.left.row_bytes();
    const Grid<Byte> spare{own<Byte>(task, a_), a_pitch_};
    Grid<const Byte> codes = input_rows(task, input_zero_.bits(task.call), spare);
    const bool is_ready =
        narrow.takes_unsigned_rows && input_zero_.flip() == 0 && shared_zero_ == 0 && further_zeros_.empty();
    if (codes.data != spare.data && depth % (is_ready ? turn_bytes : 4 * simd_->lanes) != 0) {
      narrow.copy_rows(codes, spare, rows, depth);
      codes = {spare.data, spare.row};
    }
    auto* sums = own<std::int32_t>(task, row_sums_);
    auto* terms = own<std::int32_t>(task, row_terms_);
    if (is_ready) {
      *own<Left>(task, left_) = {codes};
      std::fill_n(terms, rows, 0);
      return;
    }
    const Centring centring = narrow.centre_rows(
        {codes, spare, rows, depth, task.gemm.right.columns, input_zero_.flip(), sums, own<Outlier>(task, outliers_)});
    *own<Left>(task, left_) = {{spare.data, spare.row}, centring};
    narrow.scale_words(sums, 0, -narrow.weight_offset - shared_zero_, terms, rows);
  }

  /// Gives the accumulators.
  TypedGrid multiply(const Task& task) const {
    const NarrowRoutines& narrow = *simd_->narrow;
    const auto [a, centring] = *own<Left>(task, left_);
    const Index columns = task.block.columns;
    const int shift = centring.centre - input_zero_.as_unsigned(task.call);
    const auto depth = static_cast<int>(task.gemm.left.row_bytes());
    narrow.scale_words(task.right.column_sums, -depth * shared_zero_, shift, own<std::int32_t>(task, column_terms_),
                       columns);

    const WordKernel& kernel = centring.is_paired ? narrow.paired_quads : narrow.quads;
    WordProduct product = product_for(task, kernel, a);
    product.row_terms = own<std::int32_t>(task, row_terms_);
    product.column_terms = own<std::int32_t>(task, column_terms_);
    run_product(kernel, product, columns);
    if (centring.outliers > 0)
      narrow.add_outliers(std::span(own<Outlier>(task, outliers_), centring.outliers), product);
    if (!further_zeros_.empty()) {
      narrow.subtract_outer_product(own<std::int32_t>(task, row_sums_), shift * depth, &further_zeros_[task.column()],
                                    {product.c, sums_pitch_}, product.rows, columns);
    }
    return sums_in(product.c, sums_pitch_);
  }

  const Routines* simd_;
  int threads_;
  std::vector<Gemm> gemms_;
  Panels panels_;
  NarrowEpilogue epilogue_;
  InputZero input_zero_;
  /// The weights' zero points, for signed weights, are the first plus those for each column, if there are any.
  std::int32_t shared_zero_;
  std::vector<std::int32_t> further_zeros_;
  std::vector<TaskGrid> grids_;
  Index most_tasks_ = 0;
  Index a_pitch_ = 0;
  Index sums_pitch_ = 0;
  Workspace workspace_;
  // Offsets in the workspace.
  Index a_ = 0;
  Index sums_ = 0;
  Index left_ = 0;
  Index row_sums_ = 0;
  Index row_terms_ = 0;
  Index column_terms_ = 0;
  Index outliers_ = 0;
};

}  // namespace

Candidate integer_gemm_candidate(const StepHandle& step, const Device& device) {
  return {.name = "int8",
          .cost = gemm_microseconds(product_of(*step), 1, device.simd->narrow->quads.cycles, device),
          .packed_bytes = step->inputs[1].shape().count(),
          .make = [step, device] { return std::make_shared<IntegerGemmKernel>(*step, device); }};
}

}  // namespace ferrule::cpu
