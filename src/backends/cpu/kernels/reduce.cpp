#include "ops/reduce.hpp"

#include <cmath>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/reduced_axes.hpp"

namespace ferrule::cpu {

ReducedAxes split_axes(const Step& step, const std::vector<bool>& reduced) {
  const Layout& input = step.inputs[0].layout;
  const Layout& output = step.outputs[0].layout;
  const int rank = input.shape.rank();
  std::vector<int> order(rank);
  Strides output_strides = input.strides;
  for (int axis = 0, next = 0; axis < rank; ++axis) {
    order[axis] = axis;
    if (!reduced[axis] || output.shape.rank() == rank) output_strides[axis] = output.strides[next++];
  }
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return std::abs(input.strides[axis]); });
  ReducedAxes split;
  for (const int axis : order) {
    (reduced[axis] ? split.reduced : split.kept_inputs).append(input.shape[axis], input.strides[axis]);
    if (!reduced[axis]) split.kept_outputs.append(input.shape[axis], output_strides[axis]);
  }
  return split;
}

namespace {

Fold fold_of(Reduce::Mode mode) {
  if (mode == Reduce::Mode::max) return Fold::max;
  if (mode == Reduce::Mode::min) return Fold::min;
  return mode == Reduce::Mode::product ? Fold::product : Fold::sum;
}

class ReduceKernel final : public CpuKernel {
 public:
  ReduceKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        fold_(fold_of(step.op.as<Reduce>()->mode)),
        axes_(split_axes(step, step.op.as<Reduce>()->reduced(step.inputs[0].shape().rank()))) {
    if (step.op.as<Reduce>()->mode == Reduce::Mode::mean) divisor_ = static_cast<double>(axes_.reduced.count());
    // Vectors go along the kept axes if those are the ones that lie together.
    if (axes_.kept_inputs.step() == 1) width_ = axes_.kept_inputs.run_from(0);
    chunks_ = Pieces::of(width_, chunk, line_floats);
    const Walk& reduced = axes_.reduced;
    if (fold_ == Fold::product) return;
    are_rows_ = width_ == 1 && reduced.is_even() && reduced.step() == 1 && reduced.count() <= 1 << 24;
    if (width_ > 1 && reduced.count() <= most_lines && axes_.kept_outputs.step() == 1) {
      few_lines_.resize(reduced.count());
      reduced.list(0, few_lines_);
    }
  }

  void run(const Call& call) const override {
    if (are_rows_ || !few_lines_.empty()) return fold_at_once(call);
    const Index items = axes_.kept_inputs.count() / width_ * chunks_.count;
    call.pool->split(items, chunks_.longest() * axes_.reduced.count(), [&](Index first, Index last, int /*thread*/) {
      for (Index item = first; item < last; ++item) {
        const Index kept = item / chunks_.count * width_ + chunks_.begin(item % chunks_.count);
        const float* from = call.input(0) + axes_.kept_inputs.offset(kept);
        const Index count = chunks_.length(item % chunks_.count);
        double totals[chunk];
        width_ == 1 ? fold_along(from, totals) : fold_across(from, count, totals);
        Index offsets[chunk];
        axes_.kept_outputs.list(kept, std::span(offsets, count));
        for (Index i = 0; i < count; ++i) call.output()[offsets[i]] = static_cast<float>(totals[i] / divisor_);
      }
    });
  }

 private:
  static constexpr Index chunk = 256;
  static constexpr Index most_lines = 64;

  /// Where each result is a single part, runs of them go straight to the output.
  void fold_at_once(const Call& call) const {
    const auto divisor = static_cast<float>(divisor_);
    call.pool->split(axes_.kept_inputs.count(), axes_.reduced.count(), [&](Index kept, Index last, int /*thread*/) {
      for (Index count = 0; kept < last; kept += count) {
        count = std::min({last - kept, axes_.kept_inputs.run_from(kept), axes_.kept_outputs.run_from(kept)});
        const float* from = call.input(0) + axes_.kept_inputs.offset(kept);
        const Grid<float> to{call.output() + axes_.kept_outputs.offset(kept), axes_.kept_outputs.step()};
        if (!are_rows_) {
          simd_->combine(
              {.fold = fold_, .from = from, .offsets = few_lines_, .divisor = divisor, .to = to.data, .width = count});
          continue;
        }
        simd_->fold_rows(fold_, {from, axes_.kept_inputs.step()}, count, axes_.reduced.count(), to);
        for (Index i = 0; i < count && divisor != 1; ++i) to.data[i * to.row] /= divisor;
      }
    });
  }

  /// Parts are folded in FP32 and joined in FP64, so that long sums keep their digits. A product's parts are single
  /// numbers, since longer ones could overflow on the way to a result that does not.
  double joined(double total, double part) const {
    if (fold_ == Fold::sum) return total + part;
    if (fold_ == Fold::product) return total * part;
    return std::isnan(part) || (fold_ == Fold::max ? part > total : part < total) ? part : total;
  }

  void fold_along(const float* from, double* total) const {
    const Walk& reduced = axes_.reduced;
    const Index run = reduced.step() == 1 && fold_ != Fold::product ? reduced.run_from(0) : 1;
    for (Index first = 0; first < reduced.count(); first += run) {
      const float* line = from + reduced.offset(first);
      const double part = run == 1 ? *line : simd_->fold_line(fold_, line, run);
      *total = first == 0 ? part : joined(*total, part);
    }
  }

  void multiply_across(const float* from, Index width, double* totals) const {
    std::fill_n(totals, width, 1.0);
    for (Index i = 0; i < axes_.reduced.count(); ++i) {
      const float* line = from + axes_.reduced.offset(i);
#pragma GCC unroll 4
      for (Index column = 0; column < width; ++column) totals[column] *= line[column];
    }
  }

  void fold_across(const float* from, Index width, double* totals) const {
    if (fold_ == Fold::product) return multiply_across(from, width, totals);
    for (Index first = 0; first < axes_.reduced.count(); first += most_lines) {
      Index offsets[most_lines];
      float parts[chunk];
      const std::span lines(offsets, std::min(most_lines, axes_.reduced.count() - first));
      axes_.reduced.list(first, lines);
      simd_->combine({.fold = fold_, .from = from, .offsets = lines, .to = parts, .width = width});
      for (Index i = 0; i < width; ++i) totals[i] = first == 0 ? parts[i] : joined(totals[i], parts[i]);
    }
  }

  const Routines* simd_;
  Fold fold_;
  ReducedAxes axes_;
  double divisor_ = 1;
  Index width_ = 1;
  Pieces chunks_;
  /// Whether each result is that of one line; or else the lines, if they are few, that a run of results is folded from.
  bool are_rows_ = false;
  Integers few_lines_;
};

/// Sums and products wrap round, as they do in the reference.
template <class T>
class IntegerReduceKernel final : public CpuKernel {
 public:
  IntegerReduceKernel(const Step& step, const Device& /*device*/)
      : fold_(fold_of(step.op.as<Reduce>()->mode)),
        axes_(split_axes(step, step.op.as<Reduce>()->reduced(step.inputs[0].shape().rank()))) {}

  void run(const Call& call) const override {
    using Bits = std::make_unsigned_t<T>;
    if (fold_ == Fold::max) return fold(call, std::numeric_limits<T>::min(), [](T a, T b) { return std::max(a, b); });
    if (fold_ == Fold::min) return fold(call, std::numeric_limits<T>::max(), [](T a, T b) { return std::min(a, b); });
    if (fold_ == Fold::sum) return fold(call, 0, [](Bits a, Bits b) { return static_cast<T>(a + b); });
    fold(call, 1, [](Bits a, Bits b) { return static_cast<T>(a * b); });
  }

 private:
  template <class Join>
  void fold(const Call& call, T neutral, Join join) const {
    const Walk& reduced = axes_.reduced;
    const Index run = reduced.run_from(0);
    const Index step = reduced.step();
    call.pool->split(axes_.kept_inputs.count(), reduced.count(), [&](Index kept, Index last, int /*thread*/) {
      for (; kept < last; ++kept) {
        T total = neutral;
        for (Index first = 0; first < reduced.count(); first += run) {
          const T* line = static_cast<const T*>(call.reads[0]) + axes_.kept_inputs.offset(kept) + reduced.offset(first);
          for (Index i = 0; i < run; ++i) total = join(total, line[i * step]);
        }
        static_cast<T*>(call.writes[0])[axes_.kept_outputs.offset(kept)] = total;
      }
    });
  }

  Fold fold_;
  ReducedAxes axes_;
};

std::optional<Needs> needs(const Step& step) {
  const DType dtype = step.inputs[0].layout.dtype;
  const Reduce::Mode mode = step.op.as<Reduce>()->mode;
  const bool compares = mode == Reduce::Mode::max || mode == Reduce::Mode::min;
  const bool folds_integers = dtype == DType::i32 || dtype == DType::i64
                                  ? mode != Reduce::Mode::mean
                                  : compares && (dtype == DType::u8 || dtype == DType::boolean);
  if (!computes_floats(step) && !folds_integers) return std::nullopt;
  return Needs{.inputs = {{.dtype = dtype}}, .outputs = {{.dtype = step.outputs[0].layout.dtype}}};
}

std::vector<Candidate> reduce_candidates(const Step& step, const Device& device) {
  if (computes_floats(step)) return sole_candidate<ReduceKernel>(step, device);
  if (size_of(step.inputs[0].layout.dtype) == 1) return sole_candidate<IntegerReduceKernel<std::uint8_t>>(step, device);
  return step.inputs[0].layout.dtype == DType::i32 ? sole_candidate<IntegerReduceKernel<std::int32_t>>(step, device)
                                                   : sole_candidate<IntegerReduceKernel<Index>>(step, device);
}

}  // namespace

const Family reduce_family{Reduce::name, needs, reduce_candidates};

}  // namespace ferrule::cpu
