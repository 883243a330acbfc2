// What the parts of ferrule._native share. Unless they say otherwise, these need the interpreter lock.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "ferrule/ferrule.hpp"

namespace ferrule::python {

namespace nb = nanobind;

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

enum class Use : std::uint8_t { read, write };
/// Shares the memory of anything with DLPack or the buffer protocol. `gpu` is the only GPU that it may be on.
Tensor tensor_of(nb::handle array, std::string_view name, Use use = Use::read, std::optional<int> gpu = {});
/// Shares a host tensor's memory. bfloat16, which NumPy lacks, becomes float32.
nb::object to_numpy(const Tensor& tensor);
/// An object for any framework's `from_dlpack`.
nb::object to_dlpack(const Tensor& tensor, int gpu);

/// A Log for Python's `logging`. It takes the lock itself.
void log_line(Severity severity, std::string_view text);

/// Lets Ctrl-C end a build. The handler's exception stays set, and is raised in the place of ErrorCode::cancelled.
bool check_signals(const Progress& progress);

/// Runs `body` without the lock.
template <class Body>
auto unlocked(const Body& body) {
  const nb::gil_scoped_release released;
  return body();
}

void bind_network(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_detector(nb::module_& module);
void bind_tensorrt(nb::module_& parent);

}  // namespace ferrule::python
