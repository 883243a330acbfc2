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
  /// The output that the kept boxes' masks are made of, if there is one.
  std::string prototypes;
};

/// Decodes a YOLO's table and suppresses its boxes on the GPU. Any thread may use it, with a Workspace of its own.
class BoxSelector {
 public:
  /// For tables of one type.
  struct Workspace {
    /// Of the input that the tables come from.
    Size input;
    std::int64_t images = 0;
    std::int64_t rows = 0;
    Tensor tallies;
    Tensor lists;
    /// On the host, where the last kernel writes.
    Tensor results;
  };

  static bool suits(const ScoredRows& head);
  BoxSelector(std::shared_ptr<Gpu> gpu, Selection selection);

  const Table& table() const { return selection_.head.table; }
  const std::string& prototypes() const { return selection_.prototypes; }
  Workspace workspace(const Shape& tables, Size input) const;
  /// `tables` is dense, on the GPU, and has a row for each image.
  void start(const Tensor& tables, const Workspace& workspace, Stream stream) const;
  /// Once the stream has passed that: an image's kept rows, as Table::kept_name describes them. Nothing if the host
  /// must decode its table, which holds a fault, boxes in fractions, or more boxes than the kernels have room for.
  std::optional<Tensor> kept_rows(const Workspace& workspace, std::int64_t image) const;

 private:
  std::int64_t extra_fields() const;

  std::shared_ptr<Gpu> gpu_;
  Selection selection_;
  std::array<Gpu::Kernel, 3> stages_;
  Tensor classes_wanted_;
};

}  // namespace ferrule::vision
