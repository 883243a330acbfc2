// A depthwise convolution of codes. Its sums are so short that floats hold them exactly, and one instruction multiplies
// and adds those. The commonest filter has routines of its own, one of them on dot products. For others, the input's
// rows become floats in a small ring, and the float routine does the work.
#include "backends/cpu/kernels/narrow/kernels.hpp"
#include "base/hash.hpp"

namespace ferrule::cpu {
namespace {

/// Their products, each below 2^16, add up to less than 2^24.
constexpr Index most_taps = 256;

/// As [taps, channels], less their zero points.
std::shared_ptr<const void> centred_weights(const Step& step, const Device& device) {
  const Constant& weights = step.inputs[1].constant;
  const bool has_zeros = step.has_input(QuantisedProduct::weight_zeros);
  const Constant zeros = has_zeros ? step.inputs[QuantisedProduct::weight_zeros].constant : Constant();
  return device.weights->get(hash_combine(hash_text("depthwise codes", weights.id()), has_zeros ? zeros.id() : 0), [&] {
    const Integers values = read_integers(weights.tensor());
    const Index channels = weights.type().shape[0];
    const Index taps = std::ssize(values) / channels;
    const Integers shifts = has_zeros ? read_integers(zeros.tensor()) : Integers(channels);
    const std::shared_ptr<void> memory = allocate_bytes(std::ssize(values) * 4);
    for (Index i = 0; i < std::ssize(values); ++i) {
      static_cast<float*>(memory.get())[i % taps * channels + i / taps] =
          static_cast<float>(values[i] - shifts[i / taps]);
    }
    return WeightCache::Entry{memory, std::ssize(values) * 4};
  });
}

/// For `NarrowRoutines::depthwise_quads`.
std::shared_ptr<const void> column_quads(const Step& step, const Device& device) {
  const Constant& weights = step.inputs[1].constant;
  return device.weights->get(hash_text("depthwise quads", weights.id()), [&] {
    const Integers values = read_integers(weights.tensor());
    const Index channels = weights.type().shape[0];
    const Index bytes = 3 * channels * 4;
    const std::shared_ptr<void> memory = allocate_bytes(bytes);
    auto* quads = static_cast<Byte*>(memory.get());
    std::fill_n(quads, bytes, 0);
    for (Index i = 0; i < std::ssize(values); ++i)
      quads[(i % 3 * channels + i / 9) * 4 + i / 3 % 3] = static_cast<Byte>(values[i]);
    return WeightCache::Entry{memory, bytes};
  });
}

/// A line is an image with one row.
std::vector<WindowAxis> image_axes(const Step& step) {
  std::vector<WindowAxis> axes = axes_of(product_of(step));
  if (axes.size() == 1) axes.insert(axes.begin(), WindowAxis{});
  return axes;
}

bool is_common(const std::vector<WindowAxis>& axes) {
  const WindowAxis& across = axes[1];
  return axes[0].kernel == 3 && across.kernel == 3 && across.stride <= 2 && across.dilation == 1 &&
         (across.pad_begin == 0 || across.pad_begin == 1);
}

class IntegerDepthwiseKernel final : public CpuKernel {
 public:
  IntegerDepthwiseKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        input_(step.inputs[0].layout),
        pitch_(pitch_of(input_, Form::pixels)),
        axes_(image_axes(step)),
        input_zero_(step),
        epilogue_(step, Form::pixels, *simd_),
        slides_(is_common(axes_)),
        has_quads_(slides_ && simd_->narrow->depthwise_quads != nullptr &&
                   !step.has_input(QuantisedProduct::weight_zeros)),
        weights_((has_quads_ ? column_quads : centred_weights)(step, device)),
        ring_rows_(slides_ ? 0 : std::min((axes_[0].kernel - 1) * axes_[0].dilation + 1, axes_[0].input)),
        channels_(Pieces::of(
            input_.shape[1],
            std::clamp<Index>(device.caches.first / 6 / (ring_rows_ * axes_[1].input + axes_[1].output), 32, 192), 32,
            line_floats)),
        rows_together_(std::max<Index>(device.caches.first / 12 / (axes_[1].output * channels_.longest()), 1)),
        ring_(workspace_.add(ring_rows_ * axes_[1].input * channels_.longest() * 4)),
        sums_(workspace_.add(rows_together_ * axes_[1].output * channels_.longest() * 4)) {}

  std::int64_t scratch_bytes() const override { return workspace_.scratch_bytes(threads_); }

  void run(const Call& call) const override {
    // Each band converts the rows at its edges again, so there are only as many as keep the threads busy.
    const Index height = axes_[0].output;
    const Index parts = input_.shape[0] * channels_.count;
    const Index bands = threads_ == 1 ? 1
                                      : std::clamp<Index>(divide_up(4 * Index{threads_}, parts), height >= 14 ? 2 : 1,
                                                          divide_up(height, 7));
    call.pool->run(parts * bands, [&](Index task, int thread) {
      const Index band = task / channels_.count % bands;
      const Index image = task / channels_.count / bands;
      const Index piece = task % channels_.count;
      Part part{
          static_cast<Byte*>(call.reads[0]) + image * axes_[0].input * axes_[1].input * pitch_ + channels_.begin(piece),
          static_cast<const float*>(weights_.get()) + channels_.begin(piece), channels_.length(piece),
          input_zero_.as_unsigned(call) - input_zero_.flip(), workspace_.at<float>(call, thread, ring_)};
      const Index width = axes_[1].output;
      auto* sums = workspace_.at<std::int32_t>(call, thread, sums_);
      for (Index y = height * band / bands, end = height * (band + 1) / bands; y < end; y += rows_together_) {
        const Index rows = std::min(rows_together_, end - y);
        const NarrowEpilogue::Place place{(image * height + y) * width, rows * width, channels_.begin(piece),
                                          part.channels};
        if (threads_ > 1) epilogue_.fetch(call, place);
        for (Index i = 0; i < rows; ++i) {
          std::int32_t* to = sums + i * width * part.channels;
          slides_ ? slide(part, y + i, to) : sum_from_ring(part, y + i, to);
        }
        epilogue_.apply(call, sums_in(sums, part.channels, has_quads_ ? DType::i32 : DType::f32), place);
      }
    });
  }

 private:
  /// Some channels of one image.
  struct Part {
    Byte* input;
    const float* weights;
    Index channels;
    int zero;
    float* ring;
    /// The input's next row that the ring lacks.
    Index widened = 0;
  };

  void slide(const Part& part, Index y, std::int32_t* sums) const {
    const WindowAxis& down = axes_[0];
    const WindowAxis& across = axes_[1];
    const auto row = [&](Index tap) {
      const Index at = y * down.stride - down.pad_begin + tap * down.dilation;
      return at >= 0 && at < down.input ? part.input + at * across.input * pitch_ : nullptr;
    };
    (has_quads_ ? simd_->narrow->depthwise_quads : simd_->narrow->depthwise_floats)(
        {.from = {row(0), row(1), row(2)},
         .pitch = pitch_,
         .dtype = input_.dtype,
         .zero = part.zero,
         .inputs = across.input,
         .outputs = across.output,
         .stride = across.stride,
         .pad = across.pad_begin,
         .weights = {reinterpret_cast<const std::int32_t*>(part.weights), channels_.total},
         .channels = part.channels,
         .to = {sums, part.channels}});
  }

  void sum_from_ring(Part& part, Index y, std::int32_t* sums) const {
    const WindowAxis& down = axes_[0];
    const WindowAxis& across = axes_[1];
    const Index top = y * down.stride - down.pad_begin;
    const Index bottom = std::min(top + (down.kernel - 1) * down.dilation + 1, down.input);
    for (part.widened = std::max(part.widened, top); part.widened < bottom; ++part.widened) {
      float* slot = part.ring + part.widened % ring_rows_ * across.input * part.channels;
      simd_->narrow->chain(
          {.first = {reinterpret_cast<char*>(part.input + part.widened * across.input * pitch_), pitch_, input_.dtype},
           .first_zero = part.zero,
           .target = {reinterpret_cast<char*>(slot), part.channels, DType::f32},
           .rows = across.input,
           .columns = part.channels});
    }
    DepthwiseRow row = depthwise_row(down, across, y, {part.ring, across.input * part.channels, part.channels},
                                     ring_rows_, part.weights, channels_.total);
    row.channels = row.to_pitch = part.channels;
    row.to = reinterpret_cast<float*>(sums);
    simd_->depthwise(row);
  }

  const Routines* simd_;
  int threads_;
  Layout input_;
  Index pitch_;
  std::vector<WindowAxis> axes_;
  InputZero input_zero_;
  NarrowEpilogue epilogue_;
  bool slides_;
  bool has_quads_;
  std::shared_ptr<const void> weights_;
  Index ring_rows_;
  Pieces channels_;
  /// Those that share a call of the epilogue.
  Index rows_together_;
  Workspace workspace_;
  // Offsets in the workspace.
  Index ring_;
  Index sums_;
};

}  // namespace

void add_integer_depthwise_candidate(const StepHandle& step, const Device& widest, std::vector<Candidate>& candidates) {
  const auto* conv = step->op.as<QuantisedProduct>()->product.as<Conv>();
  Shape weights = step->inputs[1].shape();
  if (weights.rank() == 3) weights.push_back(1);
  const Device device = widest.for_width(weights[0]);
  if (conv == nullptr || !is_depthwise(conv->groups, weights, *device.simd) || weights[2] * weights[3] > most_taps)
    return;
  candidates.push_back({.name = "int8-depthwise",
                        .make = [step, device] { return std::make_shared<IntegerDepthwiseKernel>(*step, device); }});
}

}  // namespace ferrule::cpu
