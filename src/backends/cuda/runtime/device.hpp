#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "backends/cuda/runtime/driver_context.hpp"
#include "ferrule/tensor.hpp"

namespace ferrule::cuda {

/// The newest kind of kernel in use. Each tier also has those of the tiers before it.
enum class Tier : std::uint8_t {
  plain,   ///< C++14 for sm_50 and later
  mma,     ///< `mma.sync`, from sm_75; `cp.async`, m16n8k16 and TF32 from sm_80
  hopper,  ///< `wgmma` and the tensor memory accelerator, on sm_90
};

struct Properties {
  int ordinal = 0;
  std::string name;
  /// What kernels are compiled for, such as 86.
  int architecture = 0;
  /// Whether they are compiled to PTX, which the driver then compiles for a newer card.
  bool through_ptx = false;
  Tier tier = Tier::plain;
  /// Whether the hopper tier may use `st.async`, with which the blocks of a cluster share one sum.
  bool splits_sums = true;
  /// Whether the compiler has mma.sync for FP8.
  bool compiles_fp8_mma = true;
  /// Whether a kernel may start before the one ahead of it has finished.
  bool overlaps_launches = false;
  int multiprocessors = 0;
  int l2_bytes = 0;
  /// The most that a block may use.
  int shared_bytes = 0;
  /// The driver's, such as 12040.
  int cuda_version = 0;
  /// Why it runs slower kernels than it could, and the remedy. Usually empty.
  std::string handicap;
};

/// A kernel's text: `prelude`, and then the embedded file kernels/`file`. Its entry point is `run`.
struct Source {
  std::string file;
  std::string prelude;

  /// Adds `#define name value` to the prelude.
  Source& define(std::string_view name, std::string_view value);
  Source& define(std::string_view name, std::int64_t value);
};

/// A compiled kernel, usable once `Device::load` has seen it.
struct Module {
  Source source;
  std::atomic<Handle> function = nullptr;
  std::shared_ptr<void> loaded;
  /// The dynamic shared memory that it has been allowed.
  std::atomic<unsigned> shared_bytes = 0;
};
using ModuleHandle = std::shared_ptr<Module>;

/// A GPU, through the caller's context or else the primary one. Any thread may use it.
class Device {
 public:
  /// Gives the memory of `allocate`, or null.
  using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

  explicit Device(std::optional<int> ordinal, Allocator allocator = {});

  /// Makes the device's context current for its lifetime. Every driver call needs one.
  class Scope {
   public:
    explicit Scope(const Device& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    RelaxedCapture relaxed_;
    bool pushed_;
  };

  const Properties& properties() const { return properties_; }

  /// Equal sources give the same module. Nothing is compiled yet.
  ModuleHandle module(Source source);
  /// Takes the modules that are not loaded from the kernel cache, or compiles them on all cores.
  void load(std::span<const ModuleHandle> modules);

  /// Aligned to 256 bytes.
  std::shared_ptr<void> allocate(std::size_t bytes);
  /// Host memory that the GPU can reach at the same address.
  std::shared_ptr<void> allocate_pinned(std::size_t bytes);
  std::shared_ptr<void> upload(const void* data, std::size_t bytes);
  /// Copies between any two places, and waits.
  void copy(const void* source, void* target, std::size_t bytes);

  /// With `follows_default`, its work is ordered against that of CUDA's default stream. The GPU starts
  /// the blocks of a stream with more `urgency` first.
  std::shared_ptr<void> make_stream(bool follows_default, int urgency = 0);
  std::shared_ptr<void> make_event(bool timed);
  /// Ties a driver object to the device. `release` runs in its context, and is skipped if that is gone.
  std::shared_ptr<void> own(Handle handle, Result (*release)(Handle));

 private:
  std::shared_ptr<void> borrow(std::size_t bytes);

  Allocator allocator_;
  Properties properties_;
  std::shared_ptr<const DriverContext> context_;
  std::mutex mutex_;
  std::mutex loading_;
  std::map<std::string, std::weak_ptr<Module>> modules_;
};

}  // namespace ferrule::cuda
