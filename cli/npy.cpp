#include "npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// In DType's order.
constexpr std::array<std::string_view, 13> type_codes = {"f4", "f2", "",   "f8", "i1", "i2", "i4",
                                                         "i8", "u1", "u2", "u4", "u8", "b1"};

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

[[noreturn]] void refuse(std::string_view cause) {
  fail(ErrorCode::corrupt_file, join("the .npy file ", cause), "copy it again, or write it with numpy.save");
}

/// What follows `'key':` in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) refuse(join("has no ", key, " in its header"));
  return header.substr(start);
}

Shape parse_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  if (text[0] != '(' || end == std::string_view::npos) refuse("has a damaged shape");
  Shape shape;
  for (std::string_view part : vision::split(text.substr(1, end - 1), ',')) {
    // Python 2 marked long integers.
    if (part.ends_with('L')) part.remove_suffix(1);
    if (part.empty()) continue;
    std::int64_t extent = -1;
    if (std::from_chars(part.begin(), part.end(), extent).ptr != part.end() || extent < 0) {
      refuse(join("has the extent ", quote(part)));
    }
    shape.push_back(extent);
  }
  return shape;
}

Header parse_header(std::string_view text) {
  const std::string_view quoted = value_of(text, "descr");
  const std::string_view description = quoted.substr(1, quoted.find(quoted[0] == '[' ? ']' : quoted[0], 1) - 1);
  const std::string_view code = description.substr(std::min(description.find_first_not_of("<>|="), description.size()));
  const auto* found = std::ranges::find(type_codes, code);
  if (code.empty() || found == type_codes.end()) {
    fail(ErrorCode::invalid_type, join("the .npy file holds elements of the type ", quote(description)),
         "save an array of plain numbers or booleans, as with array.astype(\"float32\")");
  }
  return {.type = {static_cast<DType>(found - type_codes.begin()), parse_shape(value_of(text, "shape"))},
          .big_endian = description.starts_with('>'),
          .fortran_order = value_of(text, "fortran_order").starts_with("True")};
}

Tensor from_fortran_order(const Tensor& stored) {
  Strides strides = stored.shape();
  std::int64_t stride = 1;
  for (int axis = 0; axis < strides.rank(); ++axis) {
    strides[axis] = stride;
    stride *= stored.shape()[axis];
  }
  return strided_view(stored, stored.shape(), strides).as(stored.dtype());
}

/// Gives the header's text, and moves `offset` past it.
std::string read_header(const InputFile& file, std::uint64_t& offset) {
  const std::string start = file.read(0, std::min<std::uint64_t>(file.size(), 12));
  if (!is_npy(start)) {
    const bool is_zip = start.starts_with("PK");
    fail(ErrorCode::wrong_format,
         is_zip ? "this is a zip archive, such as a .npz or .pt file" : "this is not a .npy file",
         "write one array with numpy.save");
  }
  if (start.size() < 12) refuse("ends inside its header");
  offset = start[6] == 1 ? 10 : 12;
  std::uint64_t length = 0;
  for (std::size_t i = offset; i-- > 8;) length = length << 8 | static_cast<unsigned char>(start[i]);
  if (length > file.size() - offset) refuse("ends inside its header");
  offset += length;
  return file.read(offset - length, length);
}

Tensor read_array(const InputFile& file, const Log& log) {
  std::uint64_t offset = 0;
  const Header header = parse_header(read_header(file, offset));
  const auto size = static_cast<std::int64_t>(size_of(header.type.dtype));
  const std::int64_t bytes = checked_product(header.type.shape.count(), size);
  if (static_cast<std::uint64_t>(bytes) > file.size() - offset) {
    refuse(join("has ", file.size() - offset, " bytes of data, but ", header.type, " needs ", bytes));
  }
  Tensor tensor = uninitialised_tensor(header.type);
  auto* data = static_cast<unsigned char*>(tensor.data());
  file.read(offset, data, bytes);
  if (header.type.dtype == DType::boolean) {
    std::transform(data, data + bytes, data, [](unsigned char byte) { return byte != 0; });
  }
  if (header.big_endian) {
    for (std::int64_t i = 0; i < bytes; i += size) std::reverse(data + i, data + i + size);
    if (log) log(Severity::note, join(quote(file.path()), " is big-endian; converted"));
  }
  if (!header.fortran_order || bytes == 0) return tensor;
  if (log) log(Severity::note, join(quote(file.path()), " is in Fortran order; converted"));
  return from_fortran_order(tensor);
}

/// Its length does not depend on the first extent, which may therefore grow.
std::string header_for(const TensorType& type) {
  constexpr std::int64_t most_digits = 19;
  std::string header = join("{'descr': '", size_of(type.dtype) == 1 ? '|' : '<',
                            type_codes[static_cast<std::size_t>(type.dtype)], "', 'fortran_order': False, 'shape': (");
  for (const std::int64_t extent : type.shape) header += join(extent, ", ");
  header += "), }";
  const std::int64_t spare = type.shape.rank() > 0 ? most_digits - std::ssize(join(type.shape[0])) : 0;
  // The data starts at a multiple of 64 bytes.
  header.resize(round_up(std::ssize(header) + spare + 11, 64) - 11, ' ');
  header += '\n';
  return join(magic, '\1', '\0', static_cast<char>(header.size()), static_cast<char>(header.size() >> 8), header);
}

Tensor as_stored(const Tensor& tensor) {
  return tensor.as(tensor.dtype() == DType::bf16 ? DType::f32 : tensor.dtype());
}

std::string_view bytes_of(const Tensor& dense) { return {static_cast<const char*>(dense.data()), dense.byte_count()}; }

}  // namespace

bool is_npy(std::string_view first_bytes) { return first_bytes.starts_with(magic); }

Tensor read_npy(const std::string& path, const Log& log) {
  const InputFile file(path);
  return at_place([&] { return join("in ", path); }, [&] { return read_array(file, log); });
}

Tensor read_npy_part(const std::string& path, std::int64_t first, const Shape& shape) {
  const InputFile file(path);
  std::uint64_t offset = 0;
  const DType dtype = parse_header(read_header(file, offset)).type.dtype;
  Tensor tensor = uninitialised_tensor({dtype, shape});
  file.read(offset + first * size_of(dtype), tensor.data(), tensor.byte_count());
  return tensor;
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const Tensor dense = as_stored(tensor);
  OutputFile file(path);
  file.write(header_for(dense.type()));
  file.write(bytes_of(dense));
  file.commit(false);
}

void append_npy(const std::string& path, const Tensor& rows) {
  const InputFile file(path);
  std::uint64_t offset = 0;
  TensorType type = parse_header(read_header(file, offset)).type;
  // The header follows the data, so that it never promises more than there is.
  write_file_at(path, file.size(), bytes_of(as_stored(rows)));
  type.shape[0] += rows.shape()[0];
  write_file_at(path, 0, header_for(type));
}

}  // namespace ferrule::cli
