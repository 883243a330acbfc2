// TopK of floats. A line is scanned in vectors for values that beat the worst of the best k so far.
#include <algorithm>
#include <array>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/keys.hpp"
#include "ops/select.hpp"

namespace ferrule::cpu {
namespace {

constexpr Index scan_block = 256;

class TopKKernel final : public CpuKernel {
 public:
  TopKKernel(const Step& step, const Device& device) : simd_(device.simd), largest_(step.op.as<TopK>()->largest) {
    const Shape& shape = step.inputs[0].shape();
    const int axis = normalise_axis(step.op.as<TopK>()->axis, shape.rank());
    length_ = shape[axis];
    lines_ = shape.count() / length_;
    inner_ = extent_product(shape, axis + 1, shape.rank());
    wanted_ = step.outputs[0].shape()[axis];
    share_ = thread_share(2 * std::min(length_, 2 * wanted_ + scan_block));
    shares_ = lines_ == 1 ? 1 : device.threads;
  }

  std::int64_t scratch_bytes() const override { return shares_ * share_ * static_cast<Index>(sizeof(float)); }

  void run(const Call& call) const override {
    call.pool->split(lines_, length_, [&](Index line, Index last, int thread) {
      auto* keys = reinterpret_cast<Key*>(call.scratch + thread % shares_ * share_);
      for (; line < last; ++line) {
        const float* values = call.input(0) + line / inner_ * length_ * inner_ + line % inner_;
        rank(values, keys);
        for (Index i = 0; i < wanted_; ++i) {
          const Index at = (line / inner_ * wanted_ + i) * inner_ + line % inner_;
          call.output()[at] = values[place_of(keys[i]) * inner_];
          static_cast<Index*>(call.writes[1])[at] = place_of(keys[i]);
        }
      }
    });
  }

 private:
  /// Without branches, which would be guessed wrong.
  void insert(Key key, Key* keys, Index& count) const {
    for (Key& kept : std::span(keys, count)) {
      const Key change = (kept ^ key) & -Key{key > kept};
      kept ^= change;
      key ^= change;
    }
    if (count < wanted_) keys[count++] = key;
  }

  /// Leaves the best in `keys`, in order.
  void rank(const float* values, Key* keys) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const Key flip = largest_ ? 0 : ~Key{0} << 32;
    // Values in [low, high] are no better than k earlier ones.
    float low = infinity;
    float high = -infinity;
    Index count = 0;
    const auto keep_the_best = [&] {
      if (count > wanted_) std::nth_element(keys, keys + wanted_ - 1, keys + count, std::greater());
      count = wanted_;
      const float worst = value_of(keys[wanted_ - 1] ^ flip);
      low = largest_ ? -infinity : worst;
      high = largest_ ? worst : infinity;
    };
    std::array<float, scan_block> gathered;
    std::array<std::int32_t, scan_block> positions;
    // So few are kept in order, which gives a bound at once. The blocks start short, while that is still low.
    const bool inserts = wanted_ <= 16;
    for (Index first = 0, size = 0; first < length_; first += size) {
      size = std::min(inserts ? std::clamp<Index>(first, 16, scan_block) : scan_block, length_ - first);
      for (Index i = 0; i < size && inner_ > 1; ++i) gathered[i] = values[(first + i) * inner_];
      const float* block = inner_ > 1 ? gathered.data() : values + first;
      const Index found = simd_->find_outside(block, size, low, high, positions.data());
      for (const std::int32_t i : std::span(positions.data(), found)) {
        const Key key = key_of(block[i], first + i) ^ flip;
        inserts ? insert(key, keys, count) : void(keys[count++] = key);
      }
      if (inserts ? count == wanted_ : count > 2 * wanted_) keep_the_best();
    }
    if (inserts) return;
    if (count > wanted_) keep_the_best();
    std::sort(keys, keys + wanted_, std::greater());
  }

  const Routines* simd_;
  bool largest_;
  Index length_ = 0;
  Index lines_ = 0;
  Index inner_ = 1;
  Index wanted_ = 0;
  Index share_ = 0;
  Index shares_ = 1;
};

std::optional<Needs> needs(const Step& step) {
  if (!computes_floats(step) || step.inputs[0].shape().count() > INT32_MAX) return std::nullopt;
  const Need floats = floats_in(Form::dense);
  return Needs{.inputs = {floats, {.form = Form::packed}}, .outputs = {floats, {.form = Form::dense}}};
}

}  // namespace

const Family top_k_family{TopK::name, needs, sole_candidate<TopKKernel>};

}  // namespace ferrule::cpu
