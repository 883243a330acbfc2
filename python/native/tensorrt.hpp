// What the parts of ferrule._native.tensorrt share. Tensors, layers and bindings go by number.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "core/definition.hpp"

namespace ferrule::python {

/// Lines wait here until Python hands them to the script's logger, so that no engine holds one.
struct Messages {
  struct Box;
  Messages();
  Log log() const;
  nb::list take() const;

  std::shared_ptr<Box> box;
};

struct SharedPlan {
  std::shared_ptr<tensorrt::Plan> plan;
};

/// A Python object that C++ may keep, and drop on any thread.
using Held = std::shared_ptr<nb::object>;
Held hold(nb::handle object);
/// Runs Python code from the library, with the lock. What it raises becomes an Exception that names `what`, unless it
/// is an interrupt, which stays set and cancels the work.
void in_python(std::string_view what, const std::function<void()>& body);

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }
inline std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
/// A DataType's number and a shape.
nb::tuple described(const TensorType& type);
/// From None, or a function that takes a size and gives None or an object with an `address`, which it frees as it goes.
DeviceAllocator allocator_of(nb::handle allocate);

/// From a native plugin, or from Python's adapter for one of its own.
std::shared_ptr<tensorrt::Plugin> plugin_of(nb::handle plugin);
/// From a list of (name, type, length, bytes or None).
tensorrt::Fields fields_of(nb::handle fields);

void bind_tensorrt_network(nb::module_& module);
void bind_tensorrt_plugins(nb::module_& module);

}  // namespace ferrule::python
