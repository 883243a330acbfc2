#include "backends/cpu/kernels/narrow/panels.hpp"

#include "backends/cpu/kernels/narrow/chain.hpp"
#include "base/hash.hpp"

namespace ferrule::cpu {
namespace {

/// Writes the weights of one column, by tap and then by channel. Those off the diagonal blocks are left as they are.
template <class T>
void gather_column(const T* weights, const Gemm& gemm, Index matrix, Index column, T* to) {
  const MatrixSource& right = gemm.right;
  const Index columns = right.columns / gemm.joined;
  const Index channels = right.channels / gemm.joined;
  const Index stride = right.channel_stride;
  const Index block = column / columns;
  const T* from =
      weights + (matrix * gemm.joined + block) * right.group_stride + column % columns * right.column_stride;
  to += block * channels;
  for (const Index tap : right.taps) {
    for (Index channel = 0; channel < channels; ++channel) to[channel] = from[tap + channel * stride];
    to += right.channels;
  }
}

/// As a line of BF16 numbers.
Tensor rounded(const Tensor& floats, const Routines& simd) {
  const Tensor halves = uninitialised_tensor({DType::bf16, {round_up(floats.count(), 2 * simd.lanes)}});
  simd.narrow->round_rows({static_cast<const Byte*>(floats.data())}, {static_cast<Byte*>(halves.data())}, 1,
                          floats.count());
  return halves;
}

}  // namespace

Panels::Panels(const Operand& weights, std::span<const Gemm> gemms, const Device& device)
    : simd_(device.simd), has_codes_(is_integer_code(weights.layout.dtype)) {
  if (has_codes_)
    flip_ = static_cast<Byte>((weights.layout.dtype == DType::u8 ? 128 : 0) ^ simd_->narrow->weight_offset);
  std::uint64_t key = hash_text(has_codes_ ? "quads" : "bf16 pairs", weights.constant ? weights.constant.id() : 0);
  Index most_turns = 0;
  for (const Gemm& gemm : gemms) {
    const MatrixSource& right = gemm.right;
    const Part& part = parts_.emplace_back(Part{words_, divide_up(right.depth() * (has_codes_ ? 1 : 2), turn_bytes),
                                                divide_up(right.columns, simd_->panel), right.groups});
    words_ += round_up(checked_product(part.matrices * part.panels * simd_->panel, 2 * part.turns + 1), line_floats);
    most_turns = std::max(most_turns, part.turns);
    for (const Index number : {right.groups, right.columns, right.channels, right.group_stride, right.column_stride,
                               right.channel_stride, gemm.joined}) {
      key = hash_combine(key, number);
    }
    for (const Index tap : right.taps) key = hash_combine(key, tap);
  }
  if (!weights.constant) {
    ones_.assign(most_turns * turn_bytes, 1);
    return;
  }
  data_ = device.weights->get(key, [&] {
    const std::shared_ptr<void> memory = allocate_bytes(words_ * 4);
    auto* packed = static_cast<std::int32_t*>(memory.get());
    ones_.assign(most_turns * turn_bytes, 1);
    const Tensor values =
        has_codes_ ? weights.constant.tensor() : rounded(weights.constant.tensor().as(DType::f32), *simd_);
    has_codes_ ? pack_constant(static_cast<const Byte*>(values.data()), gemms, packed, *device.pool)
               : pack_constant(static_cast<const std::uint16_t*>(values.data()), gemms, packed, *device.pool);
    ones_ = std::vector<Byte>();
    return WeightCache::Entry{memory, words_ * 4};
  });
}

Panels::Matrix Panels::matrix(const std::int32_t* packed, std::size_t gemm, Index number, Index column) const {
  const Part& part = parts_[gemm];
  const Index padded_columns = part.panels * simd_->panel;
  const Index first = number * padded_columns + column;
  const Index words = 2 * part.turns;
  return {packed + part.offset + first * words, packed + part.offset + part.matrices * padded_columns * words + first,
          part.turns, words * simd_->panel};
}

/// `number` counts the panels of all the matrices.
void Panels::pack_panel(Grid<const Byte> from, const Gemm& gemm, std::size_t part, Index number,
                        std::int32_t* packed) const {
  const NarrowRoutines& narrow = *simd_->narrow;
  const Index column = number % parts_[part].panels * simd_->panel;
  const Matrix to = matrix(packed, part, number / parts_[part].panels, column);
  const Index depth = gemm.right.depth();
  narrow.pack_panel(from, has_codes_ ? depth : 2 * depth, std::min(simd_->panel, gemm.right.columns - column), flip_,
                    const_cast<std::int32_t*>(to.words));
  if (!has_codes_) return;
  auto* sums = const_cast<std::int32_t*>(to.column_sums);
  std::fill_n(sums, simd_->panel, static_cast<std::int32_t>(-narrow.weight_offset * depth));
  WordProduct product{.rows = 1,
                      .vectors = simd_->panel / simd_->lanes,
                      .turns = to.turns,
                      .a = ones_.data(),
                      .b = to.words,
                      .c = sums,
                      .accumulate = true,
                      .ahead = reinterpret_cast<std::uintptr_t>(to.words)};
  narrow.quads.multiply(product);
}

template <class T>
void Panels::pack_constant(const T* weights, std::span<const Gemm> gemms, std::int32_t* packed,
                           ThreadPool& pool) const {
  const Index panel = simd_->panel;
  for (std::size_t part = 0; part < gemms.size(); ++part) {
    const Gemm& gemm = gemms[part];
    const MatrixSource& right = gemm.right;
    const Index depth = right.depth();
    const Index panels = parts_[part].panels;
    const bool is_matrix = has_codes_ && right.taps.size() == 1 && gemm.joined == 1;
    std::vector<T> spare(is_matrix ? 0 : pool.threads() * panel * depth);
    pool.split(right.groups * panels, panel * depth, [&](Index first, Index last, int thread) {
      for (Index number = first; number < last; ++number) {
        const Index column = number % panels * panel;
        if (is_matrix) {
          const T* from = weights + number / panels * right.group_stride + column * right.column_stride + right.taps[0];
          pack_panel({reinterpret_cast<const Byte*>(from), right.channel_stride, right.column_stride}, gemm, part,
                     number, packed);
          continue;
        }
        T* columns = spare.data() + thread * panel * depth;
        if (gemm.joined > 1) std::fill_n(columns, panel * depth, 0);
        for (Index i = 0; i < std::min(panel, right.columns - column); ++i) {
          gather_column(weights, gemm, number / panels, column + i, columns + i * depth);
        }
        pack_panel({reinterpret_cast<const Byte*>(columns), 1, depth * Index{sizeof(T)}}, gemm, part, number, packed);
      }
    });
  }
}

const std::int32_t* Panels::ready(const Call& call, const Gemm& gemm, Byte* scratch) const {
  if (data_) return constant();
  auto* packed = reinterpret_cast<std::int32_t*>(scratch);
  const MatrixSource& right = gemm.right;
  const Index panels = parts_[0].panels;
  call.pool->split(
      right.groups * panels, simd_->panel * right.depth() / 4, [&](Index first, Index last, int /*thread*/) {
        for (Index number = first; number < last; ++number) {
          const Byte* from = static_cast<const Byte*>(call.reads[1]) + gemm.right_matrices.offset(number / panels) +
                             number % panels * simd_->panel * right.column_stride;
          pack_panel({from, right.channel_stride, right.column_stride}, gemm, 0, number, packed);
        }
      });
  return packed;
}

}  // namespace ferrule::cpu
