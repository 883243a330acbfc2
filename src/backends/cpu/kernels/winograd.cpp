#include "backends/cpu/kernels/winograd.hpp"

#include "backends/cpu/kernels/epilogue.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

/// A distance of an odd number of cache lines, so that the positions fall into different sets of the cache.
constexpr Index spread(Index floats) { return round_up(floats, line_floats) | line_floats; }

/// How many of `count` places, a dilation apart from `start` on, lie before `limit`.
Index steps_before(Index limit, Index start, const WindowAxis& axis, Index count) {
  const Index distance = std::max<Index>(limit - start, 0);
  return std::min(axis.dilation == 1 ? distance : divide_up(distance, axis.dilation), count);
}

/// Neighbouring tiles of one row. The first starts at the output (y, x), and `slot` is its place in its block.
struct Run {
  Index image = 0;
  Index y = 0;
  Index x = 0;
  Index count = 0;
  Index slot = 0;
};

class WinogradKernel final : public CpuKernel {
 public:
  WinogradKernel(const Step& step, const Device& device, const WinogradPlan& plan)
      : simd_(device.simd),
        threads_(device.threads),
        plan_(plan),
        down_(*plan.down),
        across_(*plan.across),
        epilogue_(step, Form::pixels, bias_input, *simd_),
        rows_(plan.rows),
        columns_(plan.columns),
        pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        plain_(step, device, {filters_of(step)}) {
    lay_out_scratch(device.caches);
    if (plan.stores_filters)
      stored_ = device.weights->get(stored_filters_key(step, plan), [&] { return store(device); });
  }

  std::int64_t scratch_bytes() const override {
    return ((plan_.shares_blocks ? 1 : threads_) * inputs_floats_ + threads_ * thread_floats_) * 4;
  }
  std::span<const std::byte> weights() const override {
    return stored_ ? std::as_bytes(std::span(static_cast<const float*>(stored_.get()), stored_floats()))
                   : plain_.bytes();
  }

  void run(const Call& call) const override {
    run_blocks(call);
    if (columns_.dilation > 1) epilogue_.complete_all(call);
  }

 private:
  void run_blocks(const Call& call) const {
    const Finish finish = epilogue_.finish(call);
    const Pieces& blocks = plan_.blocks;
    const auto own = [&](int thread) { return call.scratch + thread * thread_floats_; };
    float* const inputs = own(threads_);
    if (!plan_.shares_blocks) {
      return call.pool->run(blocks.count, [&](Index block, int thread) {
        float* transformed = inputs + thread * inputs_floats_;
        transform_inputs(call, block, 0, blocks.length(block), transformed, own(thread));
        for (Index group = 0; group < plan_.groups.count; ++group) {
          run_group(call, finish, block, group, transformed, own(thread));
        }
      });
    }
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
  /// [positions, tiles, filters], a row of transformed filters, and the half-transformed tiles of one run.
  void lay_out_scratch(const Caches& caches) {
    const Index tiles = plan_.blocks.longest();
    const Index width = round_up(plan_.groups.longest(), simd_->panel);
    input_position_ = spread(tiles * plan_.depths.longest());
    inputs_floats_ = thread_share(plan_.depths.count * plan_.positions() * input_position_);
    sum_position_ = spread(tiles * width);
    filter_position_ = spread(plan_.depths.longest() * width);
    filters_at_ = plan_.positions() * sum_position_;
    half_at_ = filters_at_ + (plan_.stores_filters ? 0 : across_.positions * filter_position_);

    const Index budget = caches.first / 8;
    const Index depth = plan_.depths.longest();
    input_run_ = std::max<Index>(budget / (down_.positions * depth * across_.outputs * across_.stride), 2);
    output_run_ = std::max<Index>(budget / (down_.outputs * across_.positions * width), 1);
    const Index input_half = down_.positions * spread(input_span(input_run_) * depth);
    const Index output_half = down_.outputs * across_.positions * output_run_ * width;
    thread_floats_ = thread_share(half_at_ + std::max(input_half, output_half));
  }

  Index input_span(Index tiles) const { return (tiles - 1) * across_.outputs * across_.stride + across_.inputs; }
  Index taps() const { return Index{down_.taps} * across_.taps; }
  Index panels_of(Index group) const { return divide_up(plan_.groups.length(group), simd_->panel); }
  Index stored_floats() const {
    return round_up(plan_.groups.total, simd_->panel) * plan_.depths.total * plan_.positions();
  }

  const float* plain_filters(Index group, Index depth) const {
    return plain_.data() +
           (plan_.groups.begin(group) * plan_.depths.total + plan_.depths.begin(depth) * simd_->panel) * taps();
  }

  /// Writes [positions of the row, panels, depth, panel].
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
          static_cast<float*>(memory.get()) + plan_.groups.begin(group) * plan_.depths.total * plan_.positions();
      for (Index depth = 0; depth < plan_.depths.count; ++depth) {
        const Index position_stride = panels_of(group) * simd_->panel * plan_.depths.length(depth);
        for (int row = 0; row < down_.positions; ++row, to += across_.positions * position_stride) {
          transform_filters(group, depth, row, to, position_stride);
        }
      }
    });
    return {memory, stored_floats() * 4};
  }

  template <class Body>
  void for_runs(Index block, Index first, Index last, Index longest, const Body& body) const {
    for (Index slot = first; slot < last;) {
      const Index tile = plan_.blocks.begin(block) + slot;
      const Index line = tile / plan_.tiles_across;
      const Index x = tile % plan_.tiles_across;
      const Index count = std::min({longest, last - slot, plan_.tiles_across - x});
      const Index part = line / plan_.tiles_down;
      body(Run{part / columns_.dilation / rows_.dilation,
               part / columns_.dilation % rows_.dilation + line % plan_.tiles_down * down_.outputs * rows_.dilation,
               part % columns_.dilation + x * across_.outputs * columns_.dilation, count, slot});
      slot += count;
    }
  }

  void transform_inputs(const Call& call, Index block, Index first, Index last, float* inputs, float* own) const {
    for_runs(block, first, last, input_run_, [&](const Run& run) {
      for (Index depth = 0; depth < plan_.depths.count; ++depth) {
        const Index channels = plan_.depths.length(depth);
        float* to = inputs + depth * plan_.positions() * input_position_ + run.slot * channels;
        transform_run(call.input(0) + plan_.depths.begin(depth), run, channels, to, own + half_at_);
      }
    });
  }

  /// Goes down first, once for each column that the run's tiles share, and then across.
  void transform_run(const float* input, const Run& run, Index width, float* to, float* half) const {
    const Index step = Index{across_.outputs} * across_.stride;
    const Index top = run.y * down_.stride - rows_.pad_begin;
    const Index left = run.x * across_.stride - columns_.pad_begin;
    const Index span = input_span(run.count);
    const Index first = steps_before(0, left, columns_, span);
    const Index last = steps_before(columns_.input, left, columns_, span);
    const Index line = spread(span * width);
    const Index corner = (run.image * rows_.input + top) * columns_.input + left + first * columns_.dilation;
    down_.transform_input({input + corner * pitch_, rows_.dilation * columns_.input * pitch_,
                           columns_.dilation * pitch_, half + first * width, line, width, last - first, width},
                          static_cast<int>(steps_before(0, top, rows_, down_.inputs)),
                          static_cast<int>(steps_before(rows_.input, top, rows_, down_.inputs)));
    for (Index row = 0; row < down_.positions; ++row, half += line) {
      std::fill(half, half + first * width, 0.0F);
      std::fill(half + last * width, half + span * width, 0.0F);
      across_.transform_input({half, width, step * width, to + row * across_.positions * input_position_,
                               input_position_, width, run.count, width},
                              0, across_.inputs);
    }
  }

  void run_group(const Call& call, const Finish& finish, Index block, Index group, const float* inputs,
                 float* own) const {
    const Index width = round_up(plan_.groups.length(group), simd_->lanes);
    Product product{.rows = plan_.blocks.length(block), .columns = width, .c_pitch = width};
    for (Index depth = 0; depth < plan_.depths.count; ++depth) {
      product.depth = product.a_pitch = plan_.depths.length(depth);
      product.panel_stride = product.depth * simd_->panel;
      product.a = inputs + depth * plan_.positions() * input_position_;
      product.c = own;
      product.accumulate = depth > 0;
      stored_ ? multiply_stored(product, group, depth) : multiply_plain(product, group, depth, own + filters_at_);
    }
    for_runs(block, 0, product.rows, output_run_,
             [&](const Run& run) { transform_outputs(call, finish, run, group, own, own + half_at_); });
  }

  void multiply_stored(Product product, Index group, Index depth) const {
    const Index width = panels_of(group) * simd_->panel;
    const auto* stored = static_cast<const float*>(stored_.get());
    product.b = stored + (plan_.groups.begin(group) * plan_.depths.total + plan_.depths.begin(depth) * width) *
                             plan_.positions();
    product.ahead_stride = product.ahead_size = product.panel_stride;
    for (Index position = 0; position < plan_.positions(); ++position) {
      product.ahead = product.b + width * product.depth;
      simd_->multiply(product);
      product.b = product.ahead;
      product.a += input_position_;
      product.c += sum_position_;
    }
  }

  void multiply_plain(Product product, Index group, Index depth, float* filters) const {
    const bool is_last = depth + 1 == plan_.depths.count;
    product.ahead = is_last ? plain_filters((group + 1) % plan_.groups.count, 0) : plain_filters(group, depth + 1);
    product.ahead_stride = plan_.depths.total * taps() * simd_->panel;
    product.ahead_size = divide_up(plan_.depths.size * taps() * simd_->panel, plan_.positions());
    for (int row = 0; row < down_.positions; ++row) {
      transform_filters(group, depth, row, filters, filter_position_);
      for (Index position = 0; position < across_.positions; ++position) {
        product.b = filters + position * filter_position_;
        simd_->multiply(product);
        product.ahead += product.ahead_size;
        product.a += input_position_;
        product.c += sum_position_;
      }
    }
  }

  void transform_outputs(const Call& call, const Finish& finish, const Run& run, Index group, const float* sums,
                         float* half) const {
    const Index filters = plan_.groups.length(group);
    const Index column = plan_.groups.begin(group);
    const Index width = round_up(filters, simd_->lanes);
    const Index point = run.count * width;
    const Index height = steps_before(rows_.output, run.y, rows_, down_.outputs);
    if (height == 0) return;
    down_.transform_output({sums + run.slot * width, across_.positions * sum_position_, sum_position_, half,
                            across_.positions * point, point, across_.positions, point},
                           static_cast<int>(height), {}, 0);
    const Index length = steps_before(columns_.output, run.x, columns_, run.count * across_.outputs);
    const Index corner = (run.image * rows_.output + run.y) * columns_.output + run.x;
    const Index pitch = epilogue_.pitch();
    const Index line = rows_.dilation * columns_.output;
    for (Index x = 0; x < length; x += across_.outputs, half += width) {
      const Index pixel = corner + x * columns_.dilation;
      store_tile({half, point, across_.positions * point, call.output() + pixel * pitch + column,
                  columns_.dilation * pitch, line * pitch, height, filters},
                 std::min<Index>(across_.outputs, length - x), finish.at(pixel, column), line * finish.addend_pitch);
    }
    for (Index y = 0; y < height && columns_.dilation == 1; ++y) {
      epilogue_.complete(call, corner + y * line, length, column, filters);
    }
  }

  void store_tile(Sweep sweep, Index kept, Finish finish, Index addend_line) const {
    const Index lanes = simd_->lanes;
    const Index ragged = sweep.width & (lanes - 1);
    const Index whole = sweep.width -= ragged;
    finish.addend_pitch *= columns_.dilation;
    across_.transform_output(sweep, static_cast<int>(kept), finish, addend_line);
    for (Index y = 0; ragged > 0 && y < sweep.count; ++y) {
      float spare[most_scheme_positions * line_floats];
      const Sweep last{sweep.from + y * sweep.from_next + whole, sweep.from_point, 0, spare, lanes, 0, 1, lanes};
      across_.transform_output(last, static_cast<int>(kept), {}, 0);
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
  WindowAxis rows_;
  WindowAxis columns_;
  Index pitch_;
  PackedWeights plain_;
  std::shared_ptr<const void> stored_;

  // The scratch memory's layout, in floats.
  Index input_position_ = 0;
  Index sum_position_ = 0;
  Index filter_position_ = 0;
  Index inputs_floats_ = 0;
  Index thread_floats_ = 0;
  Index filters_at_ = 0;
  Index half_at_ = 0;
  /// The tiles that are transformed together, so that the half-way result stays in cache.
  Index input_run_ = 0;
  Index output_run_ = 0;
};

}  // namespace

std::uint64_t stored_filters_key(const Step& step, const WinogradPlan& plan) {
  const Integers form{plan.down->outputs,  plan.down->stride, plan.across->outputs,
                      plan.across->stride, plan.depths.size,  plan.groups.size};
  return hash_text(join("winograd", form), step.inputs[1].constant.id());
}

std::shared_ptr<const Kernel> make_winograd_kernel(const Step& step, const Device& device, const WinogradPlan& plan) {
  return std::make_shared<WinogradKernel>(step, device, plan);
}

}  // namespace ferrule::cpu
