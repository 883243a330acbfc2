#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "bindings.hpp"

namespace ferrule::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_unsigned(dtype) ? Code::UInt : Code::Int;
  if (is_float(dtype)) code = dtype == DType::bf16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(size_of(dtype) * 8), 1};
}

template <class Array>
std::optional<Tensor> import_array(nb::handle source, std::optional<int> gpu) {
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(source, *array, false) || !array->is_valid()) return std::nullopt;
  TensorType type;
  while (dlpack_type(type.dtype) != array->dtype()) {
    if (type.dtype == DType::boolean) return std::nullopt;
    type.dtype = static_cast<DType>(static_cast<int>(type.dtype) + 1);
  }
  WrapOptions options{.strides = Strides(), .owner = array};
  for (std::size_t axis = 0; axis < array->ndim(); ++axis) {
    type.shape.push_back(static_cast<std::int64_t>(array->shape(axis)));
    options.strides->push_back(array->stride(axis));
  }
  const int device = array->device_type();
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    options.memory = Memory::cuda;
    if (gpu && *gpu != array->device_id()) {
      fail(ErrorCode::invalid_argument,
           join("a tensor is on cuda:", array->device_id(), ", and the engine runs on cuda:", *gpu),
           "move the tensor, or load the engine on that device");
    }
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    return std::nullopt;
  }
  return Tensor::wrap(const_cast<void*>(static_cast<const void*>(array->data())), type, std::move(options));
}

template <class Framework>
nb::object export_array(const Tensor& tensor, int gpu) {
  std::array<std::size_t, Shape::max_rank> extents{};
  std::ranges::copy(tensor.shape(), extents.begin());
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const bool is_on_host = tensor.memory() == Memory::host;
  return nb::ndarray<Framework>(tensor.data(), static_cast<std::size_t>(tensor.shape().rank()), extents.data(), owner,
                                tensor.strides().begin(), dlpack_type(tensor.dtype()),
                                is_on_host ? nb::device::cpu::value : nb::device::cuda::value, is_on_host ? 0 : gpu)
      .cast();
}

}  // namespace

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string text_of(nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) {
    fail(ErrorCode::invalid_argument, join(nb::repr(text).c_str(), " is not a string"), "pass a str");
  }
  const nb::object encoded = nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!encoded.is_valid()) throw nb::python_error();
  const auto bytes = nb::borrow<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

nb::object to_python(const Shape& shape) {
  if (!shape.has_rank()) return nb::none();
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

nb::list to_python(const std::vector<TensorInfo>& tensors) {
  nb::list list;
  for (const auto& [name, type] : tensors) {
    list.append(nb::make_tuple(to_python(name), to_python(to_string(type.dtype)), to_python(type.shape)));
  }
  return list;
}

nb::tuple to_python(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_python(text));
  return nb::tuple(list);
}

nb::dict to_python(const Metadata& metadata) {
  nb::dict dict;
  for (const auto& [key, value] : metadata) dict[to_python(key)] = to_python(value);
  return dict;
}

Shape shape_of(nb::handle extents) {
  Shape shape;
  for (const nb::handle item : extents) {
    std::int64_t extent = unknown_extent;
    if (!item.is_none() && (!nb::try_cast(item, extent) || extent < unknown_extent)) {
      fail(ErrorCode::invalid_argument, join(nb::repr(extents).c_str(), " is not a shape"),
           "give whole numbers, as in (1, 3, 224, 224), with -1 for an extent that may vary");
    }
    shape.push_back(extent);
  }
  return shape;
}

Shapes shapes_of(const nb::dict& shapes) {
  Shapes result;
  for (const auto [name, extents] : shapes) result[text_of(name)] = shape_of(extents);
  return result;
}

std::vector<std::string> texts_of(nb::handle texts) {
  if (nb::isinstance<nb::str>(texts)) return {text_of(texts)};
  std::vector<std::string> result;
  for (const nb::handle text : texts) result.push_back(text_of(text));
  return result;
}

Tensor tensor_of(nb::handle array, std::string_view name, Use use, std::optional<int> gpu) {
  std::optional<Tensor> tensor =
      use == Use::write ? import_array<nb::ndarray<>>(array, gpu) : import_array<nb::ndarray<nb::ro>>(array, gpu);
  if (!tensor && use == Use::read) {
    tensor = import_array<nb::ndarray<nb::ro>>(nb::module_::import_("ferrule._frameworks").attr("coerce")(array), gpu);
  }
  if (tensor) return *std::move(tensor);
  fail(ErrorCode::invalid_type,
       join("the ", nb::inst_name(array).c_str(), " given for ", name.empty() ? "the tensor" : quote(name), " is not ",
            use == Use::write ? "a writable" : "an", " array of real numbers or booleans"),
       "pass a NumPy, PyTorch or CuPy array that is on the host or on an NVIDIA GPU");
}

nb::object to_numpy(const Tensor& tensor) {
  return export_array<nb::numpy>(tensor.dtype() == DType::bf16 ? tensor.as(DType::f32) : tensor, 0);
}

nb::object to_dlpack(const Tensor& tensor, int gpu) { return export_array<nb::array_api>(tensor, gpu); }

void log_line(Severity severity, std::string_view text) {
  const nb::gil_scoped_acquire locked;
  const nb::object logger = nb::module_::import_("logging").attr("getLogger")("ferrule");
  logger.attr(severity == Severity::warning ? "warning" : "info")("%s", to_python(text));
}

}  // namespace ferrule::python
