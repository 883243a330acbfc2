#include "ops/reduce.hpp"

#include <cmath>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/walk.hpp"

namespace ferrule::cpu {
namespace {

/// The axes of a reduction, each kind in the order of the input's memory.
struct Split {
  Walk reduced;
  Walk kept_inputs;
  Walk kept_outputs;
};

Split split_axes(const Step& step, const std::vector<bool>& reduced) {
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
  Split split;
  for (const int axis : order) {
    (reduced[axis] ? split.reduced : split.kept_inputs).append(input.shape[axis], input.strides[axis]);
    if (!reduced[axis]) split.kept_outputs.append(input.shape[axis], output_strides[axis]);
  }
  return split;
}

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
  }

  void run(const Call& call) const override {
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

  void fold_across(const float* from, Index width, double* totals) const {
    constexpr Index most_lines = 64;
    const Index share = fold_ == Fold::product ? 1 : most_lines;
    for (Index first = 0; first < axes_.reduced.count(); first += share) {
      Index offsets[most_lines];
      float parts[chunk];
      const std::span lines(offsets, std::min(share, axes_.reduced.count() - first));
      axes_.reduced.list(first, lines);
      simd_->combine({.fold = fold_, .from = from, .offsets = lines, .to = parts, .width = width});
      for (Index i = 0; i < width; ++i) totals[i] = first == 0 ? parts[i] : joined(totals[i], parts[i]);
    }
  }

  const Routines* simd_;
  Fold fold_;
  Split axes_;
  double divisor_ = 1;
  Index width_ = 1;
  Pieces chunks_;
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
  Split axes_;
};

class ArgReduceKernel final : public CpuKernel {
 public:
  ArgReduceKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        op_(*step.op.as<ArgReduce>()),
        axes_(split_axes(step, Reduce{.axes = {op_.axis}}.reduced(step.inputs[0].shape().rank()))) {}

  void run(const Call& call) const override {
    call.pool->split(axes_.kept_inputs.count(), 4 * axes_.reduced.count(),
                     [&](Index first, Index last, int /*thread*/) {
                       for (Index kept = first; kept < last; ++kept) {
                         static_cast<Index*>(call.writes[0])[axes_.kept_outputs.offset(kept)] =
                             best_of(call.input(0) + axes_.kept_inputs.offset(kept));
                       }
                     });
  }

 private:
  /// The place of a value that the line holds.
  Index find(const float* line, Index count, float value) const {
    constexpr Index chunk = 256;
    std::int32_t places[chunk];
    for (Index done = 0; done < count; done += chunk) {
      const Index length = std::min(chunk, count - done);
      const Index first = op_.last_wins ? count - done - length : done;
      const Index found = simd_->find_between(line + first, length, value, value, places);
      if (found > 0) return first + places[op_.last_wins ? found - 1 : 0];
    }
    return 0;
  }

  /// The search starts at the end that wins a tie, and stops at a NaN, which beats every number.
  Index best_of(const float* line) const {
    const Index count = axes_.reduced.count();
    const Index step = axes_.reduced.step();
    if (step == 1 && count >= 4 * simd_->lanes) {
      const float best = simd_->fold_line(op_.largest ? Fold::max : Fold::min, line, count);
      if (!std::isnan(best)) return find(line, count, best);
    }
    const float sign = op_.largest ? 1 : -1;
    Index best = 0;
    float largest = 0;
    for (Index i = 0; i < count; ++i) {
      const Index at = op_.last_wins ? count - 1 - i : i;
      const float value = sign * line[at * step];
      if (std::isnan(value)) return at;
      const bool wins = i == 0 || value > largest;
      best = wins ? at : best;
      largest = wins ? value : largest;
    }
    return best;
  }

  const Routines* simd_;
  ArgReduce op_;
  Split axes_;
};

std::optional<Needs> needs(const Step& step) {
  const DType dtype = step.inputs[0].layout.dtype;
  const auto* reduce = step.op.as<Reduce>();
  const bool folds_integers =
      reduce != nullptr && reduce->mode != Reduce::Mode::mean && (dtype == DType::i32 || dtype == DType::i64);
  if (!computes_floats(step) && !folds_integers) return std::nullopt;
  return Needs{.inputs = {{.dtype = dtype}}, .outputs = {{.dtype = step.outputs[0].layout.dtype}}};
}

std::vector<Candidate> reduce_candidates(const Step& step, const Device& device) {
  if (computes_floats(step)) return sole_candidate<ReduceKernel>(step, device);
  return step.inputs[0].layout.dtype == DType::i32 ? sole_candidate<IntegerReduceKernel<std::int32_t>>(step, device)
                                                   : sole_candidate<IntegerReduceKernel<Index>>(step, device);
}

}  // namespace

const Family reduce_family{Reduce::name, needs, reduce_candidates};
const Family arg_reduce_family{ArgReduce::name, needs, sole_candidate<ArgReduceKernel>};

}  // namespace ferrule::cpu
