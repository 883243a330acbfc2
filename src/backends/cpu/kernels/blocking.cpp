#include "backends/cpu/kernels/blocking.hpp"

namespace ferrule::cpu {
namespace {

/// What it costs to hand work to other threads and to wait for them.
constexpr double sharing_cycles = 3000;

}  // namespace

Blocking::Blocking(const Device& device, Index matrices, Index rows, Index columns, Index depth)
    : simd_(device.simd), matrices_(matrices), padded_columns_(round_up(columns, simd_->panel)) {
  // A tile of A takes under a third of the first cache, and a block of B a quarter of the second.
  // One or two rows use each weight just once. They read long runs of memory, from two panels at a time.
  const bool streams = rows <= 2;
  const Index unit = streams ? 2 * simd_->panel : simd_->panel;
  depths_ = Pieces::of(depth, device.caches.first * 3 / (streams ? 32 : 256), line_floats);
  const Index widest = std::clamp(device.caches.second / (streams ? 4 : 16) / depths_.size, unit, Index{512});
  // The block of the result is still in the second cache when its last sums and the epilogue arrive.
  const Index tallest = std::clamp(device.caches.second / 8 / std::min(widest, columns), Index{48}, most_rows);

  cycles_ = std::numeric_limits<double>::infinity();
  const Index fewest_down = divide_up(rows, tallest);
  const Index fewest_across = divide_up(columns, widest / unit * unit);
  const auto finer = [&](Index extra) { return device.threads == 1 ? Index{1} << 20 : extra + extra / 2 + 1; };
  for (Index down = 0; down <= 8 * Index{device.threads}; down = finer(down)) {
    for (Index across = 0; across <= 8 * Index{device.threads}; across = finer(across)) {
      const Pieces heights = Pieces::of(rows, round_up(divide_up(rows, fewest_down + down), tile_rows), tile_rows);
      const Pieces widths = Pieces::of(columns, round_up(divide_up(columns, fewest_across + across), unit), unit);
      const Index count = matrices * heights.count * widths.count;
      // Bringing in a row of A or a column of B costs about as much as a few more columns or rows.
      const auto height = static_cast<double>(std::max<Index>(heights.longest(), 4) + 3);
      const auto width = static_cast<double>(divide_up(widths.longest(), simd_->lanes)) + 0.3;
      const double task = height * width * static_cast<double>(depth + 8) / 2 + 200;
      const double cycles = task * rounds_of(count, device.threads) + (count > 1 ? sharing_cycles : 0);
      if (cycles >= cycles_) continue;
      cycles_ = cycles;
      rows_ = heights;
      columns_ = widths;
    }
  }
}

Blocking::Block Blocking::block(Index task) const {
  const Index across = task % columns_.count;
  const Index matrix = task / columns_.count % matrices_;
  const Index down = task / columns_.count / matrices_ % rows_.count;
  return {matrix, rows_.begin(down), rows_.length(down), columns_.begin(across), columns_.length(across)};
}

void Blocking::multiply(Product product, const float* next) const {
  const Finish* finish = product.finish;
  if (next == product.b && depths_.count == 1) next = nullptr;
  product.panel_stride = product.ahead_stride = depths_.total * simd_->panel;
  product.ahead_size = depths_.size * simd_->panel;
  for (Index piece = 0; piece < depths_.count; ++piece) {
    const bool is_last = piece == depths_.count - 1;
    product.depth = depths_.length(piece);
    product.accumulate = piece > 0;
    product.finish = is_last ? finish : nullptr;
    product.ahead = is_last ? next : product.b + product.ahead_size;
    simd_->multiply(product);
    product.b += product.depth * simd_->panel;
    if (product.depth_offsets != nullptr) {
      product.depth_offsets += product.depth;
    } else {
      product.a += product.depth;
    }
  }
}

}  // namespace ferrule::cpu
