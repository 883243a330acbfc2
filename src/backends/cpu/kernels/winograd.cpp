#include "backends/cpu/kernels/winograd.hpp"

#include "backends/cpu/kernels/epilogue.hpp"
#include "backends/cpu/kernels/fetch_list.hpp"
#include "backends/cpu/kernels/folding.hpp"
#include "backends/cpu/kernels/tile_list.hpp"
#include "backends/cpu/kernels/winograd_guard.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

/// A distance of an odd number of cache lines, so that the positions fall into different sets of the cache.
constexpr Index spread(Index floats) { return round_up(floats, line_floats) | line_floats; }

class WinogradKernel final : public CpuKernel {
 public:
  WinogradKernel(const Step& step, const Step& original, const Device& device, const WinogradPlan& plan)
      : simd_(device.simd),
        threads_(device.threads),
        plan_(plan),
        down_(*plan.down.scheme),
        across_(*plan.across.scheme),
        epilogue_(step, Form::pixels, bias_input, *simd_),
        pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        plain_(step, device, {filters_of(step)}),
        guard_(original, device, plan_) {
    if (&step != &original) folding_.emplace(original, step, *simd_);
    lay_out_scratch(device.caches);
    list_terms();
    if (plan.stores_filters)
      stored_ = device.weights->get(stored_filters_key(step, plan), [&] { return store(device); });
  }

  std::int64_t scratch_bytes() const override { return (private_floats_ + shared_floats_) * 4; }
  std::span<const std::byte> weights() const override {
    return stored_ ? std::as_bytes(std::span(static_cast<const float*>(stored_.get()), stored_floats()))
                   : plain_.bytes();
  }

  void run(const Call& call) const override {
    if (folding_) folding_->run(call.input(0), call.scratch, shared(call) + folded_at_, *call.pool);
    run_blocks(call);
    guard_.recompute(call, epilogue_, doubtful(call), call.scratch);
    if (plan_.columns.dilation > 1) epilogue_.complete_all(call);
  }

 private:
  float* shared(const Call& call) const { return call.shared_scratch(shared_floats_); }
  const float* image(const Call& call) const { return folding_ ? shared(call) + folded_at_ : call.input(0); }
  std::uint8_t* doubtful(const Call& call) const { return reinterpret_cast<std::uint8_t*>(shared(call) + flags_at_); }

  void run_blocks(const Call& call) const {
    const Finish finish = epilogue_.finish(call);
    const Pieces& blocks = plan_.blocks;
    const auto own = [&](int thread) { return call.own_scratch(thread, shared_floats_); };
    if (!plan_.shares_blocks) {
      return call.pool->run(blocks.count, [&](Index block, int thread) {
        float* transformed = own(thread) + thread_floats_;
        transform_inputs(call, block, 0, blocks.length(block), transformed, own(thread));
        for (Index group = 0; group < plan_.groups.count; ++group) {
          run_group(call, finish, block, group, transformed, own(thread));
        }
      });
    }
    float* const inputs = shared(call);
    for (Index block = 0; block < blocks.count; ++block) {
      call.pool->split(blocks.length(block), plan_.positions() * plan_.depths.total,
                       [&](Index first, Index last, int thread) {
                         transform_inputs(call, block, first, last, inputs, own(thread));
                       });
      call.pool->run(plan_.groups.count,
                     [&](Index group, int thread) { run_group(call, finish, block, group, inputs, own(thread)); });
    }
  }

  /// The transformed inputs are [depths, positions, tiles, depth]. A thread's own memory holds the sums as
  /// [positions, tiles, filters], a row of transformed filters, the half-transformed tiles of one run, and inputs that
  /// are not shared. The padding before and the guard after use the same memory. The threads share any other inputs,
  /// any folded image, and a flag for each tile.
  void lay_out_scratch(const Caches& caches) {
    const Index tiles = plan_.blocks.longest();
    const Index width = round_up(plan_.groups.longest(), simd_->panel);
    input_position_ = spread(tiles * plan_.depths.longest());
    inputs_floats_ = thread_share(plan_.depths.count * plan_.positions() * input_position_);
    sum_position_ = spread(tiles * width);
    filter_position_ = spread(plan_.depths.longest() * width);
    filters_at_ = plan_.sum_positions() * sum_position_;
    half_at_ = filters_at_ + (plan_.stores_filters ? 0 : across_.filters * filter_position_);

    const Index budget = caches.first / 8;
    const Index depth = plan_.depths.longest();
    input_run_ = std::max<Index>(budget / (down_.positions * depth * across_.outputs * across_.stride), 2);
    output_run_ = std::max<Index>(budget / (down_.outputs * across_.sums * width), 1);
    const Index input_half = down_.positions * spread(input_span(across_, across_.whole(), input_run_) * depth);
    const Index output_half = down_.outputs * across_.sums * output_run_ * width;
    thread_floats_ = thread_share(half_at_ + std::max(input_half, output_half));

    const Index folded = folding_ ? round_up(folding_->floats(), line_floats) : 0;
    const Index own_floats = thread_floats_ + (plan_.shares_blocks ? 0 : inputs_floats_);
    private_floats_ = std::max(threads_ * std::max(own_floats, guard_.thread_floats()), folded);
    folded_at_ = plan_.shares_blocks ? inputs_floats_ : 0;
    flags_at_ = folded_at_ + folded;
    shared_floats_ = flags_at_ + round_up(plan_.blocks.total, line_bytes) / 4;
  }

  void list_terms() {
    for (int row = 0; row < down_.positions; ++row) {
      for (int column = 0; column < across_.positions; ++column) {
        const Index filter_row = plan_.stores_filters ? down_.filter_of(row) : 0;
        terms_.push_back({static_cast<std::int16_t>(terms_.size()),
                          static_cast<std::int16_t>(filter_row * across_.filters + across_.filter_of(column)),
                          static_cast<std::int16_t>(down_.sum_of(row) * across_.sums + across_.sum_of(column)),
                          static_cast<std::int8_t>(users_of(plan_, row, column)),
                          row >= down_.sums || column >= across_.sums});
        ++positions_by_users_[terms_.back().tiles];
      }
    }
  }

  /// The pace at which a block's products fetch all of the next filters: stored ones for the next position, and
  /// plain ones for the next depth.
  Index weights_step(const ProductSeries& series) const {
    Index tiles = 0;
    for (std::size_t users = 0; users < series.tiles.size(); ++users)
      tiles += positions_by_users_[users] * std::ssize(series.tiles[users]);
    const Index floats =
        simd_->turn * round_up(series.columns, simd_->panel) * (plan_.stores_filters ? plan_.positions() : taps());
    return std::min(divide_up(floats * 4, std::max<Index>(tiles, 1)), Lookahead::most_bytes);
  }

  Index taps() const { return Index{down_.taps} * across_.taps; }
  Index panels_of(Index group) const { return divide_up(plan_.groups.length(group), simd_->panel); }
  Index stored_floats() const {
    return round_up(plan_.groups.total, simd_->panel) * plan_.depths.total * plan_.filter_positions();
  }

  const float* plain_filters(Index group, Index depth) const {
    return plain_.data() +
           (plan_.groups.begin(group) * plan_.depths.total + plan_.depths.begin(depth) * simd_->panel) * taps();
  }

  /// Writes [filters of the row, panels, depth, panel].
  void transform_filters(Index group, Index depth, int row, float* to, Index position_stride) const {
    const Index channels = plan_.depths.length(depth);
    for (Index panel = 0; panel < panels_of(group); ++panel) {
      across_.transform_filter({plain_filters(group, depth) + panel * simd_->panel * plan_.depths.total * taps(),
                                channels, std::span(down_.filter_matrix[row]).first(down_.taps),
                                to + panel * channels * simd_->panel, position_stride});
    }
  }

  /// The stored filters lie in the order that they are read.
  WeightCache::Entry store(const Device& device) const {
    const std::shared_ptr<void> memory = allocate_bytes(stored_floats() * 4);
    device.pool->run(plan_.groups.count, [&](Index group, int /*thread*/) {
      float* to =
          static_cast<float*>(memory.get()) + plan_.groups.begin(group) * plan_.depths.total * plan_.filter_positions();
      for (Index depth = 0; depth < plan_.depths.count; ++depth) {
        const Index position_stride = panels_of(group) * simd_->panel * plan_.depths.length(depth);
        for (int row = 0; row < down_.filters; ++row, to += across_.filters * position_stride) {
          transform_filters(group, depth, row, to, position_stride);
        }
      }
    });
    return {memory, stored_floats() * 4};
  }

  void transform_inputs(const Call& call, Index block, Index first, Index last, float* inputs, float* own) const {
    for_runs(plan_, block, first, last, input_run_, [&](const Run& run) {
      for (Index depth = 0; depth < plan_.depths.count; ++depth) {
        const Index channels = plan_.depths.length(depth);
        float* to = inputs + depth * plan_.positions() * input_position_ + run.slot * channels;
        transform_run(image(call) + plan_.depths.begin(depth), run, channels, to, own + half_at_);
      }
      guard_.inspect(image(call), pitch_, run, doubtful(call) + plan_.blocks.begin(block) + run.slot, own + half_at_);
    });
  }

  /// Goes down first, once for each column that the run's tiles share, and then across.
  void transform_run(const float* input, const Run& run, Index width, float* to, float* half) const {
    const Index step = Index{across_.outputs} * across_.stride;
    const Footprint read = inputs_of(plan_, run);
    if (down_.taps == 1 && read.down.last > read.down.first && read.length() == read.across.count) {
      const Index point = plan_.columns.dilation * pitch_;
      return run.across->transform_input(
          {input + read.corner * pitch_, point, step * point, to, input_position_, width, run.count, width}, 0,
          run.across->inputs);
    }
    const Index line = spread(read.across.count * width);
    run.down->transform_input({input + read.corner * pitch_, read.line * pitch_, plan_.columns.dilation * pitch_,
                               half + read.across.first * width, line, width, read.length(), width},
                              static_cast<int>(read.down.first), static_cast<int>(read.down.last));
    for (Index row = 0; row < down_.positions; ++row, half += line) {
      if (!run.down->uses(row)) continue;
      std::fill(half, half + read.across.first * width, 0.0F);
      std::fill(half + read.across.last * width, half + read.across.count * width, 0.0F);
      run.across->transform_input({half, width, step * width, to + row * across_.positions * input_position_,
                                   input_position_, width, run.count, width},
                                  0, run.across->inputs);
    }
  }

  void run_group(const Call& call, const Finish& finish, Index block, Index group, const float* inputs,
                 float* own) const {
    ProductSeries series{.columns = round_up(plan_.groups.length(group), simd_->lanes),
                         .a_stride = input_position_,
                         .c = own,
                         .c_stride = sum_position_};
    std::array<TileList, 4> tiles;
    FetchList list;
    const auto nowhere = reinterpret_cast<std::uintptr_t>(&list);
    Lookahead ahead{.places = &nowhere, .places_end = &nowhere};
    for (Index depth = 0; depth < plan_.depths.count; ++depth) {
      if (depth + 1 == plan_.depths.count) {
        list_next_pixels(call, finish, block, group, list);
        list.give_to(ahead);
      }
      if (series.depth != plan_.depths.length(depth)) {
        series.depth = plan_.depths.length(depth);
        for (int users = 0; users < std::ssize(tiles); ++users) {
          const auto [slot, count] = slots_of(plan_, block, users);
          series.tiles[users] = tiles[users].cut(*simd_, slot, count, series.columns, series.depth);
        }
        ahead.weights_step = weights_step(series);
      }
      series.a = inputs + depth * plan_.positions() * input_position_;
      series.accumulate = depth > 0;
      stored_ ? multiply_stored(series, ahead, group, depth)
              : multiply_plain(series, ahead, group, depth, own + filters_at_);
    }
    for_runs(plan_, block, 0, plan_.blocks.length(block), output_run_,
             [&](const Run& run) { transform_outputs(call, finish, run, group, own, own + half_at_); });
  }

  /// The transforms would wait on main memory, which is idle during the products. So those fetch the group's outputs
  /// and, after the last group, the next block's inputs.
  void list_next_pixels(const Call& call, const Finish& finish, Index block, Index group, FetchList& list) const {
    const auto add = [&](const Footprint& pixels, const float* image, Index pitch, Index floats) {
      for (Index y = pixels.down.first; y < pixels.down.last; ++y) {
        list.add(image + (pixels.corner + y * pixels.line) * pitch, pixels.length(), plan_.columns.dilation * pitch,
                 floats);
      }
    };
    const Index column = plan_.groups.begin(group);
    for_runs(plan_, block, 0, plan_.blocks.length(block), plan_.blocks.size, [&](const Run& run) {
      const Footprint written = outputs_of(plan_, run);
      add(written, call.output() + column, epilogue_.pitch(), plan_.groups.length(group));
      if (finish.addend != nullptr)
        add(written, finish.addend + column, finish.addend_pitch, plan_.groups.length(group));
    });
    if (group + 1 < plan_.groups.count || block + 1 == plan_.blocks.count) return;
    for_runs(plan_, block + 1, 0, plan_.blocks.length(block + 1), plan_.blocks.size,
             [&](const Run& run) { add(inputs_of(plan_, run), image(call), pitch_, plan_.depths.total); });
  }

  void multiply_stored(ProductSeries& series, Lookahead& ahead, Index group, Index depth) const {
    const Index width = panels_of(group) * simd_->panel;
    series.terms = terms_;
    series.b =
        static_cast<const float*>(stored_.get()) +
        (plan_.groups.begin(group) * plan_.depths.total + plan_.depths.begin(depth) * width) * plan_.filter_positions();
    series.b_stride = width * series.depth;
    series.fetches_next_b = true;
    simd_->multiply_series(series, ahead);
  }

  void multiply_plain(ProductSeries& series, Lookahead& ahead, Index group, Index depth, float* filters) const {
    const bool is_last = depth + 1 == plan_.depths.count;
    const auto next = reinterpret_cast<std::uintptr_t>(is_last ? plain_filters((group + 1) % plan_.groups.count, 0)
                                                               : plain_filters(group, depth + 1));
    ahead.streams = panels_of(group);
    for (Index panel = 0; panel < ahead.streams; ++panel)
      ahead.weights[panel] = next + panel * plan_.depths.total * taps() * simd_->panel * 4;
    series.b = filters;
    series.b_stride = filter_position_;
    for (int row = 0; row < down_.positions; ++row) {
      if (row < down_.filters) transform_filters(group, depth, row, filters, filter_position_);
      series.terms = std::span(terms_).subspan(Index{row} * across_.positions, across_.positions);
      simd_->multiply_series(series, ahead);
    }
  }

  void transform_outputs(const Call& call, const Finish& finish, const Run& run, Index group, const float* sums,
                         float* half) const {
    const Index filters = plan_.groups.length(group);
    const Index column = plan_.groups.begin(group);
    const Index width = round_up(filters, simd_->lanes);
    const Index point = run.count * width;
    const Footprint written = outputs_of(plan_, run);
    const Index height = written.down.last;
    if (height == 0) return;
    const Index pitch = epilogue_.pitch();
    const Index dilation = plan_.columns.dilation;
    // Stores `count` rows of results, `apart` pixels from one another, from column `x` of the run on.
    const auto store = [&](Grid<const float> from, Index x, Index count, Index apart) {
      const Index pixel = written.corner + x * dilation;
      store_tile(*run.across,
                 {from.data, from.column, from.row, call.output() + pixel * pitch + column, dilation * pitch,
                  apart * pitch, count, filters},
                 std::min<Index>(across_.outputs, written.length() - x), finish.at(pixel, column),
                 apart * finish.addend_pitch);
    };
    sums += run.slot * width;
    if (down_.taps == 1) {
      // There is nothing to transform downwards, and the whole tiles go together.
      const Index whole = written.length() / across_.outputs;
      store({sums, width, sum_position_}, 0, whole, across_.outputs * dilation);
      if (whole * across_.outputs < written.length())
        store({sums + whole * width, 0, sum_position_}, whole * across_.outputs, 1, 0);
    } else {
      run.down->transform_output(
          {sums, across_.sums * sum_position_, sum_position_, half, across_.sums * point, point, across_.sums, point},
          static_cast<int>(height), {}, 0);
      for (Index x = 0; x < written.length(); x += across_.outputs, half += width)
        store({half, across_.sums * point, point}, x, height, written.line);
    }
    for (Index y = 0; y < height && dilation == 1; ++y) {
      epilogue_.complete(call, written.corner + y * written.line, written.length(), column, filters);
    }
  }

  void store_tile(const TileForm& form, Sweep sweep, Index kept, Finish finish, Index addend_line) const {
    const Index lanes = simd_->lanes;
    const Index ragged = sweep.width & (lanes - 1);
    const Index whole = sweep.width -= ragged;
    finish.addend_pitch *= plan_.columns.dilation;
    form.transform_output(sweep, static_cast<int>(kept), finish, addend_line);
    for (Index y = 0; ragged > 0 && y < sweep.count; ++y) {
      float spare[most_scheme_outputs * line_floats];
      const Sweep last{sweep.from + y * sweep.from_next + whole, sweep.from_point, 0, spare, lanes, 0, 1, lanes};
      form.transform_output(last, static_cast<int>(kept), {}, 0);
      Finish rest = finish.at(0, whole);
      if (rest.addend != nullptr) rest.addend += y * addend_line;
      simd_->finish({spare, lanes}, {sweep.to + y * sweep.to_next + whole, sweep.to_point}, kept, ragged, rest);
    }
  }

  const Routines* simd_;
  int threads_;
  WinogradPlan plan_;
  const Scheme& down_;
  const Scheme& across_;
  Epilogue epilogue_;
  Index pitch_;
  PackedWeights plain_;
  TileGuard guard_;
  std::optional<Folding> folding_;
  std::shared_ptr<const void> stored_;
  /// One for each position.
  std::vector<ProductSeries::Term> terms_;
  std::array<Index, 4> positions_by_users_{};

  // The scratch memory's layout, in floats.
  Index input_position_ = 0;
  Index sum_position_ = 0;
  Index filter_position_ = 0;
  Index inputs_floats_ = 0;
  Index thread_floats_ = 0;
  Index filters_at_ = 0;
  Index half_at_ = 0;
  Index folded_at_ = 0;
  Index flags_at_ = 0;
  Index private_floats_ = 0;
  Index shared_floats_ = 0;
  /// The tiles that are transformed together, so that the half-way result stays in cache.
  Index input_run_ = 0;
  Index output_run_ = 0;
};

}  // namespace

std::uint64_t stored_filters_key(const Step& step, const WinogradPlan& plan) {
  const Scheme& down = *plan.down.scheme;
  const Scheme& across = *plan.across.scheme;
  const Integers form{down.outputs, down.stride, across.outputs, across.stride, plan.depths.size, plan.groups.size};
  return hash_text(join("winograd", form), step.inputs[1].constant.id());
}

std::shared_ptr<const Kernel> make_winograd_kernel(const Step& step, const Step& original, const Device& device,
                                                   const WinogradPlan& plan) {
  return std::make_shared<WinogradKernel>(step, original, device, plan);
}

}  // namespace ferrule::cpu
