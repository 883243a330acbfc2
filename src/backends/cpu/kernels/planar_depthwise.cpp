// A depthwise convolution of a few planes, such as a blur of the caller's image.
#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/epilogue.hpp"

namespace ferrule::cpu {
namespace {

class PlanarDepthwiseKernel final : public CpuKernel {
 public:
  PlanarDepthwiseKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        epilogue_(step, Form::rows, no_bias, *simd_),
        down_(axes_of(step)[0]),
        across_(axes_of(step)[1]),
        channels_(step.inputs[0].shape()[1]),
        planes_(step.inputs[0].layout, axes_before(2)),
        input_pitch_(step.inputs[0].layout.strides[2]),
        pitch_(across_.output + (across_.kernel - 1) * across_.dilation),
        bands_(Pieces::of(down_.output, device.caches.first / 16 / pitch_ / down_.stride)),
        has_bias_(step.has_input(bias_input)) {
    if (step.inputs[1].constant) weights_ = step.inputs[1].constant.tensor().as(DType::f32);
    for (Index y = 0; y < down_.kernel; ++y) {
      for (Index x = 0; x < across_.kernel; ++x) taps_.push_back(y * down_.dilation * pitch_ + x * across_.dilation);
    }
  }

  std::int64_t scratch_bytes() const override {
    return threads_ * thread_share((rows_under(bands_.longest()) + bands_.longest()) * pitch_) * 4;
  }

  void run(const Call& call) const override {
    const Finish finish = epilogue_.finish(call);
    call.pool->split(planes_.count() * bands_.count, bands_.size * pitch_, [&](Index task, Index last, int thread) {
      for (; task < last; ++task)
        run_band(call, finish, task / bands_.count, task % bands_.count, call.own_scratch(thread));
    });
  }

 private:
  /// An epilogue's bias goes with the columns, and this one with the planes.
  static constexpr int no_bias = 3;

  Index rows_under(Index outputs) const {
    return (outputs - 1) * down_.stride + (down_.kernel - 1) * down_.dilation + 1;
  }

  void copy_padded(const float* plane, Index top, Index rows, float* padded) const {
    std::fill_n(padded, rows * pitch_, 0.0F);
    const Index y = std::max<Index>(top, 0);
    const Index x = std::max<Index>(-across_.pad_begin, 0);
    const Index height = std::min(top + rows, down_.input) - y;
    const Index width = std::min(pitch_ - across_.pad_begin, across_.input) - x;
    if (height <= 0 || width <= 0) return;
    simd_->copy({plane + y * input_pitch_ + x, input_pitch_},
                {padded + (y - top) * pitch_ + x + across_.pad_begin, pitch_}, height, width);
  }

  void run_band(const Call& call, const Finish& finish, Index plane, Index band, float* sums) const {
    const Index rows = bands_.length(band);
    const Index channel = plane % channels_;
    const float* bias = has_bias_ ? call.input(bias_input) : nullptr;
    float* padded = sums + rows * pitch_;
    copy_padded(call.input(0) + planes_.offset(plane), bands_.begin(band) * down_.stride - down_.pad_begin,
                rows_under(rows), padded);
    // Rows that follow each other go as one line, whose sums at the seams are not used.
    const Index lines = down_.stride == 1 ? 1 : rows;
    simd_->combine(
        {.from = padded,
         .offsets = taps_,
         .weights = (weights_ ? weights_.values<float>().data() : call.input(1)) + channel * std::ssize(taps_),
         .bias = bias != nullptr ? bias[channel] : 0,
         .to = sums,
         .width = (rows - lines) * pitch_ + across_.output,
         .count = lines,
         .from_next = down_.stride * pitch_,
         .to_next = pitch_});
    const Index row = plane * down_.output + bands_.begin(band);
    simd_->finish({sums, pitch_}, {call.output() + row * epilogue_.pitch(), epilogue_.pitch()}, rows, across_.output,
                  finish.at(row, 0));
    epilogue_.complete(call, row, rows, 0, across_.output);
  }

  const Routines* simd_;
  int threads_;
  Epilogue epilogue_;
  WindowAxis down_;
  WindowAxis across_;
  Index channels_;
  Walk planes_;
  Index input_pitch_;
  /// Of a band's padded inputs, and of its sums.
  Index pitch_;
  Pieces bands_;
  bool has_bias_;
  /// If they are constant.
  Tensor weights_;
  Integers taps_;
};

}  // namespace

bool is_planar_depthwise(const Step& step) {
  const Layout& input = step.inputs[0].layout;
  const Shape& weights = step.inputs[1].shape();
  return input.shape.rank() <= 4 && weights[1] == 1 && weights[0] == input.shape[1] &&
         stride_along(input, input.shape.rank() - 1) == 1 && axes_of(step).back().stride == 1;
}

Candidate planar_depthwise_candidate(const StepHandle& step, const Device& device) {
  return {.name = "planar", .make = [step, device] { return std::make_shared<PlanarDepthwiseKernel>(*step, device); }};
}

}  // namespace ferrule::cpu
