#include "backends/cuda/shared_gpu.hpp"

#include <algorithm>
#include <bit>
#include <list>

#include "backends/cuda/runtime/device.hpp"
#include "backends/cuda/runtime/pointer_check.hpp"
#include "base/arithmetic.hpp"
#include "base/fork.hpp"

namespace ferrule::cuda {
namespace {

/// Allocating takes longer than a frame does, and freeing waits for the whole GPU.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  explicit BufferPool(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  std::shared_ptr<void> borrow(std::size_t wanted, Memory memory) {
    // Four sizes to an octave, so that images of many sizes share buffers.
    const std::size_t step = std::max<std::size_t>(std::bit_floor(wanted) / 4, 4096);
    const std::size_t bytes = (wanted / step + 1) * step;
    const auto loan = std::make_shared<Loan>(weak_from_this());
    if (const std::scoped_lock lock(mutex_); true) {
      const auto fits = [&](const Buffer& buffer) { return buffer.bytes == bytes && buffer.memory == memory; };
      if (const auto found = std::ranges::find_if(idle_, fits); found != idle_.end()) {
        loan->buffer.splice(loan->buffer.end(), idle_, found);
        idle_bytes_ -= bytes;
      }
    }
    if (loan->buffer.empty()) {
      loan->buffer.push_back(
          {memory == Memory::host ? device_->allocate_pinned(bytes) : device_->allocate(bytes), bytes, memory});
    }
    return {loan, loan->buffer.front().data.get()};
  }

 private:
  struct Buffer {
    std::shared_ptr<void> data;
    std::size_t bytes = 0;
    Memory memory = Memory::cuda;
  };

  struct Loan {
    explicit Loan(std::weak_ptr<BufferPool> lender) : pool(std::move(lender)) {}
    ~Loan() {
      if (const auto lender = pool.lock(); lender && !buffer.empty()) lender->take_back(buffer);
    }

    std::weak_ptr<BufferPool> pool;
    /// A list of one, so that giving it back allocates nothing.
    std::list<Buffer> buffer;
  };

  /// Leaves in `buffers` those that are to be freed.
  void take_back(std::list<Buffer>& buffers) {
    constexpr std::size_t most_bytes = std::size_t{512} << 20;
    constexpr std::size_t most_buffers = 256;
    const std::scoped_lock lock(mutex_);
    idle_bytes_ += buffers.front().bytes;
    idle_.splice(idle_.begin(), buffers);
    while (idle_bytes_ > most_bytes || idle_.size() > most_buffers) {
      idle_bytes_ -= idle_.back().bytes;
      buffers.splice(buffers.end(), idle_, std::prev(idle_.end()));
    }
  }

  std::shared_ptr<Device> device_;
  Mutex mutex_;
  /// The most recently used comes first.
  std::list<Buffer> idle_;
  std::size_t idle_bytes_ = 0;
};

class SharedGpu final : public Gpu {
 public:
  explicit SharedGpu(std::shared_ptr<Device> device)
      : device_(std::move(device)), pool_(std::make_shared<BufferPool>(device_)) {}

  int ordinal() const override { return device_->properties().ordinal; }
  std::shared_ptr<void> enter() const override { return std::make_shared<Device::Scope>(*device_); }

  std::vector<Kernel> kernels(const std::vector<std::string>& files) override {
    std::vector<ModuleHandle> modules;
    modules.reserve(files.size());
    for (const std::string& file : files) modules.push_back(device_->module({"vision/fragments/" + file}));
    device_->load(modules);
    return {modules.begin(), modules.end()};
  }

  void start(const Fragment& fragment, Stream stream) override {
    const Device::Scope scope(*device_);
    for (const auto& [kernel, grid, block, parameter] : fragment) {
      void* argument = const_cast<char*>(parameter.data());
      check(driver().launch(static_cast<Module*>(kernel.get())->function, grid[0], grid[1], grid[2], block[0], block[1],
                            block[2], 0, stream, &argument, nullptr),
            "launch a kernel");
    }
  }

  Tensor borrow(const TensorType& type, Memory memory) override {
    const std::int64_t bytes = checked_product(type.shape.count(), static_cast<std::int64_t>(size_of(type.dtype)));
    const std::shared_ptr<void> buffer = pool_->borrow(static_cast<std::size_t>(bytes), memory);
    return Tensor::wrap(buffer.get(), type, {.memory = memory, .owner = buffer});
  }

  void check_readable(const Tensor& tensor) const override {
    std::int64_t first = 0;
    std::int64_t last = 0;
    for (int axis = 0; axis < tensor.shape().rank(); ++axis) {
      const std::int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
      (reach < 0 ? first : last) += reach;
    }
    char* const start = static_cast<char*>(tensor.data()) + first * static_cast<std::int64_t>(size_of(tensor.dtype()));
    const Device::Scope scope(*device_);
    PointerCheck{*device_}(Tensor::wrap(start, {tensor.dtype(), {last - first + 1}}, {.memory = tensor.memory()}),
                           "input", 0);
  }

  std::shared_ptr<void> make_stream() override {
    const std::shared_ptr<void> stream = device_->make_stream(false);
    // The second member goes first, so the stream's work is done before the stream is destroyed.
    const std::pair owners(stream, device_->own(stream.get(), driver().wait_for_stream));
    return {std::make_shared<decltype(owners)>(owners), stream.get()};
  }

  Stream thread_stream() const override { return per_thread_stream(); }

  void start_copy(const void* source, void* target, std::size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const Device::Scope scope(*device_);
    check(driver().copy(target, source, bytes, stream), "copy memory");
  }

  void wait(Stream stream) override {
    const Device::Scope scope(*device_);
    check(driver().wait_for_stream(stream), "finish its work on a frame");
  }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<BufferPool> pool_;
};

}  // namespace

std::shared_ptr<Gpu> share_gpu(std::shared_ptr<Device> device) {
  return std::make_shared<SharedGpu>(std::move(device));
}

}  // namespace ferrule::cuda
