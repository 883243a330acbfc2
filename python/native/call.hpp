#pragma once

#include "arrays.hpp"
#include "engine.hpp"

namespace ferrule::python {

/// One run from Python: it finds the arrays' memory, library and stream, and orders the run against them.
///
/// The runner is given views that own nothing. Letting go of an array needs the interpreter lock, which it lacks.
class Call {
 public:
  /// `outputs` is None, or a dict of the arrays to write into. `stream` is None or a cudaStream_t.
  Call(BoundEngine& engine, std::vector<nb::object> inputs, nb::handle outputs, nb::handle stream);

  /// Gives new arrays, in the model's order.
  std::vector<nb::object> run();
  /// Writes into the caller's arrays.
  void run_in_place();
  /// Dense copies of the inputs on the host, by name.
  Tensors host_inputs();

 private:
  struct Argument {
    nb::object array;
    std::string_view name;
    Use use = Use::read;
    Tensor tensor;
  };
  struct LibraryOnGpu {
    const Library* library = nullptr;
    Stream stream = nullptr;
  };

  void take_from_library(const Library& library, Argument& argument);
  void take_foreign(Argument& argument);
  void convert(Argument& argument, DType to);
  Tensors named_views(Use use) const;
  std::vector<nb::object> run_for_library(const Library& library, bool is_on_gpu);
  std::vector<nb::object> run_into_own_memory(bool is_on_gpu);
  /// Lends an idle runner to `body`, which has the interpreter lock.
  template <class Body>
  void with_runner(const Body& body);
  bool is_captured() const { return stream_ && is_capturing(*engine_.device_, *stream_); }
  void follow_libraries() const;
  /// Whether the caller has no way to order what it does next against the run.
  bool must_wait() const;
  void hand_back();

  BoundEngine& engine_;
  /// The inputs in the engine's order, and then any outputs.
  std::vector<Argument> arguments_;
  std::vector<std::string> output_names_;
  /// The inputs, as the runner takes them.
  std::vector<Tensor> views_;
  /// The first of them makes the results.
  std::vector<LibraryOnGpu> on_gpu_;
  const Library* on_host_ = nullptr;
  bool has_foreign_on_gpu_ = false;
  bool is_stream_given_;
  /// Always absent on the CPU.
  std::optional<Stream> stream_;
};

}  // namespace ferrule::python
