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

/// Which pairs must be taken out: those that are too large alone, and the first of two that are so together.
template <class Dot>
HWY_INLINE hn::Mask<HalfTag> outlying_pairs(Bytes codes, Bytes centre) {
  const auto pair_sums = [](Bytes sizes) __attribute__((always_inline)) {
    return hn::BitCast(half_tag, Dot::narrow_product(hn::BitCast(word_tag, sizes), hn::Set(word_tag, 0x01010101)));
  };
  const Halves limit = hn::Set(half_tag, 127);
  const Halves above = pair_sums(hn::SaturatedSub(codes, centre));
  const Halves below = pair_sums(hn::SaturatedSub(centre, codes));
  const auto alone = hn::Max(above, below) > limit;
  if constexpr (Dot::narrow_words == 1) return alone;
  const auto with_next = [&](Halves sums) __attribute__((always_inline)) {
    const auto kept = hn::BitCast(hn::ScalableTag<std::uint64_t>(), hn::IfThenZeroElse(alone, sums));
    return sums + hn::BitCast(half_tag, hn::ShiftRight<32>(kept));
  };
  return hn::Max(with_next(above), with_next(below)) > limit;
}

/// Takes the outliers out of A. Which vectors have any cannot be foretold, so those are first noted without a branch.
class OutlierList {  // NOLINT(cppcoreguidelines-pro-type-member-init): only what was noted is read
 public:
  struct Note {
    std::uint32_t first_place;
    std::uint32_t pairs;
  };

  OutlierList(const CodeRows& job, int centre) : a_(job.to), next_(job.outliers), centre_(centre) {}

  Note* begin() { return notes_.data(); }
  Note* end() { return notes_.data() + notes_.size(); }
  const Outlier* outliers_end() const { return next_; }

  /// Of the notes before `last`.
  HWY_NOINLINE void take_out(const Note* last) {
    const Grid<Byte> a = a_;
    const int centre = centre_;
    Outlier* next = next_;
    for (const Note* note = begin(); note != last; ++note) {
      for (std::uint32_t pairs = note->pairs; pairs != 0; pairs &= pairs - 1) {
        Outlier outlier{note->first_place + __builtin_ctz(pairs)};
        Byte* pair = a.data + outlier.row() * a.row + 2 * outlier.pair();
        for (int i = 0; i < 2; ++i) outlier.values[i] = static_cast<std::int16_t>(((pair[i] + centre) & 255) - centre);
        std::memset(pair, 0, 2);
        *next++ = outlier;
      }
    }
    next_ = next;
  }

 private:
  Grid<Byte> a_;
  Outlier* next_;
  int centre_;
  std::array<Note, 128> notes_;
};

/// Gives the number of outliers.
template <class Dot>
Index subtract_centre(const CodeRows& given, int centre) {
  const CodeRows job = given;
  const Bytes flip = hn::Set(byte_tag, job.flip);
  const Bytes centres = hn::Set(byte_tag, centre);
  OutlierList list(job, centre);
  OutlierList::Note* note = list.begin();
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
        std::uint64_t pairs = 0;
        hn::StoreMaskBits(half_tag, outlying_pairs<Dot>(codes, centres), reinterpret_cast<std::uint8_t*>(&pairs));
        *note = {static_cast<std::uint32_t>(row << 16 | at >> 1), static_cast<std::uint32_t>(pairs)};
        note += pairs != 0 ? 1 : 0;
        if (HWY_UNLIKELY(note == list.end())) list.take_out(std::exchange(note, list.begin()));
      }
    }
    job.row_sums[row] = total_of(sums) - static_cast<std::int32_t>(at) * centre;
  }
  if (Dot::narrow_words > 0 && note != list.begin()) list.take_out(note);
  return list.outliers_end() - job.outliers;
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
  // Pairing saves a seventh of the multiplications. It costs longer tests, and its outliers.
  Index outliers = 0;
  const auto count = [&](Bytes codes) { outliers += hn::CountTrue(half_tag, outlying_pairs<Paired>(codes, centres)); };
  const double vectors = static_cast<double>(job.columns) / lanes;
  const double saved = vectors * (Single::cycles - Paired::cycles) / 4 - 2.0 / vector_bytes;
  constexpr double listing_cycles = 8;
  constexpr double vector_cycles = 1.3;
  if (saved > 0) each_sampled(centres, count);
  if (static_cast<double>(outliers) * (listing_cycles + vectors * vector_cycles) <
      saved * static_cast<double>(sampled)) {
    return {paired_centre, true, subtract_centre<Paired>(job, paired_centre)};
  }
  return {single_centre, false, subtract_centre<Single>(job, single_centre)};
}

template <class Dot, int Panels>
void add_outlier_panels(std::span<const Outlier> outliers, const WordProduct& product, Index first) {
  // These widen the first or the second pair of each quad.
  alignas(16) static constexpr std::int8_t picks[2][16] = {
      {0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1},
      {2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1}};
  const Index b_next = product.b_next;
  const Index c_pitch = product.c_pitch;
  const std::int32_t* first_b = product.b + first * b_next;
  std::int32_t* first_c = product.c + first * panel;
  for (const Outlier& outlier : outliers) {
    const Words pick = hn::BitCast(word_tag, hn::LoadDup128(hn::ScalableTag<std::int8_t>(), picks[outlier.pair() & 1]));
    const Words values = broadcast_word(outlier.values.data());
    const std::int32_t* b = first_b + outlier.pair() / 2 * panel;
    std::int32_t* c = first_c + outlier.row() * c_pitch;
    FERRULE_UNROLL
    for (int v = 0; v < Panels * panel_vectors; ++v) {
      const Words weights = load(b + v / panel_vectors * b_next + v % panel_vectors * lanes);
      store(Dot::add(load(c + v * lanes), hn::TableLookupBytesOr0(weights, pick), values), c + v * lanes);
    }
  }
}

template <class Dot>
void add_outliers(std::span<const Outlier> outliers, const WordProduct& product) {
  static constexpr std::array functions = {add_outlier_panels<Dot, 1>, add_outlier_panels<Dot, 2>,
                                           add_outlier_panels<Dot, 3>, add_outlier_panels<Dot, 4>};
  for (Index first = 0; first < product.count; first += 4) {
    functions[std::min<Index>(product.count - first, 4) - 1](outliers, product, first);
  }
}

inline void scale_words(const std::int32_t* from, std::int32_t shift, std::int32_t factor, std::int32_t* to,
                        Index count) {
  for (Index i = 0; i < count; i += lanes)
    store((load(from + i) + hn::Set(word_tag, shift)) * hn::Set(word_tag, factor), to + i);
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
