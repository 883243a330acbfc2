// What the vision library needs of an engine's GPU. It is not part of the public API.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/elements.hpp"
#include "ferrule/options.hpp"

namespace ferrule {

class Engine;

/// Any thread may use it.
class Gpu {
 public:
  using Extents = std::array<unsigned, 3>;
  using Kernel = std::shared_ptr<void>;
  struct Launch {
    /// `job` is the kernel's only parameter.
    template <class Job>
    Launch(Kernel code, Extents blocks, Extents threads, const Job& job)
        : kernel(std::move(code)),
          grid(blocks),
          block(threads),
          parameter(reinterpret_cast<const char*>(&job), sizeof job) {}

    Kernel kernel;
    Extents grid;
    Extents block;
    std::string parameter;
  };
  /// Launches that run in order: by themselves, or as a step of a network's plan.
  using Fragment = std::vector<Launch>;

  virtual ~Gpu() = default;

  virtual int ordinal() const = 0;
  /// The engine's CUDA context is current while the result lives, as NVIDIA's other libraries need.
  virtual std::shared_ptr<void> enter() const = 0;
  /// From files of vision/fragments. Throws ErrorCode::no_device if that needs NVRTC, and there is none.
  virtual std::vector<Kernel> kernels(const std::vector<std::string>& files) = 0;
  virtual void start(const Fragment& fragment, Stream stream) = 0;

  /// Uninitialised. Host memory is pinned, and kernels reach it at the same address. Either is used again once the
  /// tensor is gone, so no work on it may be left by then.
  virtual Tensor borrow(const TensorType& type, Memory memory) = 0;
  /// Throws unless kernels can read all of this tensor, which may be strided.
  virtual void check_readable(const Tensor& tensor) const = 0;

  /// Its work is not ordered against that of CUDA's default stream. Destroying it waits for it.
  virtual std::shared_ptr<void> make_stream() = 0;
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

/// Runs the network of an engine on a GPU with fragments joined to it, in one launch that follows CUDA's default
/// stream. It serves one thread at a time, and destroying it waits for its work.
class FERRULE_API JoinedContext {
 public:
  struct Joined;

  explicit JoinedContext(const Engine& engine);

  /// For these dense inputs on the GPU, which `before` may write. The fragments' kernels follow the launch rule of
  /// common.cuh. Null if no one plan serves every run, as when a shape depends on data.
  std::shared_ptr<const Joined> join(const Gpu::Fragment& before, const Tensors& inputs,
                                     const Gpu::Fragment& after) const;
  /// Runs it and waits. The outputs are dense and in the engine's order, and those that `after` reads are on the GPU.
  void run(const Joined& joined, std::span<const Tensor> outputs);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ferrule
