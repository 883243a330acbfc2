// Every routine, for the instruction set that the including file names in HWY_BASELINE_TARGETS.
#pragma once

#include "backends/cpu/simd/boxes.hpp"
#include "backends/cpu/simd/columns.hpp"
#include "backends/cpu/simd/copies.hpp"
#include "backends/cpu/simd/groups.hpp"
#include "backends/cpu/simd/lines.hpp"
#include "backends/cpu/simd/maps.hpp"
#include "backends/cpu/simd/paired.hpp"
#include "backends/cpu/simd/product.hpp"
#include "backends/cpu/simd/search.hpp"
#include "backends/cpu/simd/small_product.hpp"
#include "backends/cpu/simd/windows.hpp"
#include "backends/cpu/simd/winograd.hpp"

namespace ferrule::cpu::HWY_NAMESPACE {

constexpr Routines make_routines() {
  return {.lanes = lanes,
          .panel = panel,
          .turn = turn,
          .multiply = multiply<float>,
          .multiply_halves = multiply_halves,
          .multiply_series = multiply_series,
          .accumulate = accumulate,
          .finish = finish_matrix,
          .schemes = schemes,
          .depthwise = depthwise,
          .grouped = grouped,
          .combine = combine,
          .fold_line = fold_line,
          .fold_rows = fold_rows,
          .find_best_rows = find_best_rows,
          .sum_columns = sum_columns,
          .accumulate_row = accumulate_row,
          .dot_rows = dot_rows,
          .copy = copy_matrix,
          .transpose_bytes = transpose_bytes,
          .resample_line = resample_line,
          .softmax = softmax,
          .normalise = normalise,
          .scale_rows = scale_rows,
          .map_for = map_for,
          .comparison_for = comparison_for,
          .conversion_for = conversion_for,
          .cube = cube,
          .quantise = quantise<true>,
          .unscale = quantise<false>,
          .dequantise = dequantise,
          .damp = damp,
          .find_between = find_by_range<true>,
          .find_outside = find_by_range<false>,
          .find_set = find_set,
          .count_set = count_set,
          .measure_levels = measure_levels,
          .any_overlap = any_overlap,
          .paired = &paired_routines};
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
