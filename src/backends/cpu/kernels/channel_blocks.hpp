#pragma once

#include "backends/cpu/kernels/epilogue.hpp"

namespace ferrule::cpu {

/// Blocks of an output's channels, each of which goes through several lines of pixels before the next begins. That
/// keeps what the lines share in the first cache.
class ChannelBlocks {
 public:
  ChannelBlocks() = default;
  /// A channel takes so many `floats` of that cache. No block is narrower than `least`.
  ChannelBlocks(const Device& device, const Epilogue& output, Index width, Index floats, Index least)
      : lines_(output.rows() / width), line_elements_(width * output.columns()) {
    const Index channels = output.columns();
    const Index fitting = device.caches.first / 6 / floats;
    blocks_ = Pieces::of(channels, fitting >= least ? fitting : round_up(channels, line_floats), line_floats, least);
  }

  const Pieces& channels() const { return blocks_; }

  /// Calls `visit(block, first, last)` for each block, with up to `most_lines` lines. An output costs about `work`.
  template <class Visit>
  void run(ThreadPool& pool, Index work, Index most_lines, const Visit& visit) const {
    pool.split(lines_, work * line_elements_, [&](Index first, Index last, int /*thread*/) {
      for (; first < last; first += most_lines) {
        for (Index block = 0; block < blocks_.count; ++block) visit(block, first, std::min(first + most_lines, last));
      }
    });
  }

 private:
  Index lines_ = 0;
  Index line_elements_ = 0;
  Pieces blocks_;
};

}  // namespace ferrule::cpu
