// One layer of a prototxt, as its lowering sees it.
#pragma once

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/builder.hpp"
#include "import/caffe/weights.hpp"

namespace ferrule::caffe {

struct Layer {
  Builder& b;
  WeightSource& source;
  const TextField& text;
  /// The layer's own parameter block, such as `pooling_param`; empty if it has none.
  const TextField& param;
  const ValueIds& bottoms;
  std::size_t tops;
  LayerWeights weights;

  /// The first bottom.
  ValueId x() const { return bottoms.front(); }
  int rank() const { return b.rank(x()); }
  /// For the sizes that the file declares. They may size weights and word errors, but never enter the graph.
  const Shape& declared_shape() const;
  /// A parameter that names an axis of the first bottom.
  int axis(std::string_view field, std::int64_t otherwise) const;
  /// A required parameter from 1 to 2^31.
  std::int64_t positive(std::string_view field) const;
  /// The next blob.
  ValueId blob(const BlobRequest& request) { return b.graph().add_constant(weights.next(request)); }
  /// The next blob, with one value for each channel, shaped to broadcast over the first bottom.
  ValueId channel_blob(std::string_view role, double centre, std::string_view filler = {});
};

struct LayerType {
  static constexpr std::size_t any = std::numeric_limits<std::size_t>::max();

  std::string_view name;
  /// The name of its parameter block.
  std::string_view param;
  ValueIds (*lower)(Layer&);
  std::size_t least_bottoms = 1;
  std::size_t most_bottoms = 1;
  /// Whether it holds indices, coordinates or sums of squares, which FP16 would spoil.
  bool needs_fp32 = false;
};
using LayerTypes = std::span<const LayerType>;

LayerTypes detection_layers();
LayerTypes elementwise_layers();
LayerTypes index_layers();
LayerTypes normalising_layers();
LayerTypes recurrent_layers();
LayerTypes shape_layers();
LayerTypes window_layers();

/// The numbers from `first` up to, but not including, `last`.
Integers axis_range(std::int64_t first, std::int64_t last);

}  // namespace ferrule::caffe
