// The places of extremes: along an axis, and in the windows of a pool.
#include <bit>
#include <cmath>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/reduced_axes.hpp"
#include "ops/reduce.hpp"
#include "ops/select.hpp"

namespace ferrule::cpu {
namespace {

template <class T>
class ArgReduceKernel final : public CpuKernel {
 public:
  ArgReduceKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        op_(*step.op.as<ArgReduce>()),
        axes_(split_axes(step, Reduce{.axes = {op_.axis}}.reduced(step.inputs[0].shape().rank()))),
        count_(axes_.reduced.count()),
        step_(axes_.reduced.step()) {}

  void run(const Call& call) const override {
    const Walk& lines = axes_.kept_inputs;
    const bool goes_across = std::is_same_v<T, float> && (lines.step() == 1 ? count_ < 1 << 24 : count_ <= short_line);
    call.pool->split(lines.count(), 4 * count_, [&](Index kept, Index last, int /*thread*/) {
      Index best[most_lines];
      Index offsets[most_lines];
      for (Index count = 0; kept < last; kept += count) {
        count = std::min({last - kept, lines.run_from(kept), lines.step() == 1 ? most_lines : block_size / short_line});
        const T* from = static_cast<const T*>(call.reads[0]) + lines.offset(kept);
        if (goes_across && count >= simd_->lanes) {
          best_across(reinterpret_cast<const float*>(from), count, best);
        } else {
          for (Index i = 0; i < count; ++i) best[i] = best_of(from + i * lines.step());
        }
        axes_.kept_outputs.list(kept, std::span(offsets, count));
        for (Index i = 0; i < count; ++i) static_cast<Index*>(call.writes[0])[offsets[i]] = best[i];
      }
    });
  }

 private:
  static constexpr Index most_lines = 512;
  static constexpr Index short_line = 96;
  static constexpr Index block_size = 48 * short_line;

  /// With a line in each lane. Lines that are not neighbours are transposed first.
  void best_across(const float* from, Index lines, Index* best) const {
    float block[block_size];
    float values[most_lines];
    float places[most_lines];
    Index step = step_;
    if (axes_.kept_inputs.step() != 1) {
      simd_->copy({from, step_, axes_.kept_inputs.step()}, {block, lines}, count_, lines);
      from = block;
      step = lines;
    }
    const Grid<const float> rows = op_.last_wins ? Grid{from + (count_ - 1) * step, -step} : Grid{from, step};
    simd_->find_best_rows(rows, count_, lines, op_.largest ? 1 : -1, values, places);
    for (Index i = 0; i < lines; ++i) {
      best[i] = op_.last_wins ? count_ - 1 - static_cast<Index>(places[i]) : static_cast<Index>(places[i]);
    }
  }

  /// The place of a value that the line holds.
  Index find(const float* line, float value) const {
    constexpr Index chunk = 256;
    std::int32_t places[chunk];
    for (Index done = 0; done < count_; done += chunk) {
      const Index length = std::min(chunk, count_ - done);
      const Index first = op_.last_wins ? count_ - done - length : done;
      const Index found = simd_->find_between(line + first, length, value, value, places);
      if (found > 0) return first + places[op_.last_wins ? found - 1 : 0];
    }
    return 0;
  }

  /// The search starts at the end that wins a tie, and stops at a NaN, which beats every number.
  Index best_of(const T* line) const {
    if constexpr (std::is_same_v<T, float>) {
      if (step_ == 1 && count_ >= 4 * simd_->lanes) {
        const float best = simd_->fold_line(op_.largest ? Fold::max : Fold::min, line, count_);
        if (!std::isnan(best)) return find(line, best);
      }
    }
    const Index step = op_.last_wins ? -step_ : step_;
    const T* start = op_.last_wins ? line + (count_ - 1) * step_ : line;
    const Index best = op_.largest ? search(start, step, std::greater()) : search(start, step, std::less());
    return op_.last_wins ? count_ - 1 - best : best;
  }

  template <class Beats>
  Index search(const T* line, Index step, Beats beats) const {
    Index best = 0;
    T leader = *line;
#pragma GCC unroll 4
    for (Index i = 0; i < count_; ++i, line += step) {
      if constexpr (std::is_floating_point_v<T>) {
        if (std::isnan(*line)) return i;
      }
      best = std::max(best, i & -Index{beats(*line, leader)});
      leader = std::min(leader, *line, beats);
    }
    return best;
  }

  const Routines* simd_;
  ArgReduce op_;
  ReducedAxes axes_;
  Index count_;
  Index step_;
};

std::optional<Needs> arg_reduce_needs(const Step& step) {
  const DType dtype = step.inputs[0].layout.dtype;
  if (dtype != DType::f32 && dtype != DType::i32 && dtype != DType::i64 && dtype != DType::u8) return std::nullopt;
  return Needs{.inputs = {{.dtype = dtype}}, .outputs = {{.dtype = DType::i64}}};
}

std::vector<Candidate> arg_reduce_candidates(const Step& step, const Device& device) {
  const DType dtype = step.inputs[0].layout.dtype;
  return (dtype == DType::f32   ? sole_candidate<ArgReduceKernel<float>>
          : dtype == DType::i32 ? sole_candidate<ArgReduceKernel<std::int32_t>>
          : dtype == DType::i64 ? sole_candidate<ArgReduceKernel<Index>>
                                : sole_candidate<ArgReduceKernel<std::uint8_t>>)(step, device);
}

constexpr Index most_cells = Index{1} << 32;

/// For images of two axes, in any layout.
class ArgMaxPoolKernel final : public CpuKernel {
 public:
  ArgMaxPoolKernel(const Step& step, const Device& /*device*/)
      : input_(step.inputs[0].layout),
        planes_(input_, axes_before(2)),
        axes_(step.op.as<ArgMaxPool>()->window.axes(input_.shape, step.op.as<ArgMaxPool>()->kernel)) {
    for (Index x = 0; x < axes_[1].output; ++x) columns_.push_back(cells_of(axes_[1], x));
  }

  void run(const Call& call) const override {
    const Index height = axes_[0].output;
    call.pool->split(planes_.count() * height, 8 * std::ssize(columns_), [&](Index line, Index last, int /*thread*/) {
      for (Index* to = static_cast<Index*>(call.writes[0]) + line * std::ssize(columns_); line < last; ++line) {
        const float* plane = call.input(0) + planes_.offset(line / height);
        const Cells rows = cells_of(axes_[0], line % height);
        for (const Cells& columns : columns_) *to++ = best_in(plane, rows, columns);
      }
    });
  }

 private:
  /// Those of a window that lie inside the input, a dilation apart.
  struct Cells {
    Index first = 0;
    Index end = 0;
  };

  static Cells cells_of(const WindowAxis& axis, Index output) {
    const Index start = output * axis.stride - axis.pad_begin;
    return {start + taps_before(axis, start, 0) * axis.dilation,
            start + taps_before(axis, start, axis.input) * axis.dilation};
  }

  Index best_in(const float* plane, const Cells& rows, const Cells& columns) const {
    if (rows.first >= rows.end || columns.first >= columns.end) return 0;
    const Index width = axes_[1].input;
    // The value's rank above the inverted place, so that the largest integer wins without a branch.
    Index best = std::numeric_limits<Index>::min();
    for (Index y = rows.first; y < rows.end; y += axes_[0].dilation) {
      for (Index x = columns.first; x < columns.end; x += axes_[1].dilation) {
        const float value = plane[y * input_.strides[2] + x * input_.strides[3]];
        if (std::isnan(value)) return y * width + x;
        const Index magnitude = std::bit_cast<std::int32_t>(std::abs(value));
        const Index sign = std::bit_cast<std::int32_t>(value) >> 31;
        best = std::max(best, ((magnitude ^ sign) - sign) * most_cells + (most_cells - 1 - y * width - x));
      }
    }
    return ~best & (most_cells - 1);
  }

  Layout input_;
  Walk planes_;
  std::vector<WindowAxis> axes_;
  std::vector<Cells> columns_;
};

std::optional<Needs> pool_needs(const Step& step) {
  const Shape& shape = step.inputs[0].shape();
  if (!computes_floats(step) || shape.rank() != 4 || shape[2] * shape[3] > most_cells) return std::nullopt;
  return Needs{.inputs = {floats_in(Form::strided)}, .outputs = {{.form = Form::dense, .dtype = DType::i64}}};
}

}  // namespace

const Family arg_reduce_family{ArgReduce::name, arg_reduce_needs, arg_reduce_candidates};
const Family arg_max_pool_family{ArgMaxPool::name, pool_needs, sole_candidate<ArgMaxPoolKernel>};

}  // namespace ferrule::cpu
