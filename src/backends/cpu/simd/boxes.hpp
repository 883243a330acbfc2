// The inner loop of non-maximum suppression.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

inline bool any_overlap(const OverlapTest& test) {
  const auto [x1, y1, x2, y2] = test.box;
  const Vector margin = all(test.margin);
  const Vector threshold = all(test.threshold);
  for (Index i = 0; i < test.count; i += lanes) {
    const auto column = [&](Index index) { return load(test.rivals + index * test.pitch + i); };
    const auto is_rival = hn::And(column(5) == all(test.group), hn::FirstN(tag, std::min(test.count - i, lanes)));
    if (hn::AllFalse(tag, is_rival)) continue;
    const Vector width = at_most(all(x2), column(2)) - at_least(all(x1), column(0)) + margin;
    const Vector height = at_most(all(y2), column(3)) - at_least(all(y1), column(1)) + margin;
    // The selection keeps the product from being fused into the sum, which would round otherwise than the reference.
    const auto meet = hn::And(width > all(0), height > all(0));
    const Vector shared = hn::IfThenElseZero(meet, width * height);
    const Vector iou = hn::IfThenElseZero(meet, shared / (all(test.area) + column(4) - shared));
    if (!hn::AllFalse(tag, hn::And(is_rival, test.inclusive ? iou >= threshold : iou > threshold))) return true;
  }
  return false;
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
