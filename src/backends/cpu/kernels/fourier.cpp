// Stockham's self-sorting transform, of a batch of signals side by side. Each result of a pass is then a weighted sum
// of a few long lines, whatever the radix.
#include <cmath>
#include <complex>
#include <numbers>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/walk.hpp"
#include "ops/numeric.hpp"

namespace ferrule::cpu {
namespace {

int axis_of(const Step& step) {
  return normalise_axis(read_integers(step.inputs[1].constant.tensor())[0], step.inputs[0].shape().rank());
}

Index length_of(const Step& step) {
  const auto& op = *step.op.as<Fourier>();
  if (!op.one_sided || op.inverse) return step.outputs[0].shape()[axis_of(step)];
  return step.has_input(2) ? read_integers(step.inputs[2].constant.tensor())[0] : step.inputs[0].shape()[axis_of(step)];
}

class FourierKernel final : public CpuKernel {
 public:
  FourierKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        op_(*step.op.as<Fourier>()),
        axis_(axis_of(step)),
        length_(length_of(step)),
        radices_(fourier_radices(length_, 4)),
        input_(step.inputs[0].layout),
        output_(step.outputs[0].layout),
        inputs_(input_, axes_before(input_.shape.rank() - 1) & axes_except(axis_)),
        outputs_(output_, axes_before(input_.shape.rank() - 1) & axes_except(axis_)),
        batch_(std::min(inputs_.count(),
                        std::clamp<Index>(device.caches.second / 32 / length_ / simd_->lanes, 1, 4) * simd_->lanes)),
        most_terms_(2 * (radices_.empty() ? 1 : std::ranges::max(radices_))) {
    const double turn = (op_.inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length_);
    for (Index k = 0; k < length_; ++k) roots_.emplace_back(std::polar(1.0, turn * static_cast<double>(k)));
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    call.pool->split(divide_up(inputs_.count(), batch_), 8 * batch_ * length_,
                     [&](Index first, Index last, int thread) {
                       const Index end = std::min(last * batch_, inputs_.count());
                       for (Index signal = first * batch_; signal < end;) {
                         const Index count =
                             std::min({batch_ - signal % batch_, inputs_.run_from(signal), outputs_.run_from(signal)});
                         transform(call.input(0) + inputs_.offset(signal), call.output() + outputs_.offset(signal),
                                   count, call.own_scratch(thread));
                         signal += count;
                       }
                     });
  }

 private:
  /// An offset and two weights for each term of a sum; then two buffers [real and imaginary, length, signals].
  Index thread_floats() const { return thread_share(terms_floats() + 4 * length_ * batch_); }
  Index terms_floats() const { return round_up(4 * most_terms_, line_floats); }

  void transform(const float* input, float* output, Index count, float* scratch) const {
    const Index plane = length_ * count;
    float* from = scratch + terms_floats();
    float* to = from + 2 * plane;
    read(input, count, from);
    Index done = 1;
    for (const Index radix : radices_) {
      run_pass(from, to, count, done, radix, scratch);
      std::swap(from, to);
      done *= radix;
    }
    if (op_.inverse) {
      constexpr std::array<Index, 1> itself{};
      simd_->combine(
          {.from = from, .offsets = itself, .divisor = static_cast<float>(length_), .to = to, .width = 2 * plane});
      from = to;
    }
    // A real signal's middle frequency is real, and a rounding error there would choose the sign of its phase.
    if (input_.shape[-1] == 1 && length_ % 2 == 0) std::fill_n(from + plane + length_ / 2 * count, count, 0.0F);
    for (Index part = 0; part < output_.shape[-1]; ++part) {
      simd_->copy({from + part * plane, 1, count},
                  {output + part * output_.strides[-1], outputs_.step(), output_.strides[axis_]}, count,
                  output_.shape[axis_]);
    }
  }

  void read(const float* input, Index count, float* to) const {
    const bool mirrors = op_.inverse && op_.one_sided;
    const Index plane = length_ * count;
    const Index given = std::min(input_.shape[axis_], mirrors ? length_ / 2 + 1 : length_);
    std::fill_n(to, 2 * plane, 0.0F);
    for (Index part = 0; part < input_.shape[-1]; ++part) {
      float* const samples = to + part * plane;
      simd_->copy({input + part * input_.strides[-1], input_.strides[axis_], inputs_.step()}, {samples, count}, given,
                  count);
      for (Index i = 1; mirrors && i < given; ++i) {
        std::transform(samples + i * count, samples + (i + 1) * count, samples + (length_ - i) * count,
                       [&](float value) { return part == 0 ? value : -value; });
      }
    }
  }

  /// Makes transforms of `done * radix` points from those of `done`.
  void run_pass(const float* from, float* to, Index count, Index done, Index radix, float* scratch) const {
    const Index plane = length_ * count;
    const Index rest = length_ / done / radix;
    const Index width = rest * count;
    const std::span offsets(reinterpret_cast<Index*>(scratch), 2 * radix);
    float* const real = scratch + 2 * most_terms_;
    float* const imaginary = real + most_terms_;
    for (Index j = 0; j < radix; ++j) {
      offsets[j] = j * width;
      offsets[radix + j] = plane + j * width;
    }
    for (Index k = 0, source = 0; k < done * radix; ++k, source = source + 1 < done ? source + 1 : 0) {
      for (Index j = 0, power = 0; j < radix; ++j) {
        real[j] = imaginary[radix + j] = roots_[power].real();
        imaginary[j] = roots_[power].imag();
        real[radix + j] = -imaginary[j];
        power += k * rest - (power + k * rest < length_ ? 0 : length_);
      }
      for (const Index part : {0, 1}) {
        simd_->combine({.from = from + source * radix * width,
                        .offsets = offsets,
                        .weights = part == 0 ? real : imaginary,
                        .to = to + part * plane + k * width,
                        .width = width});
      }
    }
  }

  const Routines* simd_;
  int threads_;
  Fourier op_;
  int axis_;
  Index length_;
  Integers radices_;
  Layout input_;
  Layout output_;
  /// The starts of the signals.
  Walk inputs_;
  Walk outputs_;
  Index batch_;
  Index most_terms_;
  std::vector<std::complex<float>> roots_;
};

std::optional<Needs> needs(const Step& step) {
  if (!computes_floats(step) || !step.inputs[1].constant || (step.has_input(2) && !step.inputs[2].constant))
    return std::nullopt;
  return Needs{.inputs = {floats_in(Form::strided), {Form::packed}, {Form::packed}},
               .outputs = {floats_in(Form::dense)}};
}

}  // namespace

const Family fourier_family{Fourier::name, needs, sole_candidate<FourierKernel>};

}  // namespace ferrule::cpu
