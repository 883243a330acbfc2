#include "import/caffe/weights.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "import/format.hpp"

namespace ferrule::caffe {
namespace {

constexpr const char* use_matching_files = "use the prototxt and the caffemodel of one and the same network";

Caffemodel load_caffemodel(const std::string& path) {
  const InputFile file(path);
  return at_place([&] { return join("in the weights ", path); },
                  [&] {
                    const std::string bytes = read_model_file(file);
                    if (is_caffemodel(bytes)) return read_caffemodel(bytes);
                    const char* found = is_mean_file(bytes) ? "a mean image" : "not a caffemodel";
                    if (!first_text_field(bytes).empty()) found = "text, such as a prototxt";
                    fail(ErrorCode::wrong_format, join("the weights file is ", found),
                         "pass the binary .caffemodel as the weights");
                  });
}

/// A blob that the prototxt itself holds.
Blob inline_blob(const TextField& text) {
  const Reals values = text.reals(text.has("double_data") ? "double_data" : "data");
  const Shape flat{std::ssize(values)};
  return {.shape = flat, .values = real_tensor({DType::f32, flat}, values)};
}

Integers without_ones(const Shape& shape) {
  Integers extents(shape.begin(), shape.end());
  std::erase(extents, 1);
  return extents;
}

/// Old files and converters pad and flatten shapes freely, but the same axes in another order are a mistake.
bool fits(const Shape& stored, const Shape& wanted) {
  const Integers ours = without_ones(wanted);
  const Integers theirs = without_ones(stored);
  return stored.count() == wanted.count() && (ours.size() != theirs.size() || ours == theirs);
}

/// The values of a filler that uses no random numbers; else the tensor tests false.
Tensor filled(const TextField& filler, const Shape& shape) {
  const std::string type = filler.text("type", "constant");
  if (type == "constant") return broadcast_view(scalar_tensor(DType::f32, filler.real("value")), shape).as(DType::f32);
  if (type != "bilinear" || shape.rank() != 4 || shape[2] != shape[3]) return {};
  const auto side = static_cast<double>(shape[3]);
  const double reach = std::ceil(side / 2);
  const auto tent = [&](std::int64_t at) { return 1 - std::abs(static_cast<double>(at) - (side - 1) / 2) / reach; };
  Tensor tensor(DType::f32, shape);
  std::int64_t index = 0;
  for (float& value : tensor.values<float>()) {
    value = static_cast<float>(tent(index % shape[3]) * tent(index / shape[3] % shape[2]));
    ++index;
  }
  return tensor;
}

}  // namespace

WeightSource::WeightSource(const ImportOptions& options, Model& model) : options_(options), model_(model) {
  if (!options.weights.empty()) file_ = load_caffemodel(options.weights);
}

void WeightSource::warn(const std::string& message) const {
  if (options_.log) options_.log(Severity::warning, message);
}

const std::vector<Blob>& LayerWeights::stored() {
  if (stored_) return *stored_;
  stored_.emplace();
  const std::string name = layer_.text("name");
  if (source_.file_ && source_.file_->layers.contains(name)) {
    const std::vector<std::vector<Blob>>& namesakes = source_.file_->layers.at(name);
    *stored_ = namesakes[std::min(source_.claims_[name]++, namesakes.size() - 1)];
  } else {
    for (const TextField* blob : layer_.all("blobs")) stored_->push_back(inline_blob(*blob));
  }
  return *stored_;
}

Constant LayerWeights::next(const BlobRequest& request) {
  constexpr std::int64_t most_values = std::int64_t{1} << 30;
  if (!request.shape.is_concrete()) {
    fail(ErrorCode::invalid_shape, join("the shape of the ", request.role, " is not known: ", request.shape),
         "give the shapes of the network's inputs, as in --shape NAME=1x3x224x224");
  }
  if (request.shape.count() > most_values) {
    fail(ErrorCode::invalid_shape, join("the ", request.role, " would have the shape ", request.shape),
         "a caffemodel cannot hold that many values; check the layer's sizes");
  }
  const std::size_t index = taken_++;
  const std::vector<const TextField*> all_settings = layer_.all("param");
  const TextField* settings = index < all_settings.size() ? all_settings[index] : nullptr;
  std::string shared_name;
  if (settings != nullptr) {
    shared_name = settings->kind == TextField::Kind::message ? settings->text("name") : settings->as_text();
  }
  if (const auto shared = source_.shared_.find(shared_name);
      stored().empty() && shared != source_.shared_.end() && shared->second.type().shape == request.shape) {
    return shared->second;
  }
  if (!stored().empty() && index >= stored().size()) {
    fail(ErrorCode::missing_weights,
         join("the layer needs its ", request.role, " ", request.shape, " as blob ", index + 1,
              ", but the weights hold only ", stored().size()),
         join("check `bias_term`, and ", use_matching_files));
  }
  const bool is_stored = !stored().empty() && stored()[index].values;
  Constant constant = is_stored ? from_file(stored()[index], request) : without_file(request, settings);
  if (!shared_name.empty()) source_.shared_.emplace(shared_name, constant);
  return constant;
}

void LayerWeights::check_all_taken() {
  if (taken_ == 0 || stored().size() <= taken_) return;
  fail(ErrorCode::invalid_model, join("the weights hold ", stored().size(), " blobs for a layer that takes ", taken_),
       join("check `bias_term`, and ", use_matching_files));
}

Constant LayerWeights::from_file(const Blob& blob, const BlobRequest& request) const {
  if (fits(blob.shape, request.shape)) return Constant(blob.values.as(DType::f32).reshaped(request.shape));
  fail(ErrorCode::invalid_shape,
       join("the layer needs ", request.role, " of shape ", request.shape, " (", request.shape.count(),
            " values), but ", source_.file_ ? source_.options_.weights : "the prototxt", " holds ", blob.shape, " (",
            blob.shape.count(), ")"),
       join("check `num_output` and the input's size, and ", use_matching_files));
}

Constant LayerWeights::without_file(const BlobRequest& request, const TextField* settings) {
  const std::string name = layer_.text("name");
  // A blob that training never changes is what its filler makes it, so deploy files may add such layers.
  const bool is_frozen =
      settings != nullptr && settings->kind == TextField::Kind::message && settings->real("lr_mult", 1) == 0;
  if (is_frozen && request.filler != nullptr && !request.filler->fields.empty()) {
    if (const Tensor values = filled(*request.filler, request.shape)) {
      if (source_.file_) {
        source_.warn(join("the caffemodel lacks layer ", quote(name), ", so its filler gives its ", request.role));
      }
      return Constant(values);
    }
  }
  if (!source_.options_.random_weights) refuse_missing(request);
  if (source_.file_ && taken_ == 1) {
    source_.warn(join("the caffemodel lacks layer ", quote(name), ", so its weights are random"));
  }
  source_.model_.has_random_weights = true;
  return random_constant({DType::f32, request.shape}, request.centre, request.spread, hash_text(name, taken_));
}

void LayerWeights::refuse_missing(const BlobRequest& request) const {
  const std::string need = join("the layer needs ", request.role, " of shape ", request.shape);
  if (!source_.file_) {
    fail(ErrorCode::missing_weights, join(need, ", and no caffemodel was given"),
         "pass it with --weights FILE.caffemodel, or use --random-weights for timing");
  }
  const std::string name = layer_.text("name");
  std::vector<std::string> names;
  for (const auto& [other, blobs] : source_.file_->layers) names.push_back(other);
  const std::vector<std::string> near = nearest_names(name, names);
  std::string held = names.empty() ? "it holds no weights at all" : join("its layers are ", quote_all(names, 5));
  if (!near.empty() && near[0] != name) held = join("its nearest names are ", quote_all(near));
  fail(ErrorCode::missing_weights, join(need, ", but ", source_.options_.weights, " has none for ", quote(name)),
       join(use_matching_files, "; layers are matched by name, and ", held));
}

}  // namespace ferrule::caffe
