#include "backends/cpu/kernels/paired.hpp"

#include <bit>
#include <utility>

#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/epilogue.hpp"
#include "backends/cpu/kernels/paired_weights.hpp"
#include "backends/cpu/simd/paired_routines.hpp"
#include "base/hash.hpp"

namespace ferrule::cpu {
namespace {

constexpr Index most_rows = 264;

/// A task packs its rows once, and takes its columns in bands. A band's sums stay in the second cache through all the
/// pieces of the depth, and the panels of one call stay in the first.
struct Blocks {
  Pieces rows;
  Pieces columns;
  Pieces depths;
  Index band = 0;
  Index panels_together = 1;
  double cycles = std::numeric_limits<double>::infinity();
};

Blocks blocks_of(const Device& device, Index rows, Index columns, Index depth) {
  const Index panel = device.simd->panel;
  // Wide panels make short pieces, each of which reads and writes the sums.
  const Index resident = device.caches.first / (panel < 64 ? 8 : 6);
  Blocks best{.depths = Pieces::of(depth, resident / panel, paired_steps)};
  if (best.depths.count == 1) best.panels_together = std::max<Index>(resident / panel / depth, 1);
  best.band = round_up(256, best.panels_together * panel);
  // Weights that stay in the second cache cost little to read again, and fewer rows leave them room.
  const Index tallest = columns * depth * 8 <= device.caches.second ? 48 : most_rows;
  const Index fewest = divide_up(rows, std::clamp<Index>((Index{1} << 20) / depth, 32, tallest));
  const Index most_parts = device.threads == 1 ? 1 : 4 * device.threads;
  const auto real = [](Index number) { return static_cast<double>(number); };
  for (Index down = fewest; down < fewest + most_parts; down += (down - fewest) / 4 + 1) {
    for (Index across = 1; across <= most_parts; across += across / 4 + 1) {
      const Pieces heights = Pieces::of(rows, round_up(divide_up(rows, down), paired_rows), paired_rows);
      const Pieces widths = Pieces::of(columns, round_up(divide_up(columns, across), panel), panel, panel);
      const double height = real(round_up(heights.longest(), paired_rows));
      const double vectors = real(divide_up(widths.longest(), device.simd->lanes));
      const double task = (height + 3) * vectors * (0.4 * real(depth) + 5 * real(best.depths.count) + 6) +
                          height * (0.5 * real(depth) + 60);
      const Index count = heights.count * widths.count;
      const double cycles = task * rounds_of(count, device.threads) + (count > 1 ? 3000 : 0);
      if (cycles < best.cycles) std::tie(best.rows, best.columns, best.cycles) = std::tie(heights, widths, cycles);
    }
  }
  return best;
}

/// Where each row of the left-hand side starts.
Walk left_rows_of(const Step& step) {
  const Layout& input = step.inputs[0].layout;
  if (!step.op.is<Conv>()) return {input, axes_before(input.shape.rank() - 1)};
  Walk rows;
  rows.append(input.shape[0], input.strides[0]);
  int axis = 2;
  for (const WindowAxis& window : axes_of(step)) rows.append(window.output, window.stride * input.strides[axis++]);
  return rows;
}

class PairedKernel final : public CpuKernel {
 public:
  PairedKernel(const Step& step, const Device& device, const Blocks& blocks, std::shared_ptr<const RightSide> weights,
               std::shared_ptr<const PairedWeights> survey)
      : simd_(device.simd),
        threads_(device.threads),
        epilogue_(step, step.op.is<Conv>() ? Form::pixels : Form::rows, bias_input, *simd_),
        left_rows_(left_rows_of(step)),
        blocks_(blocks),
        depth_(blocks.depths.total),
        piece_floats_(round_up(blocks.rows.longest(), paired_rows) * round_up(blocks.depths.size, paired_steps)),
        fetches_rows_(left_rows_.is_even() && left_rows_.step() >= depth_ && left_rows_.step() < 2 * depth_ &&
                      blocks.rows.size * depth_ * 16 <= device.caches.second),
        weights_(std::move(weights)),
        survey_(std::move(survey)) {}

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  std::span<const std::byte> weights() const override {
    return {static_cast<const std::byte*>(weights_->memory.get()), static_cast<std::size_t>(weights_->bytes)};
  }

  void run(const Call& call) const override {
    const Finish finish = epilogue_.finish(call);
    call.pool->run(blocks_.rows.count * blocks_.columns.count, [&](Index task, int thread) {
      run_task(call, finish, task / blocks_.columns.count, task % blocks_.columns.count, call.own_scratch(thread));
    });
  }

 private:
  /// The rows of a task: those that were packed, and those that are multiplied plainly.
  struct Rows {  // NOLINT(cppcoreguidelines-pro-type-member-init): only what was added is read
    Index first = 0;
    Index count = 0;
    Index paired_count = 0;
    Index plain_count = 0;
    /// The next task's rows, and how much of them to fetch for each weight.
    const float* next = nullptr;
    double next_share = 0;
    std::array<Index, most_rows> offsets;
    std::array<PairedRow, most_rows> paired;
    std::array<Index, most_rows> plain;
    std::array<Index, most_rows> plain_offsets;
  };

  Index panels_floats() const { return blocks_.panels_together * simd_->panel * blocks_.depths.size; }
  Index thread_floats() const { return thread_share(panels_floats() + blocks_.depths.count * piece_floats_); }

  /// The power of two that brings a row to the size of the weights. It is 0 for a row that is not to be paired: one
  /// that is not finite, that a few elements dominate, or that lies mostly where weights are missing.
  float factor_for(const RowMoments& moments) const {
    const auto depth = static_cast<float>(depth_);
    const float mean = moments.squares / depth;
    const bool suits = mean > 0x1p-50F && mean < 0x1p50F && 16 * moments.weighted_squares > moments.squares &&
                       moments.fourth_powers < std::min(128.0F, depth / 2) * mean * moments.squares;
    const int exponent = ((std::bit_cast<std::int32_t>(mean) >> 23) - 126) >> 1;
    return suits ? std::bit_cast<float>((127 - exponent) << 23) * survey_->unit : 0;
  }

  void pack_rows(const float* input, Rows& rows, float* packed) const {
    const PairedRoutines& routines = *simd_->paired;
    const Pieces& depths = blocks_.depths;
    const auto add = [&](const PairedRow& row, float factor) {
      const Index slot = rows.paired_count++;
      rows.paired[slot] = row;
      for (Index piece = 0; piece < depths.count; ++piece) {
        const Index length = depths.length(piece);
        const Index at = (slot & -paired_rows) * round_up(length, paired_steps) + slot % paired_rows * paired_steps;
        routines.pack_row(input + rows.offsets[row.number] + depths.begin(piece), length, factor,
                          packed + piece * piece_floats_ + at);
      }
    };
    // Several rows are measured first, so that each need not wait for its own sums.
    for (Index first = 0; first < rows.count; first += paired_rows) {
      const Index count = std::min<Index>(paired_rows, rows.count - first);
      std::array<RowMoments, paired_rows> moments;
      for (Index i = 0; i < count; ++i) {
        moments[i] = routines.measure_row(input + rows.offsets[first + i], survey_->step_weights.data(), depth_);
      }
      for (Index i = 0; i < count; ++i) {
        if (const float factor = factor_for(moments[i]); factor != 0) {
          add({static_cast<std::int32_t>(first + i), moments[i].excess * factor * factor, 1 / factor}, factor);
        } else {
          rows.plain_offsets[rows.plain_count] = rows.offsets[first + i];
          rows.plain[rows.plain_count++] = first + i;
        }
      }
    }
    // The last row fills its tile, and is written several times alike.
    while (rows.paired_count % paired_rows != 0) {
      const PairedRow last = rows.paired[rows.paired_count - 1];
      add(last, 1 / last.scale);
    }
  }

  const float* weights_at(Index column, Index piece) const {
    return weights_->at(column * depth_ + blocks_.depths.begin(piece) * simd_->panel);
  }

  /// One piece of the depth, for columns that are either whole panels or the part of one that ends the matrix.
  void multiply(const Call& call, const Finish& whole, Rows& rows, Index column, Index columns, Index piece,
                const float* ahead, float* scratch) const {
    const Index panel = simd_->panel;
    const Index length = blocks_.depths.length(piece);
    const Index floats = round_up(columns, panel) * length;
    const bool is_ragged = columns < panel;
    const bool is_last = piece == blocks_.depths.count - 1;
    const Finish finish = whole.at(rows.first, column);
    float* const c = call.output() + rows.first * epilogue_.pitch() + column;
    const float* b = weights_at(column, piece);
    if (weights_->dtype != DType::f32)
      convert(*simd_, std::exchange(b, scratch), weights_->dtype, scratch, DType::f32, floats);
    if (is_ragged || rows.plain_count > 0) {
      simd_->multiply({.rows = is_ragged ? rows.count : rows.plain_count,
                       .columns = columns,
                       .depth = length,
                       .a = call.input(0) + blocks_.depths.begin(piece),
                       .row_offsets = is_ragged ? rows.offsets.data() : rows.plain_offsets.data(),
                       .b = b,
                       .panel_stride = length * panel,
                       .c = c,
                       .c_pitch = epilogue_.pitch(),
                       .c_rows = is_ragged ? nullptr : rows.plain.data(),
                       .accumulate = piece > 0,
                       .finish = is_last ? &finish : nullptr,
                       .ahead = ahead,
                       .ahead_size = floats});
    }
    if (is_ragged || rows.paired_count == 0) return;
    const auto marks = survey_->is_scaled.begin() + column / panel;
    if (std::find(marks, marks + columns / panel, true) != marks + columns / panel) {
      for (Index at = 0; at < columns; at += panel) {
        simd_->paired->scale_panel(b + at * length, length, &survey_->factors[column + at], scratch + at * length);
      }
      b = scratch;
    }
    const auto fetched = static_cast<Index>(rows.next_share * static_cast<double>(floats));
    simd_->paired->multiply({.rows = std::span(rows.paired).first(rows.paired_count),
                             .panels = columns / panel,
                             .depth = length,
                             .a = scratch + panels_floats() + piece * piece_floats_,
                             .b = b,
                             .panel_stride = length * panel,
                             .c = c,
                             .c_pitch = epilogue_.pitch(),
                             .excess = piece == 0 ? &survey_->excess[column] : nullptr,
                             .scales = &survey_->scales[column],
                             .finish = is_last ? &finish : nullptr,
                             .ahead = ahead,
                             .ahead_bytes = floats * static_cast<Index>(size_of(weights_->dtype)),
                             .rows_ahead = std::exchange(rows.next, rows.next + fetched),
                             .rows_ahead_bytes = 4 * fetched});
  }

  void run_task(const Call& call, const Finish& finish, Index down, Index across, float* scratch) const {
    Rows rows;
    rows.first = blocks_.rows.begin(down);
    rows.count = blocks_.rows.length(down);
    left_rows_.list(rows.first, std::span(rows.offsets).first(rows.count));
    pack_rows(call.input(0), rows, scratch + panels_floats());
    const Index panel = simd_->panel;
    const Index first = blocks_.columns.begin(across);
    const Index last = first + blocks_.columns.length(across);
    if (fetches_rows_ && down + 1 < blocks_.rows.count) {
      rows.next = call.input(0) + left_rows_.offset(rows.first + rows.count);
      rows.next_share = static_cast<double>(blocks_.rows.length(down + 1) * left_rows_.step()) /
                        static_cast<double>((last - first) * depth_);
    }
    for (Index band = first; band < last; band += blocks_.band) {
      const Index end = std::min(band + blocks_.band, last);
      for (Index piece = 0; piece < blocks_.depths.count; ++piece) {
        const float* after =
            piece + 1 < blocks_.depths.count ? weights_at(band, piece + 1) : weights_at(end < last ? end : first, 0);
        for (Index column = band, columns = 0; column < end; column += columns) {
          columns =
              end - column < panel ? end - column : std::min(blocks_.panels_together, (end - column) / panel) * panel;
          const float* ahead = column + columns < end ? weights_at(column + columns, piece) : after;
          multiply(call, finish, rows, column, columns, piece, ahead, scratch);
        }
      }
      epilogue_.complete(call, rows.first, rows.count, band, end - band);
    }
  }

  const Routines* simd_;
  int threads_;
  Epilogue epilogue_;
  Walk left_rows_;
  Blocks blocks_;
  Index depth_;
  /// Of the packed rows, for each piece of the depth.
  Index piece_floats_;
  bool fetches_rows_;
  std::shared_ptr<const RightSide> weights_;
  std::shared_ptr<const PairedWeights> survey_;
};

bool is_one_product(const Step& step) {
  if (!step.inputs[1].constant) return false;
  const auto* conv = step.op.as<Conv>();
  if (conv == nullptr) return shares_right(step) && has_form(step.inputs[0].layout, Form::lines);
  return conv->groups == 1 && stride_along(step.inputs[0].layout, 1) == 1 &&
         std::ranges::all_of(axes_of(step), [](const WindowAxis& axis) {
           return axis.kernel == 1 && axis.pad_begin == 0 && (axis.output - 1) * axis.stride < axis.input;
         });
}

/// The same memory as the direct kernel's.
std::shared_ptr<const RightSide> weights_of(const Step& step, const Device& device) {
  if (!step.op.is<Conv>()) return packed_right_side(step, device);
  const auto packed = std::make_shared<const PackedWeights>(step, device, std::vector{filters_of(step)});
  const std::shared_ptr<void> memory(packed, const_cast<float*>(packed->data()));
  return std::make_shared<const RightSide>(RightSide{DType::f32, memory, std::ssize(packed->bytes())});
}

}  // namespace

void add_paired_candidate(const StepHandle& step, const Device& device, Candidate plain,
                          std::vector<Candidate>& candidates) {
  if (!has_separate_adders() || !is_one_product(*step)) return;
  const int axis = step->op.is<Conv>() ? 1 : -1;
  const Index depth = step->inputs[0].shape()[axis];
  const Index columns = step->outputs[0].shape()[axis];
  const Index rows = step->outputs[0].shape().count() / columns;
  if (rows < 16 || depth < 48 || depth > Index{1} << 15 || columns < 8 * device.simd->lanes) return;
  const Blocks blocks = blocks_of(device, rows, columns, depth);
  const auto make = [step, device, blocks, depth, columns, make_plain = std::move(plain.make)] {
    const std::shared_ptr<const RightSide> weights = weights_of(*step, device);
    const auto take = [&] {
      return WeightCache::Entry{
          std::make_shared<const PairedWeights>(survey_for_pairs(*device.simd, *weights, depth, columns))};
    };
    const std::uint64_t key =
        hash_text(step->op.is<Conv>() ? "paired filters" : "paired", step->inputs[1].constant.id());
    const auto survey = std::static_pointer_cast<const PairedWeights>(device.weights->get(key, take));
    if (!survey->is_usable) return kept_with(make_plain(), survey);
    return std::shared_ptr<const Kernel>(std::make_shared<PairedKernel>(*step, device, blocks, weights, survey));
  };
  // The gain is known only for vectors of eight floats.
  candidates.push_back({.name = "paired",
                        .cost = blocks.cycles / cycles_per_microsecond,
                        .packed_bytes = plain.packed_bytes,
                        .make = make,
                        .needs_timing = device.simd->lanes != 8});
}

}  // namespace ferrule::cpu
