// Other libraries' arrays as tensors, and tensors as theirs. All of it needs the interpreter lock.
#pragma once

#include "bindings.hpp"

namespace ferrule::python {

struct ExchangeApi;

/// PyTorch or CuPy: an object of ferrule._frameworks, with DLPack's table of C functions if the library has one.
class Library {
 public:
  Library(nb::object python, nb::handle array_type);

  /// Null for NumPy, and for anything else that does not tell its current stream. It lasts as long as the process.
  static const Library* of(nb::handle array);

  bool is(const Library& other) const { return python_.is(other.python_); }
  /// Shares the array's memory, and orders nothing. The tensor may not keep the array alive.
  Tensor view(nb::handle array, std::string_view name, Use use, std::optional<int> gpu) const;
  /// A copy that is made on the library's current stream.
  nb::object dense(nb::handle array) const;
  Stream current_stream(int gpu) const;
  /// Fills `arrays` with new ones of these types, on the host if there is no `gpu`, and gives their views.
  std::vector<Tensor> allocate(std::span<const TensorType> types, std::optional<int> gpu,
                               std::span<nb::object> arrays) const;

 private:
  nb::object python_;
  const ExchangeApi* exchange_ = nullptr;
};

/// An array that belongs to no Library. One on a GPU is made ready for `stream`, or names the stream to wait for.
struct Foreign {
  Tensor tensor;
  std::optional<Stream> producer;
};
Foreign foreign_tensor(nb::handle array, std::string_view name, Use use, std::optional<int> gpu, Stream stream);

/// An object of DLPack's protocol, which orders nothing.
nb::object to_dlpack(const Tensor& tensor, int gpu);

}  // namespace ferrule::python
