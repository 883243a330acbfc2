// What the vision library needs of an engine's GPU. It is not part of the public API.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>

#include "base/elements.hpp"
#include "ferrule/options.hpp"

namespace ferrule {

class Engine;

/// Any thread may use it.
class Gpu {
 public:
  using Extents = std::array<unsigned, 3>;
  /// Launches a kernel whose only parameter is the struct at `parameter`.
  using Kernel = std::function<void(Extents grid, Extents block, const void* parameter, Stream stream)>;

  virtual ~Gpu() = default;

  virtual int ordinal() const = 0;
  /// The engine's CUDA context is current while the result lives, as NVIDIA's other libraries need.
  virtual std::shared_ptr<void> enter() const = 0;
  /// From a file of the CUDA back end's kernels. Throws ErrorCode::no_device if that needs NVRTC, and there is none.
  virtual Kernel kernel(const std::string& file, const std::string& prelude) = 0;

  /// Uninitialised. Host memory is pinned, and kernels reach it at the same address. Either is used again once the
  /// tensor is gone, so no work on it may be left by then.
  virtual Tensor borrow(const TensorType& type, Memory memory) = 0;
  /// Throws unless kernels can read all of this tensor, which may be strided.
  virtual void check_readable(const Tensor& tensor) const = 0;

  /// With `follows_default`, its work is ordered against that of CUDA's default stream. Destroying it waits for it.
  virtual std::shared_ptr<void> make_stream(bool follows_default) = 0;
  /// cudaStreamPerThread, which follows the default stream.
  virtual Stream thread_stream() const = 0;
  virtual void start_copy(const void* source, void* target, std::size_t bytes, Stream stream) = 0;
  virtual void wait(Stream stream) = 0;

  /// Between any two places, on the thread's stream, and waits.
  void copy(const void* source, void* target, std::size_t bytes) {
    start_copy(source, target, bytes, thread_stream());
    wait(thread_stream());
  }
  /// These copy a dense tensor to the GPU, and from it.
  Tensor send(const Tensor& tensor) {
    Tensor sent = borrow(tensor.type(), Memory::cuda);
    copy(tensor.data(), sent.data(), tensor.byte_count());
    return sent;
  }
  Tensor fetch(const Tensor& tensor) {
    Tensor fetched = uninitialised_tensor(tensor.type());
    copy(tensor.data(), fetched.data(), tensor.byte_count());
    return fetched;
  }
};

/// Null for an engine on the CPU. Each call gives one with spare memory of its own.
FERRULE_API std::shared_ptr<Gpu> gpu_of(const Engine& engine);

}  // namespace ferrule
