// What the kernels are given. Steps are in elements.
#pragma once

#include "vision/fragments/boxes.hpp"
#include "vision/fragments/masks.hpp"
#include "vision/fragments/pixels.hpp"

namespace ferrule {
namespace fragments {

enum class Element : unsigned char { f32, f16, u8 };

#ifdef __CUDACC_RTC__
/// From a tensor of either float type.
HOST_DEVICE float read_real(const void* tensor, Element element, long long at) {
  return element == Element::f16 ? to_float(static_cast<const f16*>(tensor)[at])
                                 : static_cast<const float*>(tensor)[at];
}
#endif

/// Where a frame is, and where it goes in the input.
struct alignas(16) FrameRow {
  const unsigned char* pixels;
  /// Null unless `pixels` are luma.
  const unsigned char* chroma;
  long long steps[3], chroma_steps[3];
  int height, width, resized_height, resized_width, top, left;
  YuvWeights yuv;
};

struct PreparationJob {
  /// A block's tile is 32 pixels wide.
  static constexpr int linear_tile_height = 32, smooth_tile_height = 8;

  /// One for each image. A run rewrites these, and never the launches.
  const FrameRow* frames_on_host;
  FrameRow* frames;
  void* target;
  long long image_step, row_step, column_step, channel_step;
  int height, width, channels;
  Element element;
  Filter filter;
  bool is_reversed;
  float mean[3], scale[3];
};

/// A row that has passed the threshold.
struct alignas(16) Entry {
  Box box;
  float score;
  int label, row;
  float angle;
};

struct Tally {
  /// The first three are set if they hold for any row. The last says that the first pass has written the results.
  enum Flags { is_unusual = 1, has_passed = 2, has_pixels = 4, is_done = 8 };

  int count, flags;
};

enum class ClassUse : unsigned char { unwanted, wanted, unnamed };

/// Serves the four kernels that choose boxes. In the order of rank, 32 entries are a group and 32 groups a chunk.
/// The best few chunks usually fill the quota of boxes, so the last two kernels take those first, and then run again.
struct SelectionJob {
  static constexpr int chunk = 1024, most_kept = 1024;
  /// A bit for each pair of entries from two chunks.
  static constexpr int tile_words = chunk * chunk / 32;

  /// Counts the tiles of every pair of chunks before these, of which `better` is not the later.
  static HOST_DEVICE int tile_index(int better, int worse) { return worse * (worse + 1) / 2 + better; }
  HOST_DEVICE unsigned* tile(int image, int better, int worse) const {
    return tiles + (static_cast<long long>(image) * tile_index(0, chunks) + tile_index(better, worse)) * tile_words;
  }
  /// The corners, the score, the class, and then the fields that follow the classes.
  HOST_DEVICE int result_fields() const { return 6 + format.fields - format.first_score() - format.classes; }
  HOST_DEVICE long long place(int image, int row, int field) const {
    return (static_cast<long long>(image) * format.fields * rows) + static_cast<long long>(row) * row_step +
           static_cast<long long>(field) * field_step;
  }

  const void* table;
  const ClassUse* class_uses;
  /// For each image. Zero before the first kernel, and again after the last.
  Tally* tallies;
  // These have `capacity` places for each image.
  Entry* listed;
  /// For each of `listed`. A better entry has a greater one.
  unsigned long long* keys;
  /// With the best first.
  Entry* ranked;
  /// For each of `ranked` that is rotated, whether a better one overlaps it.
  unsigned char* is_hidden;
  /// Which upright boxes overlap, among the first `chunks` chunks. Within a chunk, word [group][entry] has the better
  /// boxes of that group. Between two chunks, word [better entry][group] has the worse ones.
  unsigned* tiles;
  /// In the host's memory. For each image: the number of boxes, or -1 to leave it to the host; then `most_kept` rows.
  float* results;
  RowFormat format;
  Element element;
  int rows, row_step, field_step, capacity, chunks;
  /// The chunks whose boxes this pass compares with all better ones.
  int first_chunk, end_chunk;
  bool is_last_pass;
  /// `limit` is what `overlap` takes.
  float threshold, limit;
};

/// The pixels of an object's mask.
struct MaskWindow {
  /// In `MaskJob::masks`.
  long long offset;
  int left, top, width, height;
};

/// Serves both kernels that make masks. A row of their grids takes one object.
struct MaskJob {
  const void* prototypes;
  const MaskWindow* windows;
  /// `count` for each object.
  const float* weights;
  /// For each column and each row of the image.
  const Sample *across, *down;
  /// A plane for each object.
  float* sums;
  unsigned char* masks;
  /// Set if a sum is not finite.
  int* has_fault;
  Element element;
  int count, height, width, prototype_step, cell_step;
};

}  // namespace fragments
}  // namespace ferrule
