// What a family of GPU kernels implements, and what it may use.
#pragma once

#include "backends/cuda/runtime/device.hpp"
#include "plan/backend.hpp"

namespace ferrule::cuda {

/// Mirrors `Status` in kernels/common.cuh. A kernel that meets an index out of range reports it there.
struct Status {
  std::int64_t* words = nullptr;
  std::int64_t step = 0;
};

/// The weights that a kernel has packed, in GPU memory.
using Packings = std::vector<std::shared_ptr<const void>>;

/// The addresses of a step's operands' first elements; null for those that are absent or packed.
struct Addresses {
  std::vector<void*> inputs;
  std::vector<void*> extras;
  std::vector<void*> outputs;
  void* scratch = nullptr;
  Status status;
  /// The kernel's own.
  std::span<const std::shared_ptr<const void>> packings;
};

/// A run of GPU memory. Mirrors `Span` in kernels/common.cuh.
struct Span {
  const void* data = nullptr;
  std::int64_t bytes = 0;
};

/// A kernel's parameters, one after another. Each must have exactly the size and layout of the kernel's own.
class Parameters {
 public:
  static constexpr std::size_t most = 32;

  void push_back(std::string_view bytes);
  /// Lengthens the last one.
  void extend(std::string_view bytes) { bytes_ += bytes; }
  /// Where the next byte will go, which `at` takes.
  std::size_t end() const { return bytes_.size(); }
  char* at(std::size_t offset) { return &bytes_[offset]; }
  /// As the driver takes them.
  std::array<void*, most> pointers() const;

 private:
  std::string bytes_;
  std::array<std::uint16_t, most> starts_{};
  std::size_t count_ = 0;
};

template <class T>
std::string_view bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

struct Launch {
  ModuleHandle module;
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  /// Dynamic shared memory, up to `Properties::shared_bytes`.
  unsigned shared_bytes = 0;
  Parameters arguments;
  /// Instead of a module: code from outside that puts its own work on the stream.
  std::function<void(Handle stream)> on_stream;
  /// Its packed weights, if an earlier kernel should bring them into L2.
  Span weights;
  /// Whether its last parameter is a Span to bring into L2, which the executor points at the next weights.
  bool prefetches = false;

  template <class... T>
  Launch& add(const T&... values) {
    (arguments.push_back(bytes_of(values)), ...);
    return *this;
  }
};

/// Gives a step's launches, which run in order. Whatever it captures lives as long as the kernel.
using Binder = std::function<std::vector<Launch>(const Addresses&)>;

/// All of a kernel but its weights.
struct KernelCode {
  /// All that the launches use.
  std::vector<ModuleHandle> modules;
  Binder bind;
  std::int64_t scratch_bytes = 0;
  /// If it is given: the Binder for `Kernel::resized`, which tests false where the modules do not suit the step.
  std::function<Binder(const Step&)> resize;
  /// Instead of that: all of `Kernel::resized`, for one whose modules may change with the sizes.
  std::function<std::shared_ptr<const Kernel>(const Step&)> remake;
};

std::shared_ptr<const Kernel> make_kernel(KernelCode code, Packings packings = {});

/// What making a kernel needs. It outlives every Candidate.
struct Toolkit {
  std::shared_ptr<Device> device;
  WeightCache* weights = nullptr;

  const Properties& properties() const { return device->properties(); }
  /// The dense host tensor that `pack` makes, on the GPU and shared between plans. `name` holds the packing's
  /// parameters, and `sources` are the constants it is made from.
  std::shared_ptr<const void> packed(std::string_view name, std::span<const Constant> sources,
                                     const std::function<Tensor()>& pack) const;
};

/// What a graph is rewritten for.
struct Rewriting {
  const Properties& device;
  Precision precision;
  FusionChoices& choices;
};

/// Kernels for some steps. Of the families that state needs for a step, the one of highest priority decides its
/// layouts; then every family whose needs those layouts meet is asked for candidates.
struct Family {
  std::optional<Needs> (*needs)(const Step&, const Properties&) = nullptr;
  std::vector<Candidate> (*candidates)(const Step&, const Toolkit&) = nullptr;
  /// See `Backend::general_candidate`.
  Candidate (*general)(const Step&, const Toolkit&) = nullptr;
  /// Whether its kernels for this node apply epilogues. Then they must for every step that they state needs for.
  bool (*takes_epilogue)(const Graph&, const Node&) = nullptr;
  /// Rewrites for the graph, run after the epilogues are attached.
  void (*rewrite)(Graph&, const Rewriting&) = nullptr;
  int priority = 0;
  /// Orders families of equal priority.
  std::string_view name;
};

/// Call it from a static initialiser in the family's own file.
bool register_family(const Family& family) noexcept;

}  // namespace ferrule::cuda
