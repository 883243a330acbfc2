// Finding, checking and, for timing, inventing the weights of each layer.
#pragma once

#include <optional>

#include "graph/constant.hpp"
#include "import/caffe/caffemodel.hpp"
#include "import/import.hpp"
#include "import/random_weights.hpp"
#include "import/text_proto.hpp"

namespace ferrule::caffe {

/// What a layer asks of one blob.
struct BlobRequest {
  /// For errors, such as `bias`.
  std::string_view role;
  Shape shape;
  /// Random values are uniform within `spread` of `centre`.
  double centre = 0;
  double spread = 0.1;
  /// How the prototxt initialises it, if it may say.
  const TextField* filler = nullptr;
};

/// The weights of a whole network.
class WeightSource {
 public:
  /// Reads the caffemodel that `options` names, if any.
  WeightSource(const ImportOptions& options, Model& model);

  /// Null without a caffemodel.
  const Caffemodel* file() const { return file_ ? &*file_ : nullptr; }
  void warn(const std::string& message) const;

 private:
  friend class LayerWeights;

  const ImportOptions& options_;
  Model& model_;
  std::optional<Caffemodel> file_;
  /// How many layers of each name have claimed their blobs.
  std::map<std::string, std::size_t, std::less<>> claims_;
  std::map<std::string, Constant, std::less<>> shared_;
};

/// The blobs of one layer, which it takes in the order that Caffe stores them.
class LayerWeights {
 public:
  LayerWeights(WeightSource& source, const TextField& layer) : source_(source), layer_(layer) {}

  /// Empty if the files hold none for this layer.
  const std::vector<Blob>& stored();
  /// The next blob, as float32.
  Constant next(const BlobRequest& request);
  /// Passes over a blob that inference does not use.
  void skip() { ++taken_; }
  /// Throws if the files hold more blobs than the layer took.
  void check_all_taken();

 private:
  Constant from_file(const Blob& blob, const BlobRequest& request) const;
  Constant without_file(const BlobRequest& request, const TextField* settings);
  [[noreturn]] void refuse_missing(const BlobRequest& request) const;

  WeightSource& source_;
  const TextField& layer_;
  std::optional<std::vector<Blob>> stored_;
  std::size_t taken_ = 0;
};

}  // namespace ferrule::caffe
