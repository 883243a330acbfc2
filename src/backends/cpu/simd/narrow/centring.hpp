// Makes A from rows of codes.
//
// Without VNNI, x86 multiplies bytes only by `pmaddubsw`, whose 16-bit sums saturate. Widening both sides first is
// exact but takes a third longer. So the weights are its unsigned operand, and the activations, less a value near their
// mean, its signed one. A lane cannot saturate while the positive activations that it sums, and the negative ones, each
// come to at most 127 in size. The few pairs that break this become zeros, and are multiplied apart in 32 bits.
#pragma once

#include "backends/cpu/simd/narrow/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// The unsigned codes at `at`, with `rest` after the row's end.
HWY_INLINE Bytes unsigned_codes(const Byte* row, Index at, Index depth, Bytes flip, Bytes rest) {
  const Bytes codes = hn::Xor(hn::LoadU(byte_tag, row + at), flip);
  return HWY_LIKELY(at + vector_bytes <= depth) ? codes : hn::IfThenElse(hn::FirstN(byte_tag, depth - at), codes, rest);
}

HWY_INLINE Words add_bytes(Words sum, Bytes bytes) { return sum + hn::BitCast(word_tag, hn::SumsOf8(bytes)); }
HWY_INLINE std::int32_t total_of(Words sums) { return hn::GetLane(hn::SumOfLanes(word_tag, sums)); }

/// Which pairs must be taken out. Of two that share a lane, the larger answers for both.
template <class Dot>
HWY_INLINE hn::Mask<HalfTag> outlying_pairs(Bytes codes, Bytes centre) {
  const auto reach = [](Bytes sizes) __attribute__((always_inline)) {
    const Words own = Dot::narrow_product(hn::BitCast(word_tag, sizes), hn::Set(word_tag, 0x01010101));
    const Halves size = hn::BitCast(half_tag, own);
    return Dot::narrow_words == 1 ? size : size + hn::Min(size, hn::BitCast(half_tag, hn::Shuffle2301(own)));
  };
  const Halves larger = hn::Max(reach(hn::SaturatedSub(codes, centre)), reach(hn::SaturatedSub(centre, codes)));
  return larger > hn::Set(half_tag, 127);
}

/// Notes where the outliers are. The first two take no branch, which could not be foretold.
HWY_INLINE Outlier* list_outliers(hn::Mask<HalfTag> mask, Index first_place, Outlier* next) {
  std::uint64_t bits = 0;
  hn::StoreMaskBits(half_tag, mask, reinterpret_cast<std::uint8_t*>(&bits));
  const auto note = [&]() __attribute__((always_inline)) {
    next->place = static_cast<std::uint32_t>(first_place + __builtin_ctzll(bits | std::uint64_t{1} << 63U));
    next += bits != 0 ? 1 : 0;
    bits &= bits - 1;
  };
  note();
  note();
  while (HWY_UNLIKELY(bits != 0)) note();
  return next;
}

/// Gives the number of outliers.
template <class Dot>
Index subtract_centre(const CodeRows& given, int centre) {
  const CodeRows job = given;
  const Bytes flip = hn::Set(byte_tag, job.flip);
  const Bytes centres = hn::Set(byte_tag, centre);
  Outlier* next = job.outliers;
  for (Index row = 0; row < job.rows; ++row) {
    const Byte* from = job.from.data + row * job.from.row;
    Byte* to = job.to.data + row * job.to.row;
    Words sums = hn::Zero(word_tag);
    Index at = 0;
    for (; at < job.depth; at += vector_bytes) {
      const Bytes codes = unsigned_codes(from, at, job.depth, flip, centres);
      hn::StoreU(codes - centres, byte_tag, to + at);
      sums = add_bytes(sums, codes);
      if constexpr (Dot::narrow_words > 0) {
        next = list_outliers(outlying_pairs<Dot>(codes, centres), row << 16 | at >> 1, next);
      }
    }
    job.row_sums[row] = total_of(sums) - static_cast<std::int32_t>(at) * centre;
  }
  for (Outlier& outlier : std::span(job.outliers, next)) {
    Byte* pair = job.to.data + outlier.row() * job.to.row + 2 * outlier.pair();
    for (int i = 0; i < 2; ++i) outlier.values[i] = static_cast<std::int16_t>(((pair[i] + centre) & 255) - centre);
    std::memset(pair, 0, 2);
  }
  return next - job.outliers;
}

template <class Dot>
Centring centre_rows(const CodeRows& job) {
  return {Dot::centre, false, subtract_centre<Dot>(job, Dot::centre)};
}

/// A sample of the rows decides the centre and the kernel. The results do not depend on either.
template <class Single, class Paired>
Centring centre_saturating_rows(const CodeRows& job) {
  constexpr Index spacing = 16;
  const Bytes flip = hn::Set(byte_tag, job.flip);
  const auto each_sampled = [&](Bytes rest, const auto& visit) __attribute__((always_inline)) {
    for (Index row = job.rows / 2 % spacing; row < job.rows; row += spacing) {
      for (Index at = 0; at < job.depth; at += vector_bytes) {
        visit(unsigned_codes(job.from.data + row * job.from.row, at, job.depth, flip, rest));
      }
    }
  };
  const Index sampled = ((job.rows - job.rows / 2 % spacing - 1) / spacing + 1) * job.depth;
  Words sums = hn::Zero(word_tag);
  each_sampled(hn::Zero(byte_tag), [&](Bytes codes) { sums = add_bytes(sums, codes); });
  const auto mean = static_cast<int>(total_of(sums) / std::max<Index>(sampled, 1));
  // Nothing is gained nearer to an end of the range than a lane's share of the limit.
  const int paired_centre = std::clamp(mean, 31, 224);
  const int single_centre = std::clamp(mean, 63, 192);
  const Bytes centres = hn::Set(byte_tag, paired_centre);
  Index outliers = 0;
  each_sampled(centres,
               [&](Bytes codes) { outliers += hn::CountTrue(half_tag, outlying_pairs<Paired>(codes, centres)); });
  constexpr Index codes_per_outlier = 48;
  if (outliers * codes_per_outlier <= sampled)
    return {paired_centre, true, subtract_centre<Paired>(job, paired_centre)};
  return {single_centre, false, subtract_centre<Single>(job, single_centre)};
}

template <class Dot>
void add_outliers(std::span<const Outlier> outliers, const WordProduct& given) {
  // These widen the first or the second pair of each quad.
  alignas(16) static constexpr std::int8_t picks[2][16] = {
      {0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1},
      {2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1}};
  const WordProduct product = given;
  for (const Outlier& outlier : outliers) {
    const Words pick =
        hn::BitCast(word_tag, hn::LoadDup128(hn::ScalableTag<std::int8_t>(), picks[outlier.pair() & 1U]));
    const Words values = broadcast_word(outlier.values.data());
    const std::int32_t* b = product.b + outlier.pair() / 2 * panel;
    std::int32_t* c = product.c + outlier.row() * product.c_pitch;
    for (Index number = 0; number < product.count; ++number, b += product.b_next, c += product.c_next) {
      FERRULE_UNROLL
      for (Index at = 0; at < panel; at += lanes) {
        store(Dot::add(load(c + at), hn::TableLookupBytesOr0(load(b + at), pick), values), c + at);
      }
    }
  }
}

inline void subtract_outer_product(const std::int32_t* row_factors, std::int32_t shift,
                                   const std::int32_t* column_factors, Grid<std::int32_t> c, Index rows,
                                   Index columns) {
  for (Index row = 0; row < rows; ++row) {
    const std::uint32_t factor = row_factors[row] + shift;
    auto* sums = reinterpret_cast<std::uint32_t*>(c.data + row * c.row);
#pragma omp simd
    for (Index i = 0; i < columns; ++i) sums[i] -= factor * column_factors[i];
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
