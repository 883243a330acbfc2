// A MatMul of floats and 4-bit or 8-bit weights, which stay that narrow in memory.
#include <bit>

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

  /// Adds `factor` times row `k` of the panel that starts at `column`.
  void add_row(Index k, float factor, Index column, float* __restrict to) const {
    const NibblePanel weights = at(column);
    const auto [word, shift] = place_of(k);
    const std::int32_t* words = weights.words + word * panel_;
    const Index first = k / shape_.block * panel_;
    const auto add = [&, mask = (1 << shape_.bits) - 1, bits = shift](const auto& zero_at) {
      for (Index i = 0; i < panel_; ++i)
        to[i] += factor * (static_cast<float>((words[i] >> bits & mask) - zero_at(i)) * weights.scales[first + i]);
    };
    has_zeros_ ? add([&](Index i) { return weights.zeros[first + i]; }) : add([&](Index /*i*/) { return offset_; });
  }

 private:
  /// The word of a column that holds row `k`, and how far it is shifted there.
  std::pair<Index, unsigned> place_of(Index k) const {
    const Index within = k % shape_.block;
    const Index in_word = 32 / shape_.bits;
    return {k / shape_.block * shape_.block_groups * shape_.group_words + within / in_word,
            within % 4 * 8 + within % in_word / 4 * 4};
  }

  void pack_codes(const Tensor& codes, Byte* to, ThreadPool& pool) const {
    const Index panel_words = shape_.groups() * shape_.group_words * panel_;
    const Index band = 4 * panel_;
    pool.split(divide_up(columns_, band), band * shape_.depth, [&](Index first, Index last, int /*thread*/) {
      const Index end = std::min(last * band, columns_);
      const auto offset = static_cast<Byte>(offset_);
      for (Index k = 0; k < shape_.depth; ++k) {
        const auto [word, shift] = place_of(k);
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

/// Moves out of `group` the numbers that are over 2^`spread` times the geometric mean of those that are not 0, and
/// lists their places, counted from `first`. Gives the end of the list.
std::int32_t* take_outliers(std::span<float> group, int spread, Index first, std::int32_t* places) {
  const auto exponent_of = [](float x) { return static_cast<int>(std::bit_cast<std::uint32_t>(x) >> 23 & 0xFF); };
  for (;;) {
    int largest = 0;
    int total = 0;
    int count = 0;
    for (const float x : group) {
      largest = std::max(largest, exponent_of(x));
      total += exponent_of(x);
      count += exponent_of(x) > 0 ? 1 : 0;
    }
    const int limit = count > 0 ? std::min(total / count + spread, 0xFE) : 0;
    if (largest <= limit) return places;
    for (Index i = 0; i < std::ssize(group); ++i) {
      if (exponent_of(group[i]) <= limit) continue;
      group[i] = 0;
      *places++ = static_cast<std::int32_t>(first + i);
    }
  }
}

/// The input becomes integers, and the weights are multiplied as they are. The integers of a group share a scale, so
/// unless the model lets them be rounded, an outlier is multiplied apart, in floats.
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

  std::int64_t scratch_bytes() const override { return groups_bytes() + epilogue_.rows() * outlier_words() * 4; }
  std::span<const std::byte> weights() const override { return weights_.bytes(); }

  void run(const Call& call) const override {
    const NibbleShape& shape = weights_.shape();
    auto* groups = reinterpret_cast<DigitGroup*>(call.scratch);
    call.pool->split(epilogue_.rows(), shape.depth, [&](Index first, Index last, int /*thread*/) {
      for (Index row = first; row < last; ++row) {
        const float* values = digits_ > 1 ? without_outliers(call, row) : call.input(0) + inputs_.offset(row);
        simd_->narrow->split_digits(values, shape, digits_, groups + row * shape.groups());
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
      for (Index row = 0; row < block.rows && digits_ > 1; ++row)
        add_outliers(call, block.row + row, block.column, block.columns, sums + row * most_columns);
      simd_->finish({sums, most_columns},
                    {call.output() + block.row * epilogue_.pitch() + block.column, epilogue_.pitch()}, block.rows,
                    block.columns, finish.at(block.row, block.column));
      epilogue_.complete(call, block.row, block.rows, block.column, block.columns);
    });
  }

 private:
  static constexpr Index most_rows = 32;
  static constexpr Index most_columns = 64;

  Index groups_bytes() const { return epilogue_.rows() * weights_.shape().groups() * Index{sizeof(DigitGroup)}; }
  /// A row has the places of its outliers, which end with -1, and then its other numbers.
  Index outlier_words() const { return digits_ > 1 ? 2 * weights_.shape().depth + 1 : 0; }
  std::int32_t* outliers_of(const Call& call, Index row) const {
    return reinterpret_cast<std::int32_t*>(call.scratch) + groups_bytes() / 4 + row * outlier_words();
  }

  const float* without_outliers(const Call& call, Index row) const {
    const NibbleShape& shape = weights_.shape();
    // The integers have 17 bits beside 8-bit weights, and 21 beside 4-bit ones.
    const int spread = shape.bits == 8 ? 5 : 8;
    std::int32_t* places = outliers_of(call, row);
    auto* values = reinterpret_cast<float*>(places + shape.depth + 1);
    std::copy_n(call.input(0) + inputs_.offset(row), shape.depth, values);
    for (Index block = 0; block < shape.depth; block += shape.block) {
      const Index end = std::min(block + shape.block, shape.depth);
      for (Index first = block; first < end; first += shape.group_depth())
        places =
            take_outliers({values + first, values + std::min(first + shape.group_depth(), end)}, spread, first, places);
    }
    *places = -1;
    return values;
  }

  void add_outliers(const Call& call, Index row, Index first, Index columns, float* sums) const {
    const float* values = call.input(0) + inputs_.offset(row);
    for (const std::int32_t* place = outliers_of(call, row); *place >= 0; ++place) {
      for (Index column = 0; column < columns; column += simd_->panel)
        weights_.add_row(*place, values[*place], first + column, sums + column);
    }
  }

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
      float* panels = call.own_scratch(thread);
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
