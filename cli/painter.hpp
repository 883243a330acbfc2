// The pictures that `run` makes from outputs.
#pragma once

#include "results.hpp"
#include "vision/drawing/picture.hpp"

namespace ferrule::cli {

/// The first output that is a segmentation, over one of the batch's images. `labels` is the number of class names.
Tensor paint_mask(const Results& results, const Batch& batch, std::int64_t row, std::size_t labels);

/// Shows the first output that is an image.
class OutputPainter {
 public:
  OutputPainter(const TensorInfo& input, const vision::Preprocessing& settings, const Arguments& arguments);

  Tensor paint(const Results& results, const Batch& batch, std::int64_t row);

 private:
  vision::PictureMaker maker_;
};

}  // namespace ferrule::cli
