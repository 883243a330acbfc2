// 3x3 convolutions of codes by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications and is exact. It
// reads the GEMM's packed weights, and transforms them as they are used.
#include <cstring>

#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/narrow/kernels.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

constexpr Index side = IntegerWinograd::outputs;
constexpr Index positions = IntegerWinograd::positions;
constexpr Index set_positions = positions / IntegerWinograd::sets;
/// The channels whose transformed filters, for one set of positions, stay in the first cache.
constexpr Index chunk = 64;
constexpr Index taps = 9;

/// For each chunk of channels, whether the sums must be taken out after it to stay exact.
std::vector<bool> find_segment_ends(const Tensor& weights) {
  const Index channels = weights.shape()[1];
  const Index chunks = divide_up(channels, chunk);
  const std::int8_t* values = weights.values<const std::int8_t>().data();
  std::vector<bool> ends(chunks);
  Index total = 0;
  for (Index number = 0; number < chunks; ++number) {
    int largest = 0;
    for (Index filter = 0; filter < weights.shape()[0]; ++filter) {
      const std::int8_t* part = values + (filter * channels + number * chunk) * taps;
      int magnitudes = 0;
      // Fixed counts, which the compiler vectorises.
      constexpr Index run = 8 * taps;
      for (Index i = 0; i < std::min(chunk, channels - number * chunk) * taps; i += run) {
        for (Index j = 0; j < 64; ++j) magnitudes += std::abs(part[i + j]);
        for (Index j = 64; j < run; ++j) magnitudes += std::abs(part[i + j]);
      }
      largest = std::max(largest, magnitudes);
    }
    if (total + largest >= IntegerWinograd::magnitude_limit) {
      ends[number - 1] = true;
      total = 0;
    }
    total += largest;
  }
  ends.back() = true;
  return ends;
}

std::shared_ptr<const std::vector<bool>> segment_ends(const Constant& weights, const Device& device) {
  const auto find = [&] {
    return WeightCache::Entry{std::make_shared<const std::vector<bool>>(find_segment_ends(weights.tensor()))};
  };
  return std::static_pointer_cast<const std::vector<bool>>(
      device.weights->get(hash_text("segments", weights.id()), find));
}

Index tile_count(const Shape& output) { return output[0] * divide_up(output[2], side) * divide_up(output[3], side); }

TaskGrid grid_of(const Shape& output, Index most_tiles, const Device& device) {
  const Pieces tiles = Pieces::of(tile_count(output), most_tiles);
  Index width = 64;
  while (width > device.simd->panel && tiles.count * divide_up(output[1], width) < 4 * (device.threads - 1)) width /= 2;
  return {1, tiles, Pieces::of(output[1], width, device.simd->panel)};
}

class IntegerWinogradKernel final : public CpuKernel {
 public:
  IntegerWinogradKernel(const Step& step, const Step& product, const Device& device, Index most_tiles)
      : simd_(device.simd),
        threads_(device.threads),
        input_(step.inputs[0].layout),
        axes_(axes_of(product)),
        input_zero_(step),
        panels_(step.inputs[1], gemms_of(product, *simd_, false), device),
        ends_(segment_ends(step.inputs[1].constant, device)),
        epilogue_(step, Form::pixels, *simd_),
        grid_(grid_of(step.outputs[0].shape(), most_tiles, device)),
        tiles_down_(divide_up(axes_[0].output, side)),
        tiles_across_(divide_up(axes_[1].output, side)),
        // The odd line keeps the positions of a tile in different sets of the cache.
        input_position_(grid_.most_rows() * chunk * 2 + line_bytes),
        filter_position_(chunk / 2 * simd_->panel + line_floats),
        sum_position_(round_up(grid_.most_rows() * simd_->panel, 2 * line_floats) + line_floats),
        result_pitch_(round_up(grid_.most_columns(), simd_->panel)),
        result_line_(grid_.most_rows() * side * result_pitch_ + line_floats),
        padding_(workspace_.add(input_.shape[1])),
        terms_(workspace_.add(simd_->panel * 4)),
        inputs_(workspace_.add(std::ssize(*ends_) * positions * input_position_)),
        filters_(workspace_.add(set_positions * filter_position_ * 4)),
        sums_(workspace_.add(positions * sum_position_ * 4)),
        results_(workspace_.add(side * result_line_ * 4)) {}

  std::int64_t scratch_bytes() const override { return workspace_.scratch_bytes(threads_); }
  std::span<const std::byte> weights() const override { return panels_.bytes(); }

  void run(const Call& call) const override {
    workspace_.forget(call, threads_);
    call.pool->run(grid_.tasks(), [&](Index task, int thread) {
      const TaskGrid::Block block = grid_.block(task);
      if (std::exchange(workspace_.resident(call, thread), block.first_task) != block.first_task) {
        transform_inputs(call, thread, block);
      }
      for (Index column = 0; column < block.columns; column += simd_->panel) multiply(call, thread, block, column);
      finish(call, thread, block);
    });
  }

 private:
  void transform_inputs(const Call& call, int thread, const TaskGrid::Block& block) const {
    const Index channels = input_.shape[1];
    Byte* padding = workspace_.at<Byte>(call, thread, padding_);
    std::memset(padding, input_zero_.bits(call), channels);
    for (Index i = 0; i < block.rows; ++i) {
      const Index line = (block.row + i) / tiles_across_;
      const Index top = line % tiles_down_ * side - axes_[0].pad_begin;
      const Index left = (block.row + i) % tiles_across_ * side - axes_[1].pad_begin;
      const Byte* image = static_cast<const Byte*>(call.reads[0]) + line / tiles_down_ * input_.strides[0];
      std::array<const Byte*, positions> pixels;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      const Byte** pixel = pixels.data();
      for (Index y = top; y < top + IntegerWinograd::inputs; ++y) {
        for (Index x = left; x < left + IntegerWinograd::inputs; ++x) {
          const bool is_inside = y >= 0 && y < axes_[0].input && x >= 0 && x < axes_[1].input;
          *pixel++ = is_inside ? image + y * input_.strides[2] + x * input_.strides[3] : padding;
        }
      }
      Byte* to = workspace_.at<Byte>(call, thread, inputs_) + i * chunk * 2;
      for (Index channel = 0; channel < channels; channel += chunk, to += positions * input_position_) {
        simd_->narrow->winograd.transform_input(pixels, channel, std::min(chunk, channels - channel),
                                                input_zero_.flip() ^ 128U, to, input_position_);
      }
    }
  }

  /// One panel, `column` into the block.
  void multiply(const Call& call, int thread, const TaskGrid::Block& block, Index column) const {
    const NarrowRoutines& narrow = *simd_->narrow;
    const Index panel = simd_->panel;
    const Index channels = input_.shape[1];
    const auto own = [&](Index offset) { return workspace_.at<std::int32_t>(call, thread, offset); };
    const Panels::Matrix right = panels_.matrix(panels_.constant(), 0, 0, block.column + column);
    const Index all_turns = positions * channels / 4 * divide_up(block.rows, narrow.pairs.tile_rows);
    WordProduct product{.count = set_positions,
                        .rows = block.rows,
                        .vectors = divide_up(std::min(panel, block.columns - column), simd_->lanes),
                        .a_pitch = chunk * 2,
                        .a_next = input_position_,
                        .b = own(filters_),
                        .b_next = filter_position_,
                        .c_pitch = panel,
                        .c_next = sum_position_,
                        .ahead = reinterpret_cast<std::uintptr_t>(right.words + right.panel_words),
                        .ahead_step = fetch_step(right.panel_words * 4 - 1, all_turns)};
    // The transform takes the codes as signed.
    std::int32_t* terms = own(terms_);
    narrow.scale_words(right.column_sums, 0, 128 - input_zero_.as_unsigned(call), terms, panel);
    for (Index number = 0; number < std::ssize(*ends_); ++number) {
      product.turns = std::min(chunk, channels - number * chunk) / 4;
      for (int set = 0; set < IntegerWinograd::sets; ++set) {
        narrow.winograd.transform_filters(right.words + number * chunk / 4 * panel, channels / 4 * panel, product.turns,
                                          set, {own(filters_), filter_position_}, product.vectors);
        product.a =
            workspace_.at<Byte>(call, thread, inputs_) + (number * positions + set * set_positions) * input_position_;
        product.c = own(sums_) + set * set_positions * sum_position_;
        narrow.pairs.multiply(product);
      }
      product.accumulate = !(*ends_)[number];
      if (product.accumulate) continue;
      for (Index i = 0; i < block.rows; ++i) {
        narrow.winograd.transform_output(
            own(sums_) + i * panel, sum_position_, terms,
            {own(results_) + i * side * result_pitch_ + column, result_line_, result_pitch_}, product.vectors);
      }
      terms = nullptr;
    }
  }

  /// Tiles that lie side by side make lines of pixels.
  void finish(const Call& call, int thread, const TaskGrid::Block& block) const {
    const Index height = axes_[0].output;
    const Index width = axes_[1].output;
    for (Index i = 0, run = 0; i < block.rows; i += run) {
      const Index line = (block.row + i) / tiles_across_;
      const Index across = (block.row + i) % tiles_across_;
      const Index top = line % tiles_down_ * side;
      run = std::min(tiles_across_ - across, block.rows - i);
      for (Index y = 0; y < std::min(side, height - top); ++y) {
        auto* results =
            workspace_.at<std::int32_t>(call, thread, results_) + y * result_line_ + i * side * result_pitch_;
        epilogue_.apply(call, sums_in(results, result_pitch_),
                        {(line / tiles_down_ * height + top + y) * width + across * side,
                         std::min(run * side, width - across * side), block.column, block.columns});
      }
    }
  }

  const Routines* simd_;
  int threads_;
  Layout input_;
  std::vector<WindowAxis> axes_;
  InputZero input_zero_;
  Panels panels_;
  std::shared_ptr<const std::vector<bool>> ends_;
  NarrowEpilogue epilogue_;
  TaskGrid grid_;
  Index tiles_down_;
  Index tiles_across_;
  /// From one position to the next: in bytes for the inputs, and otherwise in words.
  Index input_position_;
  Index filter_position_;
  Index sum_position_;
  Index result_pitch_;
  Index result_line_;
  Workspace workspace_;
  // Offsets in the workspace.
  Index padding_;
  Index terms_;
  Index inputs_;
  Index filters_;
  Index sums_;
  Index results_;
};

/// In cycles. The transforms' factors are what they take for one vector, as measured with AVX2.
double estimate(const Shape& output, Index channels, Index most_tiles, const Device& device) {
  const auto tiles = static_cast<double>(tile_count(output));
  const auto blocks = static_cast<double>(divide_up(tile_count(output), most_tiles));
  const auto vectors = static_cast<double>(divide_up(output[1], device.simd->lanes));
  const double words = static_cast<double>(channels) / 2;
  const bool spills = std::min(tile_count(output), most_tiles) * channels * 2 * positions > device.caches.second;
  const double products = tiles * device.simd->narrow->pairs.cycles * (spills ? 1.2 : 1.1) + 1.7 * blocks;
  return positions * words * vectors * products +
         tiles * (120 * words / static_cast<double>(device.simd->lanes) + 100 * vectors);
}

}  // namespace

void add_integer_winograd_candidates(const StepHandle& step, const Device& device, std::vector<Candidate>& candidates) {
  const auto* conv = step->op.as<QuantisedProduct>()->product.as<Conv>();
  const Shape& weights = step->inputs[1].shape();
  if (conv == nullptr || conv->groups != 1 || weights.rank() != 4 || weights[1] % (2 * device.simd->lanes) != 0 ||
      step->has_input(QuantisedProduct::weight_zeros) || step->inputs[1].layout.dtype != DType::i8) {
    return;
  }
  for (const WindowAxis& axis : conv->axes(step->inputs[0].shape(), weights)) {
    if (axis.kernel != 3 || axis.stride != 1 || axis.dilation != 1) return;
  }
  const Shape& output = step->outputs[0].shape();
  for (const Index most_tiles : {18, 30, 60}) {
    candidates.push_back(
        {.name = join("int8-winograd-", most_tiles),
         .cost = estimate(output, weights[1], most_tiles, device) / device.threads / cycles_per_microsecond,
         .packed_bytes = weights.count(),
         .make = [step, device, most_tiles] {
           return std::make_shared<IntegerWinogradKernel>(*step, product_of(*step), device, most_tiles);
         }});
    if (most_tiles >= tile_count(output)) break;
  }
}

}  // namespace ferrule::cpu
