#include "backends/cpu/kernels/narrow/gemms.hpp"

#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/right_side.hpp"
#include "ops/matmul.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cpu {
namespace {

Gemm matmul_gemm(const Step& step) {
  const Shape& output = step.outputs[0].shape();
  const Layout right = stretched(step, 1);
  const Index all_rows = output.count() / output[-1];
  const Index rows = shares_right(step) ? all_rows : output[-2];
  Gemm gemm{.left = LeftSide(stretched(step, 0)),
            .right = {.groups = all_rows / rows,
                      .columns = output[-1],
                      .channels = right.shape[-2],
                      .column_stride = stride_along(right, -1),
                      .channel_stride = stride_along(right, -2)},
            .rows = rows,
            .next_row = rows,
            .right_matrices = Walk(right, axes_before(output.rank() - 2))};
  gemm.outputs.append(all_rows, 1);
  return gemm;
}

/// The most groups that divide their number and still fit a vector or two.
Index groups_to_join(const MatrixSource& source, const Routines& simd) {
  Index joined = std::max<Index>(std::max<Index>(simd.lanes, 16) / source.columns, 1);
  while (source.groups % joined != 0) --joined;
  return joined;
}

}  // namespace

Step product_of(const Step& step) {
  const auto* quantised = step.op.as<QuantisedProduct>();
  return {.op = quantised != nullptr ? quantised->product : step.op,
          .inputs = quantised != nullptr ? std::vector{step.inputs[0], step.inputs[1]} : step.inputs,
          .outputs = step.outputs};
}

Form output_form(const Op& product) { return product.is<MatMul>() ? Form::rows : Form::pixels; }

std::vector<Gemm> gemms_of(const Step& product, const Routines& simd, bool joins_groups) {
  if (product.op.is<MatMul>()) return {matmul_gemm(product)};
  const Layout& input = product.inputs[0].layout;
  const Phases phases = phases_of(product);
  std::vector<Gemm> gemms;
  for (const std::vector<const AxisPhase*>& chosen : combinations_of(phases)) {
    const PhaseProduct phase = product_of_phase(product, chosen);
    MatrixSource right = phase.weights;
    const Index joined = joins_groups ? groups_to_join(right, simd) : 1;
    right.groups /= joined;
    right.columns *= joined;
    right.channels *= joined;
    gemms.push_back({.left = LeftSide(input, right.channels, chosen),
                     .right = right,
                     .joined = joined,
                     .rows = phase.outputs.count(),
                     .outputs = phase.outputs,
                     .first_output = phase.first_output,
                     .next_column = right.columns,
                     .next_input = right.channels * static_cast<Index>(size_of(input.dtype))});
  }
  return gemms;
}

double gemm_microseconds(const Step& product, Index element_bytes, double vector_cycles, const Device& device) {
  const Shape& output = product.outputs[0].shape();
  const int axis = product.op.is<MatMul>() ? -1 : 1;
  const Index bytes = product.inputs[1].shape().count() * element_bytes;
  // Every weight is used once for each of these rows.
  const Shape& image = product.op.is<ConvTranspose>() ? product.inputs[0].shape() : output;
  const Index rows = image.count() / std::max<Index>(image[axis], 1);
  const double vectors =
      static_cast<double>(rows) * static_cast<double>(bytes) / static_cast<double>(4 * device.simd->lanes);
  // Preparing a row costs about as much as a few more columns.
  const double cycles = vectors * vector_cycles * (1 + 12.0 / static_cast<double>(output[axis]));
  return cycles / device.threads / cycles_per_microsecond;
}

TaskGrid TaskGrid::of(const Gemm& gemm, Index row_bytes, Index tile_height, const Device& device) {
  const Index panel = device.simd->panel;
  const Index depth = std::max(row_bytes, line_bytes / 2);
  const Index columns = gemm.right.columns;
  // Weights that stay in the second cache cost nothing to read again, so A and the accumulators can stay in the first.
  const bool weights_stay = depth * columns <= device.caches.second / 3;
  Index width = depth <= 128 || gemm.rows < 16 ? 128 : 64;
  const Index resident = device.caches.first / 2 / (depth + 4 * std::min(width, round_up(columns, device.simd->lanes)));
  Index rows =
      std::clamp<Index>(device.caches.second * 2 / 5 / depth, 24, weights_stay ? std::max<Index>(resident, 48) : 264);
  const auto cut = [&] {
    return TaskGrid(gemm.right.groups, Pieces::of(gemm.rows, rows, tile_height), Pieces::of(columns, width, panel));
  };
  constexpr Index least_work = Index{1} << 18;
  for (TaskGrid grid = cut();; grid = cut()) {
    const Index work = std::max<Index>(grid.most_rows(), 4) * grid.most_columns() * depth;
    if (device.threads == 1 || grid.tasks() >= 6 * Index{device.threads} || work < 2 * least_work) return grid;
    const bool can_narrow = grid.most_columns() > panel;
    if (grid.most_rows() > 12 && (weights_stay || !can_narrow)) {
      rows = grid.most_rows() / 2;
    } else if (can_narrow) {
      width = std::max(grid.most_columns() / 2, panel);
    } else {
      return grid;
    }
  }
}

TaskGrid::Block TaskGrid::block(Index task) const {
  const Index across = task % columns_.count;
  const Index matrix = task / columns_.count % matrices_;
  const Index down = task / columns_.count / matrices_;
  return {matrix,       rows_.begin(down), rows_.length(down), columns_.begin(across), columns_.length(across),
          task - across};
}

}  // namespace ferrule::cpu
