// Running sums and products. Several lines go together, so that each total need not wait for the one before.
#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/walk.hpp"
#include "ops/sequence.hpp"

namespace ferrule::cpu {
namespace {

/// `Total` is double, or an unsigned type, which wraps round.
template <class T, class Total>
class CumulativeKernel final : public CpuKernel {
 public:
  CumulativeKernel(const Step& step, const Device& device) : simd_(device.simd), op_(*step.op.as<Cumulative>()) {
    const Layout& layout = step.outputs[0].layout;
    const int axis = normalise_axis(read_integers(step.inputs[1].constant.tensor())[0], layout.shape.rank());
    lines_ = Walk(layout, axes_except(axis));
    length_ = layout.shape[axis];
    step_ = layout.strides[axis];
  }

  void run(const Call& call) const override {
    call.pool->split(lines_.count(), 2 * length_, [&](Index line, Index last, int /*thread*/) {
      while (line < last) {
        const Index count = std::min({last - line, lines_.run_from(line), lines_.step() == 1 ? most_lines : 4});
        const Index start = lines_.offset(line) + (op_.reverse ? (length_ - 1) * step_ : 0);
        const T* from = static_cast<const T*>(call.reads[0]) + start;
        T* to = static_cast<T*>(call.writes[0]) + start;
        op_.mode == Cumulative::Mode::sum ? accumulate(from, to, count, 0, std::plus())
                                          : accumulate(from, to, count, 1, std::multiplies());
        line += count;
      }
    });
  }

 private:
  static constexpr Index most_lines = 1024;

  template <class Join>
  void accumulate(const T* from, T* to, Index count, Total neutral, Join join) const {
    Total totals[most_lines];
    std::fill_n(totals, count, neutral);
    const Index apart = lines_.step();
    const Index step = op_.reverse ? -step_ : step_;
    const bool exclusive = op_.exclusive;
    for (Index i = 0; i < length_; ++i) {
      if constexpr (std::is_same_v<T, float> && std::is_same_v<Join, std::plus<>>) {
        if (apart == 1 && !exclusive) {
          simd_->accumulate_row(from + i * step, totals, to + i * step, count);
          continue;
        }
      }
      for (Index line = 0, at = i * step; line < count; ++line, at += apart) {
        const Total before = totals[line];
        totals[line] = join(before, static_cast<Total>(from[at]));
        to[at] = static_cast<T>(exclusive ? before : totals[line]);
      }
    }
  }

  const Routines* simd_;
  Cumulative op_;
  Walk lines_;
  Index length_ = 0;
  Index step_ = 0;
};

std::vector<Candidate> candidates(const Step& step, const Device& device) {
  if (computes_floats(step)) return sole_candidate<CumulativeKernel<float, double>>(step, device);
  return step.inputs[0].layout.dtype == DType::i32
             ? sole_candidate<CumulativeKernel<std::int32_t, std::uint32_t>>(step, device)
             : sole_candidate<CumulativeKernel<Index, std::uint64_t>>(step, device);
}

std::optional<Needs> needs(const Step& step) {
  const DType dtype = step.inputs[0].layout.dtype;
  if (!step.inputs[1].constant || step.op.as<Cumulative>()->mode == Cumulative::Mode::log_sum_exp) return std::nullopt;
  if (dtype != DType::f32 && dtype != DType::i32 && dtype != DType::i64) return std::nullopt;
  const Need dense{.form = Form::dense, .dtype = dtype};
  return Needs{.inputs = {dense, {Form::packed}}, .outputs = {dense}};
}

}  // namespace

const Family cumulative_family{Cumulative::name, needs, candidates};

}  // namespace ferrule::cpu
