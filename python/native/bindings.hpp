// What the parts of ferrule._native share. Unless they say otherwise, these need the interpreter lock.
#pragma once

#include <optional>

#include "ferrule/ferrule.hpp"
#include "interpreter.hpp"

namespace ferrule::python {

/// Bytes that are not UTF-8 survive a round trip.
nb::str to_python(std::string_view text);
std::string text_of(nb::handle text);

/// Shapes are tuples with -1 for an unknown extent, or None for an unknown rank.
nb::object to_python(const Shape& shape);
/// A list of (name, dtype, shape).
nb::list to_python(const std::vector<TensorInfo>& tensors);
nb::tuple to_python(const std::vector<std::string>& texts);
nb::dict to_python(const Metadata& metadata);
Shape shape_of(nb::handle extents);
Shapes shapes_of(const nb::dict& shapes);
std::vector<std::string> texts_of(nb::handle texts);
DType dtype_named(std::string_view name);
/// Addresses and streams are integers.
void* pointer_of(nb::handle address);
std::optional<Stream> stream_of(nb::handle stream);

enum class Use : std::uint8_t { read, write };
/// Shares the memory of anything with DLPack or the buffer protocol.
Tensor tensor_of(nb::handle array, std::string_view name, Use use = Use::read);
/// Shares a host tensor's memory. bfloat16, which NumPy lacks, becomes float32.
nb::object to_numpy(const Tensor& tensor);

/// A Log for Python's `logging`. It takes the lock itself.
void log_line(Severity severity, std::string_view text);

/// Lets Ctrl-C end a build. The handler's exception stays set, and is raised in the place of ErrorCode::cancelled.
bool check_signals(const Progress& progress);

void bind_network(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_diagnosis(nb::module_& module);
void bind_detector(nb::module_& module);
void bind_onnxruntime(nb::module_& parent);
void bind_tensorrt(nb::module_& parent);

}  // namespace ferrule::python
