#include "ops/attention.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>

#include "backends/cpu/kernels/packing.hpp"
#include "backends/cpu/kernels/walk.hpp"

namespace ferrule::cpu {
namespace {

/// A task packs one head's keys and values, and then takes its queries a few at a time, so that the scores never
/// leave the cache. For as few queries as in decoding, packing would cost more than it saves, and is left out.
class AttentionKernel final : public CpuKernel {
 public:
  AttentionKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        scale_(static_cast<float>(step.op.as<Attention>()->scale)),
        undefined_(step.op.as<Attention>()->undefined),
        infinity_hides_(step.op.as<Attention>()->infinity_hides),
        hiding_level_(static_cast<float>(Attention::hiding_level(step.inputs[0].model_dtype))),
        query_(step.inputs[0].layout),
        key_(step.inputs[1].layout),
        value_(step.inputs[2].layout),
        output_(step.outputs[0].layout),
        keys_(key_.shape[2]),
        depth_(key_.shape[3]),
        width_(value_.shape[3]),
        score_pitch_(round_up(keys_, line_floats) | line_floats),
        batch_rows_(std::clamp<Index>(device.caches.first / 8 / score_pitch_ / tile_rows * tile_rows, 2 * tile_rows,
                                      most_batch_rows)) {
    const Shape& shape = output_.shape;
    if (step.has_input(3)) mask_ = broadcast(step.inputs[3].layout, {shape[0], shape[1], shape[2], keys_});
    if (mask_ && step.has_input(4)) visible_ = broadcast(step.inputs[4].layout, mask_->shape);
    heads_ = shape[0] * shape[1];
    const Index parts = threads_ == 1 ? 1 : divide_up(4 * Index{threads_}, heads_);
    queries_ = Pieces::of(shape[2], std::max<Index>(divide_up(shape[2], parts), 24), tile_rows);
    constexpr Index few_queries = 4;
    has_lines_ = has_form(key_, Form::lines) && has_form(value_, Form::lines);
    if (shape[2] <= few_queries && has_lines_) {
      value_offsets_.resize(keys_);
      Walk(value_, 1U << 2U).list(0, value_offsets_);
    } else {
      values_at_ = round_up(keys_, simd_->panel) * depth_;
      scores_at_ = round_up(values_at_ + round_up(width_, simd_->panel) * keys_, line_floats);
    }
    mask_at_ = scores_at_ + batch_rows_ * score_pitch_;
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    call.pool->run(heads_ * queries_.count, [&](Index task, int thread) {
      float* own = call.own_scratch(thread);
      const Index head = task / queries_.count;
      if (!value_offsets_.empty()) return attend_unpacked(call, head, own);
      const Index keys = has_mask_rows() ? keys_ : keys_in_reach(call, head, 0, 1);
      pack_panels(*simd_, {call.input(1) + offset(key_, head), key_.strides[3], key_.strides[2]}, depth_, keys, own,
                  depth_ * simd_->panel);
      pack_panels(*simd_, {call.input(2) + offset(value_, head), value_.strides[2], value_.strides[3]}, keys, width_,
                  own + values_at_, keys_ * simd_->panel);
      const Index part = task % queries_.count;
      if (queries_.count == 1 && head + 1 < heads_) fetch_small_head(call, head + 1);
      const Pieces batches = Pieces::of(queries_.length(part), batch_rows_, tile_rows);
      for (Index i = 0; i < batches.count; ++i) {
        attend(call, head, queries_.begin(part) + batches.begin(i), batches.length(i), own);
      }
    });
  }

 private:
  static constexpr Index most_batch_rows = Index{8} * tile_rows;

  Index thread_floats() const { return thread_share(mask_at_ + keys_); }

  static Index offset(const Layout& layout, Index head, Index row = 0) {
    return head / layout.shape[1] * layout.strides[0] + head % layout.shape[1] * layout.strides[1] +
           row * layout.strides[2];
  }

  /// The rows of a head lie too far apart for the processor to foresee them, and a small one does little else.
  void fetch_small_head(const Call& call, Index head) const {
    if (keys_ > 64 || queries_.total > 64 || !has_lines_) return;
    std::size_t input = 0;
    for (const Layout* layout : {&query_, &key_, &value_}) {
      const float* row = call.input(input++) + offset(*layout, head);
      for (Index i = 0; i < layout->shape[2]; ++i, row += layout->strides[2]) {
        for (Index at = 0; at < layout->shape[3]; at += line_floats) __builtin_prefetch(row + at, 0, 2);
      }
    }
  }

  bool has_mask_rows() const { return mask_ && mask_->strides[2] != 0; }

  /// How many keys the `rows` queries from `first` on need read, in whole runs.
  Index keys_in_reach(const Call& call, Index head, Index first, Index rows) const {
    constexpr Index run = 8;
    if (!mask_ || mask_->strides[3] != 1) return keys_;
    Index most = 0;
    for (Index row = first + (has_mask_rows() ? rows : 1); row-- > first && most < keys_;) {
      const float* line = call.input(3) + offset(*mask_, head, row);
      const auto hides = [&](Index begin, Index count) {
        return std::count_if(line + begin, line + begin + count, [&](float x) { return x <= hiding_level_; }) == count;
      };
      Index end = keys_ - keys_ % run;
      if (!hides(end, keys_ - end)) return keys_;
      while (end > 0 && hides(end - run, run)) end -= run;
      most = std::max(most, end > 0 ? end : keys_);
    }
    return most;
  }

  const float* mask_line(const Call& call, Index head, Index row, float* spare) const {
    if (!mask_) return nullptr;
    const float* line = call.input(3) + offset(*mask_, head, row);
    if (stride_along(*mask_, 3) == 1) return line;
    simd_->copy({line, 0, mask_->strides[3]}, {spare}, 1, keys_);
    return spare;
  }

  /// The score of a hidden key is to be the mask alone.
  void clear_hidden(const Call& call, Index head, Index row, Index keys, float* scores) const {
    const auto* visible = static_cast<const std::uint8_t*>(call.reads[4]) + offset(*visible_, head, row);
    const Index step = visible_->strides[3];
    for (Index key = 0; key < keys; ++key) scores[key] = visible[key * step] != 0 ? scores[key] : 0;
  }

  static void clear_masked(const float* mask, Index keys, float* scores) {
    for (Index key = 0; key < keys; ++key) scores[key] = mask[key] == -HUGE_VALF ? 0 : scores[key];
  }

  /// Whether every score is minus infinity, by its mask or by itself.
  bool is_hidden(const float* scores, const float* mask, Index keys) const {
    for (Index key = 0; key < keys; ++key) {
      if (scores[key] * scale_ + (mask != nullptr ? mask[key] : 0) != -HUGE_VALF) return false;
    }
    return true;
  }

  /// Turns the scores of some queries into the weights of the values.
  void weigh(const Call& call, Index head, Index first, Index rows, Index keys, float* scores, float* own) const {
    using enum Attention::Undefined;
    // A mask that is no line has room for one row.
    const Index together = mask_ && stride_along(*mask_, 3) != 1 ? 1 : rows;
    for (const Index last = first + rows; first < last; first += together, scores += together * score_pitch_) {
      const Grid<const float> mask{mask_line(call, head, first, own + mask_at_), mask_ ? mask_->strides[2] : 0};
      std::bitset<most_batch_rows> gives_zeros;
      for (Index row = 0; row < together; ++row) {
        float* line = scores + row * score_pitch_;
        const float* added = mask_ ? mask.data + row * mask.row : nullptr;
        if (visible_) clear_hidden(call, head, first + row, keys, line);
        if (infinity_hides_ && mask_) clear_masked(added, keys, line);
        gives_zeros[row] = undefined_ == zeros || (undefined_ == zeros_if_hidden && is_hidden(line, added, keys));
      }
      simd_->softmax({scores, score_pitch_}, {scores, score_pitch_}, together, {keys, scale_, mask});
      for (Index row = 0; row < together; ++row) {
        if (gives_zeros[row] && std::isnan(scores[row * score_pitch_]))
          std::fill_n(scores + row * score_pitch_, keys, 0.0F);
      }
    }
  }

  void attend_unpacked(const Call& call, Index head, float* own) const {
    for (Index row = 0; row < queries_.total; ++row) {
      const Index keys = keys_in_reach(call, head, row, 1);
      simd_->dot_rows(call.input(0) + offset(query_, head, row), {call.input(1) + offset(key_, head), key_.strides[2]},
                      keys, depth_, own);
      weigh(call, head, row, 1, keys, own, own);
      simd_->combine({.from = call.input(2) + offset(value_, head),
                      .offsets = std::span(value_offsets_).first(keys),
                      .weights = own,
                      .to = call.output() + offset(output_, head, row),
                      .width = width_});
    }
  }

  void attend(const Call& call, Index head, Index first, Index rows, float* own) const {
    const Index keys = keys_in_reach(call, head, first, rows);
    float* scores = own + scores_at_;
    simd_->multiply({.rows = rows,
                     .columns = round_up(keys, simd_->lanes),
                     .depth = depth_,
                     .a = call.input(0) + offset(query_, head, first),
                     .a_pitch = query_.strides[2],
                     .b = own,
                     .panel_stride = depth_ * simd_->panel,
                     .c = scores,
                     .c_pitch = score_pitch_});
    weigh(call, head, first, rows, keys, scores, own);
    simd_->multiply({.rows = rows,
                     .columns = width_,
                     .depth = keys,
                     .a = scores,
                     .a_pitch = score_pitch_,
                     .b = own + values_at_,
                     .panel_stride = keys_ * simd_->panel,
                     .c = call.output() + offset(output_, head, first),
                     .c_pitch = output_.strides[2]});
  }

  const Routines* simd_;
  int threads_;
  float scale_;
  Attention::Undefined undefined_;
  bool infinity_hides_;
  float hiding_level_;
  Layout query_;
  Layout key_;
  Layout value_;
  Layout output_;
  std::optional<Layout> mask_;
  std::optional<Layout> visible_;
  Index keys_;
  Index depth_;
  Index width_;
  Index score_pitch_;
  Index batch_rows_;
  Index heads_ = 0;
  bool has_lines_ = false;
  Pieces queries_;
  /// Where each value starts. Empty if they are packed.
  Integers value_offsets_;
  // Places in a thread's scratch memory, which starts with the packed keys.
  Index values_at_ = 0;
  Index scores_at_ = 0;
  Index mask_at_ = 0;
};

std::optional<Needs> needs(const Step& step) {
  if (!computes_floats(step)) return std::nullopt;
  const Need any = floats_in(Form::strided);
  return Needs{.inputs = {floats_in(Form::lines), any, any, any, {}}, .outputs = {floats_in(Form::lines)}};
}

}  // namespace

const Family attention_family{Attention::name, needs, sole_candidate<AttentionKernel>};

}  // namespace ferrule::cpu
