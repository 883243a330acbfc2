#include "api/hints.hpp"
#include "base/fail.hpp"
#include "bindings.hpp"

namespace ferrule::python {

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

DType dtype_named(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(DType::boolean); ++number) {
    if (to_string(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  fail(ErrorCode::invalid_type, join("Ferrule has no type ", name), "use float32 or float16");
}

void* pointer_of(nb::handle address) {
  if (std::uintptr_t number = 0; nb::try_cast(address, number)) return reinterpret_cast<void*>(number);
  fail(ErrorCode::invalid_argument, join(nb::repr(address).c_str(), " is not an address or a cudaStream_t"),
       "pass an integer, such as PyTorch's stream.cuda_stream or CuPy's stream.ptr");
}

std::optional<Stream> stream_of(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  return pointer_of(stream);
}

void log_line(Severity severity, std::string_view text) {
  const Locked locked;
  const nb::object logger = call(nb::module_::import_("logging").attr("getLogger"), "ferrule");
  call(logger.attr(severity == Severity::warning ? "warning" : "info"), "%s",
       to_python(in_terms_of(Audience::python, text)));
}

}  // namespace ferrule::python
