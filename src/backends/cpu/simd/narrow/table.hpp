// Every narrow routine, for the instruction set that the including file names in HWY_BASELINE_TARGETS.
#pragma once

#include "backends/cpu/simd/narrow/bf16.hpp"
#include "backends/cpu/simd/narrow/bytes.hpp"
#include "backends/cpu/simd/narrow/centring.hpp"
#include "backends/cpu/simd/narrow/chain.hpp"
#include "backends/cpu/simd/narrow/depthwise.hpp"
#include "backends/cpu/simd/narrow/gemm.hpp"
#include "backends/cpu/simd/narrow/nibbles.hpp"
#include "backends/cpu/simd/narrow/winograd.hpp"

namespace ferrule::cpu::HWY_NAMESPACE {

template <class Quads, class Pairs>
constexpr NarrowRoutines make_narrow_routines(void (*multiply_bf16)(const Product&) = nullptr) {
  NarrowRoutines routines{
      .weight_offset = Quads::weight_offset,
      .takes_unsigned_rows = Quads::narrow_words == 0 && Quads::centre == 0,
      .quads = word_kernel<Quads>,
      .pairs = word_kernel<Pairs>,
      .multiply_bf16 = multiply_bf16,
      .scale_words = scale_words,
      .subtract_outer_product = subtract_outer_product,
      .round_rows = round_rows,
      .copy_rows = copy_rows<>,
      .pack_panel = pack_panel,
      .largest_codes = largest_codes<>,
      .chain = chain,
      .depthwise_floats = depthwise_codes<FloatFilter<Byte>, FloatFilter<std::int8_t>>,
      .winograd = {transform_integer_input, transform_integer_filters<Quads::weight_offset>, transform_integer_output},
      .split_digits = split_digits,
      .multiply_nibbles = multiply_nibbles<Quads>,
      .expand_nibbles = expand_nibbles};
  if constexpr (Quads::narrow_words > 0) {
    routines.paired_quads = word_kernel<typename Quads::Paired>;
    routines.centre_rows = centre_saturating_rows<Quads, typename Quads::Paired>;
    routines.add_outliers = add_outliers<Pairs>;
  } else {
    routines.centre_rows = centre_rows<Quads>;
  }
  if constexpr (std::is_same_v<Quads, ExtendedQuadDot>) {
    routines.depthwise_quads = depthwise_codes<QuadFilter<Quads, Byte>, QuadFilter<Quads, std::int8_t>>;
  }
  return routines;
}

/// One for each Extension up to the last that the instruction set can have.
inline constexpr std::array narrow_routines = {
    make_narrow_routines<QuadDot, PairDot>(),
#if HWY_TARGET != HWY_SSSE3
    make_narrow_routines<ExtendedQuadDot, ExtendedPairDot>(),
#endif
#if HWY_TARGET != HWY_SSSE3 && HWY_TARGET != HWY_AVX2
    make_narrow_routines<ExtendedQuadDot, ExtendedPairDot>(multiply<Bf16Pair>),
#endif
};

}  // namespace ferrule::cpu::HWY_NAMESPACE
