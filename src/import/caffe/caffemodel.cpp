#include "import/caffe/caffemodel.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>

#include "base/fail.hpp"
#include "import/caffe/caffe.hpp"
#include "import/wire.hpp"

namespace ferrule::caffe {
namespace {

constexpr std::uint32_t layer_field = 100;
constexpr std::uint32_t v1_layer_field = 2;

[[noreturn]] void refuse_blob(std::string problem) {
  fail(ErrorCode::corrupt_file, std::move(problem), "the file is damaged; fetch or save it again");
}

Tensor copy_values(const void* data, std::size_t bytes, DType dtype) {
  if (bytes % size_of(dtype) != 0) refuse_blob(join("a blob has ", bytes, " bytes of ", dtype));
  Tensor values = uninitialised_tensor({dtype, {static_cast<std::int64_t>(bytes / size_of(dtype))}});
  std::memcpy(values.data(), data, bytes);
  return values;
}

DType raw_type(std::optional<std::int64_t> number) {
  if (!number) refuse_blob("a blob has raw_data but no raw_data_type");
  if (*number < 0 || *number > 2)
    refuse_blob(join("a blob's raw_data_type is ", *number, ", not a floating-point one"));
  return std::array{DType::f64, DType::f32, DType::f16}[static_cast<std::size_t>(*number)];
}

/// Where one generation of the schema keeps a layer's fields.
struct LayerFields {
  std::uint32_t name;
  std::uint32_t type;
  std::uint32_t blobs;
};
constexpr LayerFields current_fields{1, 2, 7};
constexpr LayerFields v1_fields{4, 5, 6};
constexpr LayerFields v0_fields{1, 2, 50};

struct StoredLayer {
  std::string name;
  std::string type;
  std::vector<Blob> blobs;
};

StoredLayer read_layer(std::string_view message, const LayerFields& numbers) {
  StoredLayer layer;
  for (WireReader field(message, "Caffe layer"); field.next();) {
    if (field.number() == numbers.name) layer.name = field.bytes();
    if (field.number() == numbers.type && field.type() == WireType::bytes) layer.type = field.bytes();
    if (field.number() != numbers.blobs) continue;
    at_place([&] { return join("at blob ", layer.blobs.size(), " of layer ", quote(layer.name)); },
             [&] { layer.blobs.push_back(read_blob(field.bytes())); });
  }
  return layer;
}

StoredLayer read_old_layer(std::string_view message) {
  for (WireReader field(message, "Caffe layer"); field.next();) {
    if (field.number() == 1) return read_layer(field.bytes(), v0_fields);
  }
  return read_layer(message, v1_fields);
}

/// No version is stored, so the flavour shows only in what the file uses.
class FlavourClues {
 public:
  void add(const StoredLayer& layer) {
    types_.insert(layer.type);
    for (const Blob& blob : layer.blobs) {
      if (blob.is_raw) raw_ = blob.values.dtype();
    }
    if (layer.type == "BatchNorm" && layer.blobs.size() == 5) {
      (layer.blobs[2].shape.count() == 1 ? has_new_norm_ : has_old_norm_) = true;
    }
  }

  bool has_raw_data() const { return raw_.has_value(); }

  std::string flavour() const {
    if (raw_) return join("NVCaffe 0.16 or later, as ", *raw_);
    if (has_new_norm_) return "NVCaffe 0.16 or later";
    if (has_old_norm_ || types_.contains("DetectNetTransformation")) return "NVCaffe 0.15";
    if (types_.contains("PriorBox") || types_.contains("AnnotatedData")) return "SSD-Caffe";
    if (types_.contains("BN") && types_.contains("Upsample")) return "SegNet's or ENet's Caffe";
    return types_.contains("") ? "BVLC Caffe before 1.0" : "BVLC Caffe or a compatible fork";
  }

 private:
  std::set<std::string, std::less<>> types_;
  std::optional<DType> raw_;
  bool has_new_norm_ = false;
  bool has_old_norm_ = false;
};

}  // namespace

Blob read_blob(std::string_view message) {
  std::optional<Integers> old_extents;
  std::optional<Integers> extents;
  std::vector<float> floats;
  Reals doubles;
  std::string_view raw;
  std::optional<std::int64_t> raw_number;
  for (WireReader field(message, "BlobProto"); field.next();) {
    if (field.number() <= 4) {
      if (!old_extents) old_extents.emplace(4);
      (*old_extents)[field.number() - 1] = field.integer();
    }
    if (field.number() == 5) field.append(floats);
    if (field.number() == 8) field.append(doubles);
    if (field.number() == 10) raw_number = field.integer();
    if (field.number() == 12) raw = field.bytes();
    if (field.number() != 7) continue;
    extents.emplace();
    for (WireReader dim(field.bytes(), "BlobShape"); dim.next();) {
      if (dim.number() == 1) dim.append(*extents);
    }
  }
  Blob blob{.is_raw = doubles.empty() && floats.empty() && !raw.empty()};
  if (!floats.empty()) blob.values = copy_values(floats.data(), floats.size() * sizeof(float), DType::f32);
  if (!doubles.empty()) blob.values = copy_values(doubles.data(), doubles.size() * sizeof(double), DType::f64);
  if (blob.is_raw) blob.values = copy_values(raw.data(), raw.size(), raw_type(raw_number));
  const Integers stated = old_extents.value_or(extents.value_or(Integers{blob.values.count()}));
  if (std::ranges::any_of(stated, [](std::int64_t extent) { return extent < 0; })) {
    refuse_blob(join("a blob's shape is ", stated));
  }
  blob.shape = Shape(stated);
  if (blob.shape.count() != blob.values.count() && blob.values) {
    refuse_blob(join("a blob of shape ", blob.shape, " holds ", blob.values.count(), " values"));
  }
  return blob;
}

bool is_caffemodel(std::string_view bytes) {
  const WireOutline outline = outline_message(bytes);
  if (outline.fields.empty() || outline.has(1, WireType::varint)) return false;
  return std::ranges::any_of(outline.fields, [](const WireOutline::Field& field) {
    if (field.type != WireType::bytes || (field.number != layer_field && field.number != v1_layer_field)) return false;
    const WireOutline layer = outline_message(field.bytes);
    if (layer.is_malformed) return false;
    if (field.number == layer_field) return layer.has(1, WireType::bytes);
    return (layer.has(4, WireType::bytes) && layer.has(5, WireType::varint)) ||
           (layer.has(1, WireType::bytes) && layer.has(3, WireType::bytes));
  });
}

bool is_mean_file(std::string_view bytes) {
  const WireOutline outline = outline_message(bytes);
  const bool has_values = outline.has(5, WireType::bytes) || outline.has(5, WireType::fixed32) ||
                          outline.has(12, WireType::bytes) || outline.has(8, WireType::bytes);
  const bool has_old_shape = outline.has(3, WireType::varint) && outline.has(4, WireType::varint);
  const bool has_shape = outline.has(7, WireType::bytes) && !outline.has(1, WireType::varint);
  return !outline.is_malformed && has_values && (has_old_shape || has_shape) && !outline.has(1, WireType::bytes);
}

Caffemodel read_caffemodel(std::string_view bytes) {
  Caffemodel model;
  FlavourClues clues;
  for (WireReader field(bytes, "caffemodel"); field.next();) {
    if (field.number() != layer_field && field.number() != v1_layer_field) continue;
    StoredLayer layer =
        field.number() == layer_field ? read_layer(field.bytes(), current_fields) : read_old_layer(field.bytes());
    clues.add(layer);
    if (!layer.blobs.empty()) model.layers[layer.name].push_back(std::move(layer.blobs));
  }
  model.flavour = clues.flavour();
  model.has_raw_data = clues.has_raw_data();
  return model;
}

Tensor read_mean(std::string_view bytes) {
  refuse_foreign_file(bytes);
  if (!is_mean_file(bytes)) {
    fail(ErrorCode::wrong_format,
         is_caffemodel(bytes) ? "the file is a caffemodel, not a mean image" : "the file is not a Caffe mean image",
         "name the .binaryproto file that the model was trained with");
  }
  const Blob blob = read_blob(bytes);
  const int rank = blob.shape.rank();
  const Shape image{rank >= 3 ? blob.shape[-3] : 1, rank >= 2 ? blob.shape[-2] : 1, rank >= 1 ? blob.shape[-1] : 1};
  if (!blob.values || rank < 2 || image.count() != blob.values.count()) {
    fail(ErrorCode::invalid_shape, join("the mean file holds ", blob.values.count(), " values of shape ", blob.shape),
         "a mean is one image, [channels, height, width]");
  }
  return blob.values.as(DType::f32).reshaped(image);
}

}  // namespace ferrule::caffe
