#include "backends/cpu/kernels/winograd_guard.hpp"

#include <bit>
#include <cmath>

#include "base/hash.hpp"

namespace ferrule::cpu {
namespace {

/// Levels are the bits of magnitudes, so this is a factor of 16.
constexpr std::int32_t level_spread = 4 << 23;
/// With inputs and weights below these, no transform overflows.
constexpr auto huge_level = std::bit_cast<std::int32_t>(0x1p56F);
constexpr float huge_weight = 0x1p24F;

/// The lowest level that counts as near to `top`. A zero is near to nothing else.
constexpr std::int32_t least_near(std::int32_t top) { return std::max(top - level_spread, std::min(top, 1)); }

/// The first `filters` of one panel of packed weights.
bool is_dense(const float* packed, Index panel, Index filters, Index channels, Index taps) {
  std::vector<std::int32_t> in_tap(taps * panel);
  std::vector<std::int32_t> in_channel(channels * panel);
  std::int32_t ordinary = 1;
  for (Index first = 0; first < channels; first += FilterSweep::channel_block) {
    for (Index tap = 0; tap < taps; ++tap) {
      for (Index channel = first; channel < std::min(first + FilterSweep::channel_block, channels); ++channel) {
        // In fours, which the compiler turns into vectors.
        for (Index at = 0; at < panel; at += 4, packed += 4) {
          std::array<std::int32_t, 4> live{};
          for (Index i = 0; i < 4; ++i) live[i] = static_cast<std::int32_t>(packed[i] != 0);
          for (Index i = 0; i < 4; ++i) ordinary &= static_cast<std::int32_t>(std::abs(packed[i]) < huge_weight);
          for (Index i = 0; i < 4; ++i) in_tap[tap * panel + at + i] += live[i];
          for (Index i = 0; i < 4; ++i) in_channel[channel * panel + at + i] += live[i];
        }
      }
    }
  }
  for (Index filter = 0; filter < filters; ++filter) {
    Index live = 0;
    bool has_gap = false;
    for (Index tap = 0; tap < taps; ++tap) {
      live += in_tap[tap * panel + filter];
      has_gap = has_gap || in_tap[tap * panel + filter] == 0;
    }
    for (Index channel = 0; channel < channels; ++channel)
      has_gap = has_gap || in_channel[channel * panel + filter] == 0;
    if (live > 0 && (has_gap || 4 * live < 3 * taps * channels)) return false;
  }
  return ordinary != 0;
}

Index span_of_tile(const WindowAxis& axis, const TiledAxis& tiles) {
  return (tiles.scheme->outputs - 1) * axis.stride + axis.kernel;
}

/// Whether the window of each of `outputs` results has a pixel inside the image.
bool all_touch(const Reach& inputs, Index outputs, Index stride, Index window) {
  return inputs.first < window && (outputs - 1) * stride < inputs.last;
}

Device alone(Device device) {
  device.threads = 1;
  return device;
}

}  // namespace

std::shared_ptr<const FilterSurvey> survey_filters(const Step& step, const Device& device) {
  const auto take = [&] {
    const MatrixSource source = filters_of(step);
    const auto survey = std::make_shared<FilterSurvey>(FilterSurvey{PackedWeights(step, device, {source}), true});
    const Index panel = device.simd->panel;
    for (Index first = 0; first < source.columns && survey->is_dense; first += panel) {
      survey->is_dense = is_dense(survey->weights.data() + first * source.depth(), panel,
                                  std::min(panel, source.columns - first), source.channels, std::ssize(source.taps));
    }
    return WeightCache::Entry{survey};
  };
  return std::static_pointer_cast<const FilterSurvey>(
      device.weights->get(hash_text("survey", step.inputs[1].constant.id()), take));
}

TileGuard::TileGuard(const Step& step, const Device& device, const WinogradPlan& plan)
    : simd_(device.simd),
      plan_(plan),
      survey_(survey_filters(step, device)),
      axes_(axes_of(step)),
      input_(step.inputs[0].layout),
      window_rows_(axes_[0].kernel * plan.rows.stride / axes_[0].stride),
      window_columns_(axes_[1].kernel * plan.columns.stride / axes_[1].stride),
      patch_rows_(span_of_tile(axes_[0], plan.down)),
      patch_columns_(span_of_tile(axes_[1], plan.across)),
      patch_pitch_(input_.shape[1] + (input_.shape[1] % 256 == 0 ? line_floats : 0)),
      blocking_(alone(device), 1, tile_rows, plan.groups.total, input_.shape[1] * axes_[0].kernel * axes_[1].kernel) {
  Integers taps;
  for (Index y = 0; y < axes_[0].kernel; ++y) {
    for (Index x = 0; x < axes_[1].kernel; ++x) taps.push_back((y * patch_columns_ + x) * patch_pitch_);
  }
  depth_offsets_ = depth_offsets(input_.shape[1], 1, taps);
}

void TileGuard::inspect(const float* image, Index pitch, const Run& run, std::uint8_t* doubtful, float* spare) const {
  const Footprint read = inputs_of(plan_, run);
  const Footprint written = outputs_of(plan_, run);
  auto* const levels = reinterpret_cast<std::int32_t*>(spare);
  const auto [lowest, top] = simd_->measure_levels(
      {image + (read.corner + read.down.first * read.line) * pitch, read.line * pitch, plan_.columns.dilation * pitch},
      {levels + read.down.first * read.across.count + read.across.first, read.across.count},
      read.down.last - read.down.first, read.length(), plan_.depths.total);
  const bool is_even = top < huge_level && lowest >= least_near(top) &&
                       all_touch(read.down, written.down.last, plan_.rows.stride, window_rows_) &&
                       all_touch(read.across, written.length(), plan_.columns.stride, window_columns_);
  const Index outputs = plan_.across.scheme->outputs;
  for (Index tile = 0; tile < run.count; ++tile) {
    doubtful[tile] = static_cast<std::uint8_t>(
        !is_even && is_doubtful(levels, read, tile * outputs * plan_.columns.stride, run.across->inputs,
                                written.down.last, std::min(outputs, written.length() - tile * outputs)));
  }
}

/// The tile reads `inputs` of the run's columns from `start` on, and has `rows` by `columns` results.
bool TileGuard::is_doubtful(const std::int32_t* levels, const Footprint& read, Index start, Index inputs, Index rows,
                            Index columns) const {
  // Visits the levels of a rectangle's pixels inside the image, until `is_enough` says so.
  const auto visit = [&](Index y, Index height, Index x, Index width, const auto& is_enough) {
    const Index last_column = std::min(x + width, read.across.last);
    for (Index row = std::max(y, read.down.first); row < std::min(y + height, read.down.last); ++row) {
      for (Index column = std::max(x, read.across.first); column < last_column; ++column) {
        if (is_enough(levels[row * read.across.count + column])) return true;
      }
    }
    return false;
  };
  std::int32_t top = 0;
  if (visit(0, read.down.count, start, inputs,
            [&](std::int32_t level) { return (top = std::max(top, level)) >= huge_level; })) {
    return true;
  }
  if (top == 0) return false;
  const std::int32_t near = least_near(top);
  for (Index y = 0; y < rows; ++y) {
    for (Index x = 0; x < columns; ++x) {
      int found = 0;
      const auto is_second = [&](std::int32_t level) { return level >= near && ++found == 2; };
      if (!visit(y * plan_.rows.stride, window_rows_, start + x * plan_.columns.stride, window_columns_, is_second))
        return true;
    }
  }
  return false;
}

void TileGuard::recompute(const Call& call, const Epilogue& epilogue, const std::uint8_t* doubtful,
                          float* scratch) const {
  if (simd_->count_set(doubtful, plan_.blocks.total) == 0) return;
  call.pool->split(
      plan_.blocks.total, std::ssize(depth_offsets_) * plan_.groups.total, [&](Index first, Index last, int thread) {
        for (Index tile = first; tile < last; ++tile) {
          if (doubtful[tile] == 0) continue;
          for_runs(plan_, 0, tile, tile + 1, 1,
                   [&](const Run& run) { recompute_tile(call, epilogue, run, scratch + thread * thread_floats()); });
        }
      });
}

void TileGuard::gather_patch(const float* input, const Run& tile, float* patch) const {
  const Reach down(axes_[0], axes_[0].input, tile.y * axes_[0].stride - axes_[0].pad_begin, patch_rows_);
  const Reach across(axes_[1], axes_[1].input, tile.x * axes_[1].stride - axes_[1].pad_begin, patch_columns_);
  if ((down.last - down.first) * (across.last - across.first) < patch_rows_ * patch_columns_) {
    std::fill_n(patch, patch_rows_ * patch_columns_ * patch_pitch_, 0.0F);
  }
  const Strides& strides = input_.strides;
  input += tile.image * strides[0] + (across.start + across.first * axes_[1].dilation) * strides[3];
  for (Index y = down.first; y < down.last; ++y) {
    simd_->copy({input + (down.start + y * axes_[0].dilation) * strides[2], axes_[1].dilation * strides[3], strides[1]},
                {patch + (y * patch_columns_ + across.first) * patch_pitch_, patch_pitch_}, across.last - across.first,
                input_.shape[1]);
  }
}

void TileGuard::recompute_tile(const Call& call, const Epilogue& epilogue, const Run& tile, float* patch) const {
  const Footprint written = outputs_of(plan_, tile);
  constexpr std::size_t most_outputs = std::size_t{most_scheme_outputs} * most_scheme_outputs;
  std::array<Index, most_outputs> windows{};
  std::array<Index, most_outputs> pixels{};
  Index count = 0;
  for (Index y = 0; y < written.down.last; ++y) {
    for (Index x = 0; x < written.length(); ++x, ++count) {
      windows[count] = (y * axes_[0].stride * patch_columns_ + x * axes_[1].stride) * patch_pitch_;
      pixels[count] = written.corner + y * written.line + x * axes_[1].dilation;
    }
  }
  if (count == 0) return;
  gather_patch(call.input(0), tile, patch);
  const auto weights_of = [&](Index task) {
    return survey_->weights.data() + blocking_.packed_offset(blocking_.block(task));
  };
  for (Index task = 0; task < blocking_.tasks(); ++task) {
    const Blocking::Block block = blocking_.block(task);
    const Finish finish = epilogue.finish(call).at(0, block.column);
    blocking_.multiply({.rows = count,
                        .columns = block.columns,
                        .a = patch,
                        .row_offsets = windows.data(),
                        .depth_offsets = depth_offsets_.data(),
                        .b = weights_of(task),
                        .c = call.output() + block.column,
                        .c_pitch = epilogue.pitch(),
                        .c_rows = pixels.data(),
                        .finish = &finish},
                       weights_of(task + 1));
  }
  for (Index y = 0; y < written.down.last && axes_[1].dilation == 1; ++y) {
    epilogue.complete(call, written.corner + y * written.line, written.length(), 0, plan_.groups.total);
  }
}

}  // namespace ferrule::cpu
