#include "import/onnx/tensors.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "import/format.hpp"
#include "import/onnx/proto.hpp"
#include "import/wire.hpp"

namespace ferrule::onnx {
namespace {

/// External tensors of this size are read again when needed, so that a large model need not fit in memory twice.
constexpr std::int64_t smallest_deferred = std::int64_t{1} << 20;
constexpr std::int64_t most_inflated_bytes = std::int64_t{1} << 30;

Shape checked_shape(const Integers& extents) {
  if (std::ranges::any_of(extents, [](std::int64_t extent) { return extent < 0; })) {
    fail(ErrorCode::invalid_model, join("a stored tensor has the shape ", extents), "no extent may be negative");
  }
  return Shape(extents);
}

std::int64_t stored_bytes(const ElementType& type, const Shape& shape) {
  return divide_up(checked_product(shape.count(), type.bits), 8);
}

void expect_bytes(std::uint64_t found, const ElementType& type, const Shape& shape) {
  if (found == static_cast<std::uint64_t>(stored_bytes(type, shape))) return;
  fail(ErrorCode::corrupt_file,
       join("a tensor of ", type.name, shape, " needs ", stored_bytes(type, shape), " bytes of data, and has ", found),
       "export the model again, with its weights");
}

Tensor decode(std::string_view bytes, const ElementType& type, const Shape& shape) {
  expect_bytes(bytes.size(), type, shape);
  const Tensor tensor = uninitialised_tensor({type.held_as, shape});
  if (!type.is_narrow() && type.held_as != DType::boolean) {
    std::ranges::copy(bytes, static_cast<char*>(tensor.data()));
    return tensor;
  }
  Reals values(std::size_t{1} << type.bits);
  for (unsigned i = 0; i < values.size(); ++i) values[i] = type.is_narrow() ? type.decode(i) : std::min(i, 1U);
  const Tensor table = real_tensor({type.held_as, {std::ssize(values)}}, values);
  const std::size_t size = size_of(type.held_as);
  const auto bits = static_cast<std::size_t>(type.bits);
  for (std::size_t i = 0, count = tensor.count(); i < count; ++i) {
    const std::size_t pattern = (static_cast<unsigned char>(bytes[i * bits / 8]) >> (i * bits % 8)) % values.size();
    std::memcpy(static_cast<char*>(tensor.data()) + i * size, static_cast<char*>(table.data()) + pattern * size, size);
  }
  return tensor;
}

template <class T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// Empty if there is no such file.
std::string resolve(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  return resolved ? resolved.get() : "";
}

/// With its final slash.
std::string folder_of(const std::string& path) {
  return path.find('/') == std::string::npos ? "./" : path.substr(0, path.rfind('/') + 1);
}

/// The file at `location`, or nothing if it is missing. Links may lead only to the model's folder or, if the model is
/// itself a link, as in a Hugging Face cache, to the folder that it leads to.
std::string locate(const std::string& model_path, std::string_view location) {
  const auto refuse = [&] {
    fail(ErrorCode::invalid_model, join("the external data ", quote(location), " is not inside the model's folder"),
         "keep the data beside the model, and refer to it by a relative path with no links or \"..\"");
  };
  if (location.empty() || location.starts_with('/') || location.find('\0') != std::string_view::npos ||
      join("/", location, "/").find("/../") != std::string::npos) {
    refuse();
  }
  if (model_path.empty()) return {};
  std::string named = resolve(folder_of(model_path));
  if (!named.ends_with('/')) named += '/';
  const std::string real = folder_of(resolve(model_path));
  std::string path = resolve(join(named, location));
  if (path.empty()) path = resolve(join(real, location));
  if (!path.empty() && !path.starts_with(named) && !path.starts_with(real)) refuse();
  return path;
}

std::uint64_t number_in(const Pairs& pairs, std::string_view key, std::uint64_t absent) {
  const auto found = pairs.find(key);
  if (found == pairs.end()) return absent;
  const std::string_view text = found->second;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size()) return number;
  fail(ErrorCode::invalid_model, join("the external data's ", key, " is ", quote(text)), "it must be a count of bytes");
}

Tensor read_external(const std::string& path, std::uint64_t offset, const ElementType& type, const Shape& shape) {
  const InputFile file(path);
  const auto bytes = static_cast<std::uint64_t>(stored_bytes(type, shape));
  // Weights may start with any bytes, so a file is taken for another kind only if it is too short, or a pointer.
  const std::string head = file.read(0, std::min<std::uint64_t>(file.size(), 4096));
  if (offset > file.size() || bytes > file.size() - offset || head.starts_with("version https://git-lfs")) {
    at_place([&] { return join("in the external data ", path); }, [&] { refuse_foreign_file(head); });
  }
  return decode(file.read(offset, bytes), type, shape);
}

/// Small enough that activations stay finite, and positive in vectors, which may be variances.
Constant invent(const TensorType& type, std::uint64_t seed) {
  return Constant::deferred(type, hash_text(to_string(type), seed), [type, seed] {
    const Tensor tensor(DType::f32, type.shape);
    const bool is_vector = type.shape.rank() < 2 || tensor.count() == 0;
    const float range =
        is_vector ? 1 : 2 / std::sqrt(static_cast<float>(tensor.count()) / static_cast<float>(type.shape[0]));
    std::uint64_t state = seed;
    for (float& value : tensor.values<float>()) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      value = (static_cast<float>(state >> 40) * 0x1p-24F - (is_vector ? 0 : 0.5F)) * range;
    }
    return tensor.as(type.dtype);
  });
}

}  // namespace

struct TensorReader::Message {
  std::string_view name;
  Integers extents;
  std::int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  Reals doubles;
  Integers integers;
  Pairs external;
  bool is_external = false;
};

TensorReader::Message TensorReader::parse(std::string_view message) {
  Message tensor;
  for (WireReader field(message, "TensorProto"); field.next();) {
    const std::uint32_t number = field.number();
    if (number == 1) field.append(tensor.extents);
    if (number == 2) tensor.type = field.integer();
    if (number == 4) field.append(tensor.floats);
    if (number == 5 || number == 7 || number == 11) field.append(tensor.integers);
    if (number == 8) tensor.name = field.bytes();
    if (number == 9) tensor.raw = field.bytes();
    if (number == 10) field.append(tensor.doubles);
    if (number == 13) parse_pair(field.bytes(), tensor.external);
    if (number == 14) tensor.is_external = field.integer() == 1;
  }
  return tensor;
}

StoredTensor TensorReader::dense(std::string_view message) {
  const Message tensor = parse(message);
  const ElementType& type = element_type(tensor.type);
  const Shape shape = checked_shape(tensor.extents);
  if (tensor.is_external) return {external(tensor, type, shape), &type};
  if (tensor.raw && !tensor.raw->empty()) return {weights_.hold(Constant(decode(*tensor.raw, type, shape))), &type};
  if (type.held_as == DType::f64) return {Constant(decode(bytes_of(tensor.doubles), type, shape)), &type};
  if (&type == &element_type(DType::f32)) return {Constant(decode(bytes_of(tensor.floats), type, shape)), &type};
  // Every other type keeps its bit patterns in the low bytes of integers.
  std::string bytes;
  const std::string_view wide = bytes_of(tensor.integers);
  for (std::size_t i = 0; i < wide.size(); i += sizeof(std::int64_t)) bytes += wide.substr(i, divide_up(type.bits, 8));
  return {Constant(decode(bytes, type, shape)), &type};
}

Constant TensorReader::external(const Message& tensor, const ElementType& type, const Shape& shape) {
  const std::string_view location = tensor.external.contains("location") ? tensor.external.at("location") : "";
  const std::string path = locate(model_path_, location);
  if (path.empty() && may_invent_ && is_float(type.held_as)) {
    has_invented_ = true;
    return invent({type.held_as, shape}, hash_text(tensor.name));
  }
  if (path.empty()) {
    fail(ErrorCode::missing_weights, join("the weights are in ", quote(location), ", which is not beside the model"),
         model_path_.empty() ? "import the model from its file, not from memory"
                             : "copy that file into the model's folder, under that name");
  }
  const std::int64_t bytes = stored_bytes(type, shape);
  expect_bytes(number_in(tensor.external, "length", static_cast<std::uint64_t>(bytes)), type, shape);
  const std::uint64_t offset = number_in(tensor.external, "offset", 0);
  Constant constant(read_external(path, offset, type, shape));
  if (bytes < smallest_deferred) return constant;
  return Constant::deferred(constant.type(), constant.id(), [path, offset, &type, shape, id = constant.id()] {
    Tensor again = read_external(path, offset, type, shape);
    if (content_id(again) == id) return again;
    fail(ErrorCode::corrupt_file, join(quote(path), " has changed since the model was imported"),
         "import the model again, and leave its files alone until the engine is saved");
  });
}

StoredTensor TensorReader::sparse(std::string_view message) {
  std::string_view values_message;
  std::string_view indices_message;
  Integers extents;
  for (WireReader field(message, "SparseTensorProto"); field.next();) {
    if (field.number() == 1) values_message = field.bytes();
    if (field.number() == 2) indices_message = field.bytes();
    if (field.number() == 3) field.append(extents);
  }
  const StoredTensor stored = dense(values_message);
  const Tensor values = stored.constant.tensor();
  const Shape shape = checked_shape(extents);
  const auto size = static_cast<std::int64_t>(size_of(values.dtype()));
  inflated_bytes_ = checked_sum(inflated_bytes_, checked_product(shape.count(), size));
  if (inflated_bytes_ > most_inflated_bytes) {
    fail(ErrorCode::limit_exceeded, "the sparse tensors would fill more than the limit of 1 GiB", "store them dense");
  }
  const Tensor tensor(values.dtype(), shape);
  if (values.count() == 0) return {Constant(tensor), stored.type};
  const Integers indices = read_integers(dense(indices_message).constant.tensor());
  // Each value has one flat index, or one for each axis.
  const Shape bounds = std::ssize(indices) == values.count() ? Shape{shape.count()} : shape;
  bool fits = std::ssize(indices) == values.count() * bounds.rank();
  for (std::int64_t i = 0; fits && i < values.count(); ++i) {
    std::int64_t offset = 0;
    for (int axis = 0; fits && axis < bounds.rank(); ++axis) {
      const std::int64_t index = indices[i * bounds.rank() + axis];
      fits = index >= 0 && index < bounds[axis];
      if (fits) offset = offset * bounds[axis] + index;
    }
    if (fits)
      std::memcpy(static_cast<char*>(tensor.data()) + offset * size, static_cast<char*>(values.data()) + i * size,
                  size);
  }
  if (fits) return {Constant(tensor), stored.type};
  fail(ErrorCode::invalid_model, join("the indices of a sparse tensor do not fit its shape ", shape),
       "export the model again");
}

}  // namespace ferrule::onnx
