#include "backends/cpu/kernels/paired_weights.hpp"

#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/copy.hpp"
#include "backends/cpu/simd/paired_routines.hpp"

namespace ferrule::cpu {
namespace {

// Beside its column's root mean square, a weight below the first counts as none. One below the second does so too if
// the column has more of them than chance would give it.
constexpr float absent = 0x1p-20F;
constexpr float tiny = 0x1p-8F;

class Survey {
 public:
  Survey(const Routines& simd, const RightSide& weights, Index depth, Index columns)
      : simd_(simd), weights_(weights), depth_(depth), columns_(columns / simd.panel * simd.panel) {}

  PairedWeights take() {
    PairedWeights found;
    if (are_whole() || !measure()) return found;
    std::vector<float> ordered = normalisers_;
    const auto live = std::erase(ordered, 0.0F) < normalisers_.size() ? std::ssize(ordered) : 0;
    if (live == 0) return found;
    std::ranges::nth_element(ordered, ordered.begin() + live / 2);
    found.unit = 1 / ordered[live / 2];
    found.step_weights = step_weights(static_cast<float>(live));
    const auto depth = static_cast<float>(depth_);
    // Whole columns of large terms would swell the running sums.
    found.is_usable = found.unit > 0x1p-30F && found.unit < 0x1p30F && std::ranges::max(excess_squares_) < 64 * depth &&
                      std::reduce(found.step_weights.begin(), found.step_weights.end()) > depth / 4;
    found.is_scaled.assign(columns_ / simd_.panel, false);
    for (Index first = 0; first < columns_; first += simd_.panel) add_panel(first, found);
    return found;
  }

 private:
  const float* panel_at(Index column) {
    if (weights_.dtype == DType::f32) return weights_.at(column * depth_);
    widened_.resize(depth_ * simd_.panel);
    convert(simd_, weights_.at(column * depth_), weights_.dtype, widened_.data(), DType::f32, std::ssize(widened_));
    return widened_.data();
  }

  /// Sums of whole numbers are expected to be exact, up to the last that a float holds.
  bool are_whole() {
    return std::ranges::all_of(std::span(panel_at(0), depth_ * simd_.panel),
                               [](float x) { return x == std::trunc(x); });
  }

  /// Finds for each column the power of two that brings its root mean square near 1, or 0 if it is all zeros.
  bool normalise(const float* panel, float* normalisers) const {
    std::array<float, 64> squares{};
    std::fill_n(normalisers, simd_.panel, 1.0F);
    // The squares of a column that training has left for dead underflow, so it is magnified and tried again.
    for (int attempt = 0; attempt < 4; ++attempt) {
      simd_.paired->square_panel(panel, depth_, normalisers, squares.data());
      const auto is_faint = [](float sum) { return sum < 0x1p-80F; };
      if (attempt == 3 || std::none_of(squares.begin(), squares.begin() + simd_.panel, is_faint)) break;
      for (Index i = 0; i < simd_.panel; ++i) normalisers[i] *= is_faint(squares[i]) ? 0x1p30F : 1;
    }
    for (Index i = 0; i < simd_.panel; ++i) {
      if (!(squares[i] < 0x1p80F)) return false;
      const int exponent = squares[i] == 0 ? 0 : (std::ilogb(squares[i] / static_cast<float>(depth_)) + 1) >> 1;
      normalisers[i] = squares[i] == 0 ? 0 : std::min(std::ldexp(normalisers[i], -exponent), 0x1p96F);
    }
    return true;
  }

  bool measure() {
    for (auto* each : {&normalisers_, &excess_, &excess_squares_, &tiny_counts_}) each->assign(columns_, 0);
    step_squares_.assign(depth_ * simd_.lanes, 0);
    step_least_.assign(depth_ * simd_.lanes, 1);
    std::vector<float> pedestals(simd_.panel);
    for (Index first = 0; first < columns_; first += simd_.panel) {
      const float* panel = panel_at(first);
      if (!normalise(panel, &normalisers_[first])) return false;
      for (Index i = 0; i < simd_.panel; ++i) pedestals[i] = normalisers_[first + i] == 0 ? 1 : 0;
      simd_.paired->measure_panel(panel, depth_,
                                  {&normalisers_[first], &excess_[first], &excess_squares_[first], &tiny_counts_[first],
                                   tiny, step_squares_.data(), step_least_.data(), pedestals.data()});
    }
    return true;
  }

  std::vector<float> step_weights(float live_columns) {
    std::vector<float> weights(depth_);
    Index faint_steps = 0;
    for (Index k = 0; k < depth_; ++k) {
      const std::span squares(&step_squares_[k * simd_.lanes], simd_.lanes);
      weights[k] = std::reduce(squares.begin(), squares.end()) / live_columns;
      faint_steps += weights[k] < tiny ? 1 : 0;
      if (std::ranges::min(std::span(&step_least_[k * simd_.lanes], simd_.lanes)) < absent * absent) weights[k] = 0;
    }
    const Index by_chance = faint_steps + depth_ / 32 + 4;
    for (Index first = 0; first < columns_; first += simd_.panel) {
      const float* panel = nullptr;
      for (Index i = 0; i < simd_.panel; ++i) {
        const float normaliser = normalisers_[first + i];
        if (normaliser == 0 || tiny_counts_[first + i] <= static_cast<float>(by_chance)) continue;
        if (panel == nullptr) panel = panel_at(first);
        for (Index k = 0; k < depth_; ++k) {
          if (std::abs(panel[k * simd_.panel + i]) * normaliser < tiny) weights[k] = 0;
        }
      }
    }
    return weights;
  }

  /// A panel is used as it lies if all its columns are near enough to the unit.
  void add_panel(Index first, PairedWeights& found) const {
    const std::span normalisers(&normalisers_[first], simd_.panel);
    const bool is_scaled = std::ranges::any_of(normalisers, [&](float normaliser) {
      return normaliser != 0 && (normaliser * found.unit > 2 || normaliser * found.unit < 0.5F);
    });
    found.is_scaled[first / simd_.panel] = is_scaled;
    for (Index i = 0; i < simd_.panel; ++i) {
      const bool is_live = normalisers[i] != 0;
      const float factor = is_scaled && is_live ? normalisers[i] * found.unit : 1;
      const float ratio = is_live ? factor / normalisers[i] : 0;
      found.factors.push_back(factor);
      found.scales.push_back(is_live ? 1 / factor : 0);
      found.excess.push_back(excess_[first + i] * ratio * ratio);
    }
  }

  const Routines& simd_;
  const RightSide& weights_;
  Index depth_;
  Index columns_;
  std::vector<float> widened_;
  // For each column.
  std::vector<float> normalisers_;
  std::vector<float> excess_;
  std::vector<float> excess_squares_;
  std::vector<float> tiny_counts_;
  // For each step and lane.
  std::vector<float> step_squares_;
  std::vector<float> step_least_;
};

}  // namespace

PairedWeights survey_for_pairs(const Routines& simd, const RightSide& weights, Index depth, Index columns) {
  return Survey(simd, weights, depth, columns).take();
}

}  // namespace ferrule::cpu
