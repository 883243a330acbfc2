#include "arrays.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::python {

/// DLPackExchangeAPI of DLPack 1.3. Its calls give 0, or set a Python exception.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* earlier_api;
  const void* allocate;
  const void* to_managed;
  const void* from_managed;
  /// May be null.
  int (*describe)(void* array, nb::dlpack::dltensor* described);
  int (*current_stream)(int device_type, std::int32_t device, Stream* stream);
};

namespace {

nb::object frameworks(const char* name) { return nb::module_::import_("ferrule._frameworks").attr(name); }

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_unsigned(dtype) ? Code::UInt : Code::Int;
  if (is_float(dtype)) code = dtype == DType::bf16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(size_of(dtype) * 8), 1};
}

/// Nothing for a type or a device that Ferrule lacks.
std::optional<Tensor> wrap(const nb::dlpack::dltensor& array, std::optional<int> gpu, std::shared_ptr<void> owner) {
  TensorType type;
  while (dlpack_type(type.dtype) != array.dtype) {
    if (type.dtype == DType::boolean) return std::nullopt;
    type.dtype = static_cast<DType>(static_cast<int>(type.dtype) + 1);
  }
  const auto rank = static_cast<std::size_t>(array.ndim);
  type.shape = Shape(std::span<const std::int64_t>(array.shape, rank));
  WrapOptions options{.owner = std::move(owner)};
  if (array.strides != nullptr) options.strides = Strides(std::span<const std::int64_t>(array.strides, rank));
  const auto [device, ordinal] = array.device;
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    options.memory = Memory::cuda;
    if (gpu && *gpu != ordinal) {
      fail(ErrorCode::invalid_argument, join("a tensor is on cuda:", ordinal, ", and the engine runs on cuda:", *gpu),
           "move the tensor, or load the engine on that device");
    }
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    return std::nullopt;
  }
  return Tensor::wrap(static_cast<char*>(array.data) + array.byte_offset, type, std::move(options));
}

template <class Array>
std::optional<Tensor> import_as(nb::handle source, std::optional<int> gpu) {
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(source, *array, false) || !array->is_valid()) return std::nullopt;
  return wrap({.data = const_cast<void*>(static_cast<const void*>(array->data())),
               .device = {array->device_type(), array->device_id()},
               .ndim = static_cast<std::int32_t>(array->ndim()),
               .dtype = array->dtype(),
               .shape = const_cast<std::int64_t*>(array->shape_ptr()),
               .strides = const_cast<std::int64_t*>(array->stride_ptr())},
              gpu, array);
}

/// `source` is `array`, or what that has exported.
Tensor import_array(nb::handle source, nb::handle array, std::string_view name, Use use, std::optional<int> gpu) {
  using ReadOnly = nb::ndarray<nb::ro>;
  std::optional<Tensor> tensor =
      use == Use::write ? import_as<nb::ndarray<>>(source, gpu) : import_as<ReadOnly>(source, gpu);
  if (!tensor && use == Use::read) tensor = import_as<ReadOnly>(call(frameworks("coerce"), source), gpu);
  if (tensor) return *std::move(tensor);
  fail(ErrorCode::invalid_type,
       join("the ", nb::inst_name(array).c_str(), " given for ", name.empty() ? "the tensor" : quote(name), " is not ",
            use == Use::write ? "a writable" : "an", " array of real numbers or booleans"),
       "pass a NumPy, PyTorch or CuPy array that is on the host or on an NVIDIA GPU");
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

/// Reads a CudaArray of ferrule._frameworks.
Foreign from_cuda_interface(nb::handle described) {
  WrapOptions options{.memory = Memory::cuda};
  if (const nb::object strides = described.attr("strides"); !strides.is_none()) {
    options.strides.emplace();
    for (const nb::handle stride : strides) options.strides->push_back(nb::cast<std::int64_t>(stride));
  }
  const TensorType type{dtype_named(text_of(described.attr("dtype"))), shape_of(described.attr("shape"))};
  return {Tensor::wrap(pointer_of(described.attr("address")), type, std::move(options)),
          stream_of(described.attr("stream"))};
}

}  // namespace

Library::Library(nb::object python, nb::handle array_type) : python_(std::move(python)) {
  constexpr const char* capsule_name = "dlpack_exchange_api";
  const nb::object table = nb::getattr(array_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), capsule_name) == 0) return;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(table.ptr(), capsule_name));
  if (api->major_version == 1 && api->describe != nullptr) exchange_ = api;
}

const Library* Library::of(nb::handle array) {
  // Never destroyed, as the interpreter goes first.
  static auto& by_type = *new std::unordered_map<PyObject*, std::optional<Library>>;
  const nb::handle type = array.type();
  auto found = by_type.find(type.ptr());
  if (found == by_type.end()) {
    nb::object python = call(frameworks("library_of"), type);
    found = by_type.try_emplace(type.inc_ref().ptr()).first;
    if (!python.is_none() && !found->second) found->second.emplace(std::move(python), type);
  }
  return found->second ? &*found->second : nullptr;
}

Tensor Library::view(nb::handle array, std::string_view name, Use use, std::optional<int> gpu) const {
  if (nb::dlpack::dltensor described; exchange_ != nullptr) {
    if (exchange_->describe(array.ptr(), &described) != 0) {
      PyErr_Clear();
    } else if (std::optional<Tensor> tensor = wrap(described, gpu, nullptr)) {
      return *std::move(tensor);
    }
  }
  return import_array(call(python_.attr("export"), array), array, name, use, gpu);
}

nb::object Library::dense(nb::handle array) const { return call(python_.attr("dense"), array); }

Stream Library::current_stream(int gpu) const {
  if (exchange_ == nullptr) return pointer_of(call(python_.attr("current_stream"), gpu));
  Stream stream = nullptr;
  if (exchange_->current_stream(nb::device::cuda::value, gpu, &stream) != 0) throw nb::python_error();
  return stream;
}

/// Many outputs of one type, such as a decoder's caches, are rows of one array, which takes one allocation. Others stay
/// apart, so that keeping a small result does not keep a large one.
std::vector<Tensor> Library::allocate(std::span<const TensorType> types, std::optional<int> gpu,
                                      std::span<nb::object> arrays) const {
  constexpr std::ptrdiff_t fewest_rows = 4;
  constexpr std::size_t alignment = 16;
  const WrapOptions options{.memory = gpu ? Memory::cuda : Memory::host};
  const nb::object empty = python_.attr("empty");
  const nb::object device = gpu ? nb::cast(*gpu) : nb::none();
  std::vector<Tensor> tensors(types.size());
  for (std::size_t first = 0; first < types.size(); ++first) {
    if (tensors[first]) continue;
    const TensorType& type = types[first];
    const std::size_t bytes = static_cast<std::size_t>(type.shape.count()) * size_of(type.dtype);
    std::ptrdiff_t rows = std::ranges::count(types.subspan(first), type);
    if (rows < fewest_rows || bytes % alignment != 0) rows = 1;
    const nb::object made = call(empty, to_python(type.shape), to_python(to_string(type.dtype)), rows, device);
    auto* const address = static_cast<char*>(pointer_of(made[0]));
    const auto parts = nb::cast<nb::tuple>(made[1]);
    for (std::size_t index = first, row = 0; std::cmp_less(row, rows); ++index) {
      if (types[index] != type) continue;
      tensors[index] = Tensor::wrap(address + row * bytes, type, options);
      arrays[index] = parts[row++];
    }
  }
  return tensors;
}

Foreign foreign_tensor(nb::handle array, std::string_view name, Use use, std::optional<int> gpu, Stream stream) {
  const bool is_written = use == Use::write;
  const nb::object source = call(frameworks("export"), array, reinterpret_cast<std::uintptr_t>(stream), is_written);
  if (nb::isinstance(source, frameworks("CudaArray"))) return from_cuda_interface(source);
  return {import_array(source, array, name, use, gpu)};
}

Tensor tensor_of(nb::handle array, std::string_view name, Use use) { return import_array(array, array, name, use, {}); }

nb::object to_numpy(const Tensor& tensor) {
  return export_array<nb::numpy>(tensor.dtype() == DType::bf16 ? tensor.as(DType::f32) : tensor, 0);
}

nb::object to_dlpack(const Tensor& tensor, int gpu) { return export_array<nb::array_api>(tensor, gpu); }

}  // namespace ferrule::python
