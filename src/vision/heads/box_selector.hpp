#pragma once

#include "base/gpu.hpp"
#include "vision/heads/table_decoders.hpp"

namespace ferrule::vision {

/// Which of a head's boxes are reported.
struct Selection {
  ScoredRows head;
  float threshold = 0;
  float iou = 0;
  /// Empty for all.
  std::vector<int> classes;
  /// How many classes have names, or 0 if none has.
  std::int64_t names = 0;
};

/// Decodes a YOLO's table and suppresses its boxes on the GPU. Any thread may use it, with a Workspace of its own.
class BoxSelector {
 public:
  /// For batches of tables of one size, up to that of the one it was made for.
  struct Workspace {
    /// Of the input that the tables come from.
    Size input;
    std::int64_t rows = 0;
    Tensor tallies;
    Tensor listed;
    Tensor keys;
    Tensor ranked;
    Tensor is_hidden;
    /// How many chunks of each image `tiles` has room for.
    int chunks = 0;
    Tensor tiles;
    /// On the host, where the last kernel writes.
    Tensor results;
  };

  static bool suits(const ScoredRows& head);
  BoxSelector(std::shared_ptr<Gpu> gpu, Selection selection);

  const Table& table() const { return selection_.head.table; }
  Workspace workspace(const Shape& tables, Size input) const;
  /// `tables` is dense, on the GPU, and has a row for each image.
  Gpu::Fragment selection(const Tensor& tables, const Workspace& workspace) const;
  /// Once that has run: an image's kept rows, as Table::kept_name describes them. Nothing if the host
  /// must decode its table, which holds a fault, boxes in fractions, or more boxes than the kernels have room for.
  std::optional<Tensor> kept_rows(const Workspace& workspace, std::int64_t image) const;

 private:
  /// Of each kept row.
  std::int64_t result_fields() const;

  std::shared_ptr<Gpu> gpu_;
  Selection selection_;
  std::vector<Gpu::Kernel> kernels_;
  Tensor class_uses_;
};

}  // namespace ferrule::vision
