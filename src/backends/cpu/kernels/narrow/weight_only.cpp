// A MatMul of floats and 4-bit or 8-bit weights, which stay that narrow in memory.
#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/epilogue.hpp"
#include "backends/cpu/kernels/narrow/kernels.hpp"
#include "base/elements.hpp"
#include "base/hash.hpp"

namespace ferrule::cpu {
namespace {

NibbleShape shape_of(const Step& step) {
  const Operand& codes = step.inputs[WeightOnlyMatMul::codes];
  NibbleShape shape{.bits = traits_of(codes.model_dtype).bits, .depth = codes.shape()[0]};
  shape.block = std::min(step.op.as<WeightOnlyMatMul>()->block, shape.depth);
  if (shape.block < shape.group_depth()) shape.group_words = 2;
  shape.blocks = divide_up(shape.depth, shape.block);
  shape.block_groups = divide_up(shape.block, shape.group_depth());
  return shape;
}

/// The words of all the panels, then their scales, and then any zero points.
class NibbleWeights {
 public:
  NibbleWeights(const Step& step, const Device& device)
      : panel_(device.simd->panel),
        shape_(shape_of(step)),
        columns_(step.inputs[WeightOnlyMatMul::codes].shape()[1]),
        offset_(-static_cast<int>(traits_of(step.inputs[WeightOnlyMatMul::codes].model_dtype).lowest)),
        has_zeros_(step.has_input(WeightOnlyMatMul::zeros)),
        scales_start_(round_up(columns_, panel_) * shape_.groups() * shape_.group_words * 4),
        zeros_start_(scales_start_ + round_up(columns_, panel_) * shape_.blocks * 4),
        bytes_(zeros_start_ + (has_zeros_ ? round_up(columns_, panel_) * shape_.blocks : 0)) {
    std::uint64_t key = hash_text("nibbles", shape_.block);
    for (const auto input : {WeightOnlyMatMul::codes, WeightOnlyMatMul::scales, WeightOnlyMatMul::zeros}) {
      if (step.has_input(input)) key = hash_combine(key, step.inputs[input].constant.id());
    }
    data_ = device.weights->get(key, [&] {
      const std::shared_ptr<void> memory = allocate_bytes(bytes_);
      std::fill_n(static_cast<Byte*>(memory.get()), bytes_, 0);
      pack_codes(step.inputs[WeightOnlyMatMul::codes].constant.tensor(), static_cast<Byte*>(memory.get()),
                 *device.pool);
      pack_parameters(step, static_cast<Byte*>(memory.get()));
      return WeightCache::Entry{memory, bytes_};
    });
  }

  const NibbleShape& shape() const { return shape_; }
  std::span<const std::byte> bytes() const { return std::span(static_cast<const std::byte*>(data_.get()), bytes_); }

  /// The panel that starts at this column.
  NibblePanel at(Index column) const {
    const auto* data = static_cast<const Byte*>(data_.get());
    return {reinterpret_cast<const std::int32_t*>(data) + column * shape_.groups() * shape_.group_words,
            reinterpret_cast<const float*>(data + scales_start_) + column * shape_.blocks,
            has_zeros_ ? data + zeros_start_ + column * shape_.blocks : nullptr, static_cast<float>(offset_)};
  }

 private:
  void pack_codes(const Tensor& codes, Byte* to, ThreadPool& pool) const {
    const Index in_word = 32 / shape_.bits;
    const Index panel_words = shape_.groups() * shape_.group_words * panel_;
    const Index band = 4 * panel_;
    pool.split(divide_up(columns_, band), band * shape_.depth, [&](Index first, Index last, int /*thread*/) {
      const Index end = std::min(last * band, columns_);
      const auto offset = static_cast<Byte>(offset_);
      for (Index k = 0; k < shape_.depth; ++k) {
        const Index within = k % shape_.block;
        const Index word = k / shape_.block * shape_.block_groups * shape_.group_words + within / in_word;
        const auto shift = static_cast<unsigned>(within % 4 * 8 + within % in_word / 4 * 4);
        std::uint32_t* target =
            reinterpret_cast<std::uint32_t*>(to) + first * band / panel_ * panel_words + word * panel_;
        const Byte* from = static_cast<const Byte*>(codes.data()) + k * columns_;
        for (Index column = first * band; column < end; column += panel_, target += panel_words) {
          const Index count = std::min(panel_, end - column);
          for (Index i = 0; i < count; ++i)
            target[i] |= std::uint32_t{static_cast<Byte>(from[column + i] + offset)} << shift;
        }
      }
    });
  }

  void pack_parameters(const Step& step, Byte* to) const {
    const Tensor scales = step.inputs[WeightOnlyMatMul::scales].constant.tensor();
    const Tensor zeros = has_zeros_ ? step.inputs[WeightOnlyMatMul::zeros].constant.tensor() : Tensor();
    for (Index column = 0; column < columns_; column += panel_) {
      const Index count = std::min(panel_, columns_ - column);
      for (Index block = 0; block < shape_.blocks; ++block) {
        const Index from = block * columns_ + column;
        const Index place = column * shape_.blocks + block * panel_;
        std::copy_n(static_cast<const float*>(scales.data()) + from, count,
                    reinterpret_cast<float*>(to + scales_start_) + place);
        for (Index i = 0; i < count && has_zeros_; ++i) {
          to[zeros_start_ + place + i] = static_cast<Byte>(static_cast<const Byte*>(zeros.data())[from + i] + offset_);
        }
      }
    }
  }

  Index panel_;
  NibbleShape shape_;
  Index columns_;
  /// What makes the codes unsigned.
  int offset_;
  bool has_zeros_;
  Index scales_start_;
  Index zeros_start_;
  Index bytes_;
  std::shared_ptr<const void> data_;
};

/// The input becomes integers, and the weights are multiplied as they are.
class DigitKernel final : public CpuKernel {
 public:
  DigitKernel(const Step& step, const Device& device, int digits)
      : simd_(device.simd),
        digits_(digits),
        weights_(step, device),
        epilogue_(step, Form::rows, WeightOnlyMatMul::bias, *simd_),
        inputs_(step.inputs[0].layout, axes_before(step.inputs[0].shape().rank() - 1)),
        grid_(1, Pieces::of(epilogue_.rows(), most_rows, 4),
              Pieces::of(epilogue_.columns(), most_columns, simd_->panel)) {}

  std::int64_t scratch_bytes() const override {
    return epilogue_.rows() * weights_.shape().groups() * Index{sizeof(DigitGroup)};
  }
  std::span<const std::byte> weights() const override { return weights_.bytes(); }

  void run(const Call& call) const override {
    const NibbleShape& shape = weights_.shape();
    auto* groups = reinterpret_cast<DigitGroup*>(call.scratch);
    call.pool->split(epilogue_.rows(), shape.depth, [&](Index first, Index last, int /*thread*/) {
      for (Index row = first; row < last; ++row) {
        simd_->narrow->split_digits(call.input(0) + inputs_.offset(row), shape, digits_, groups + row * shape.groups());
      }
    });
    const Finish finish = epilogue_.finish(call);
    call.pool->run(grid_.tasks(), [&](Index task, int /*thread*/) {
      const TaskGrid::Block block = grid_.block(task);
      alignas(line_bytes) float sums[most_rows * most_columns];
      for (Index column = 0; column < block.columns; column += simd_->panel) {
        simd_->narrow->multiply_nibbles(groups + block.row * shape.groups(), block.rows, digits_, shape,
                                        weights_.at(block.column + column), {sums + column, most_columns});
      }
      simd_->finish({sums, most_columns},
                    {call.output() + block.row * epilogue_.pitch() + block.column, epilogue_.pitch()}, block.rows,
                    block.columns, finish.at(block.row, block.column));
      epilogue_.complete(call, block.row, block.rows, block.column, block.columns);
    });
  }

 private:
  static constexpr Index most_rows = 32;
  static constexpr Index most_columns = 64;

  const Routines* simd_;
  int digits_;
  NibbleWeights weights_;
  Epilogue epilogue_;
  Walk inputs_;
  TaskGrid grid_;
};

/// With many rows, each task turns its block of the weights into floats.
class ExpandingKernel final : public CpuKernel {
 public:
  ExpandingKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        weights_(step, device),
        epilogue_(step, Form::rows, WeightOnlyMatMul::bias, *simd_),
        pitch_(pitch_of(step.inputs[0].layout, Form::rows)),
        blocking_(device, 1, epilogue_.rows(), epilogue_.columns(), weights_.shape().depth) {}

  std::int64_t scratch_bytes() const override { return threads_ * block_floats() * 4; }
  std::span<const std::byte> weights() const override { return weights_.bytes(); }

  void run(const Call& call) const override {
    const Finish whole = epilogue_.finish(call);
    call.pool->run(blocking_.tasks(), [&](Index task, int thread) {
      const Blocking::Block block = blocking_.block(task);
      const NibbleShape& shape = weights_.shape();
      float* panels = call.scratch + thread * block_floats();
      for (Index column = 0; column < block.columns; column += simd_->panel) {
        simd_->narrow->expand_nibbles(shape, weights_.at(block.column + column), panels + column * shape.depth);
      }
      const Finish finish = whole.at(block.row, block.column);
      blocking_.multiply({.rows = block.rows,
                          .columns = block.columns,
                          .a = call.input(0) + block.row * pitch_,
                          .a_pitch = pitch_,
                          .b = panels,
                          .c = call.output() + block.row * epilogue_.pitch() + block.column,
                          .c_pitch = epilogue_.pitch(),
                          .finish = &finish},
                         nullptr);
      epilogue_.complete(call, block.row, block.rows, block.column, block.columns);
    });
  }

 private:
  Index block_floats() const {
    return thread_share(round_up(blocking_.widest(), simd_->panel) * weights_.shape().depth);
  }

  const Routines* simd_;
  int threads_;
  NibbleWeights weights_;
  Epilogue epilogue_;
  Index pitch_;
  Blocking blocking_;
};

std::optional<Needs> needs(const Step& step) {
  const Need packed{Form::packed};
  return with_extras({.inputs = {floats_in(Form::rows), packed, floats_in(Form::dense), packed, packed},
                      .outputs = {matrix_output(step, Form::rows)}},
                     step);
}

std::vector<Candidate> candidates(const Step& step, const Device& device) {
  const auto handle = std::make_shared<const Step>(step);
  const NibbleShape shape = shape_of(step);
  const int digits = step.op.as<WeightOnlyMatMul>()->may_round_input && shape.bits == 4 ? 1 : DigitGroup::most_digits;
  const auto rows = static_cast<double>(step.inputs[0].shape().count()) / static_cast<double>(shape.depth);
  // Both estimates are cycles for a vector of weights as floats.
  const double vectors = static_cast<double>(divide_up(step.inputs[1].shape().count(), device.simd->lanes));
  const double scale = vectors / device.threads / cycles_per_microsecond;
  const double by_digits = rows * shape.bits / 4 * (0.08 + digits * device.simd->narrow->quads.cycles / 6);
  std::vector<Candidate> found = {{.name = "digits", .cost = by_digits * scale, .make = [handle, device, digits] {
                                     return std::make_shared<DigitKernel>(*handle, device, digits);
                                   }}};
  // Tuning must not decide whether the input is rounded.
  if (digits == 1 || rows == 1) return found;
  found.push_back({.name = "expanding", .cost = (2.5 + rows * 0.55) * scale, .make = [handle, device] {
                     return std::make_shared<ExpandingKernel>(*handle, device);
                   }});
  return found;
}

}  // namespace

const Family weight_only_family{WeightOnlyMatMul::name, needs, candidates, true};

}  // namespace ferrule::cpu
