// What the host tells the GEMM kernels: their Settings when they are compiled, and their parameters at each launch.
#pragma once

#include "backends/cuda/gemm/problem.hpp"
#include "backends/cuda/kernels/gemm/params.cuh"

namespace ferrule::cuda {

/// Writes the struct `Settings` that kernels/gemm/config.cuh describes.
class GemmSettings {
 public:
  /// Starts with the types, the window and the prologue. `base` is the struct that has the kernel's own settings.
  GemmSettings(std::string_view base, const Problem& problem, Tiling tiling);

  /// A name that the base lacks does not compile.
  GemmSettings& set(std::string_view name, std::string_view value);
  GemmSettings& set(std::string_view name, std::int64_t value);
  GemmSettings& set_type(std::string_view name, std::string_view type);
  GemmSettings& set_blocking(const Problem& problem, const KBlocking& blocking);
  /// The epilogue's settings, for fragments of so many channels.
  GemmSettings& set_epilogue(const Problem& problem, Tiling tiling, std::int64_t fragment_width);
  /// `Next` and what goes with it, for a problem that has a next.
  GemmSettings& set_next(const Problem& problem, Tiling tiling);
  /// Adds text before the struct, or to it.
  GemmSettings& declare(std::string_view text);
  GemmSettings& add_member(std::string_view text);

  Source source(std::string file) const;

 private:
  GemmSettings& set_outputs(const Problem& problem, Tiling tiling, std::int64_t fragment_width);

  std::string base_;
  std::string declarations_;
  std::string members_;
};

EpilogueParams epilogue_params(const Problem& problem, const Addresses& addresses, Tiling tiling);
/// The kernel's packings are those of `WeightParams`, in its order.
WeightParams weight_params(const Problem& problem, const Addresses& addresses);
/// All but the scheduler's tiles.
GemmParams gemm_params(const Problem& problem, const Addresses& addresses, Tiling tiling);

/// Gives the launches of a kernel for a problem, or nothing if its tile does not suit that.
using BinderFor = std::function<Binder(const ProblemHandle&)>;

/// A kernel that also serves the problem's other sizes. A stem has no `blocking`.
std::shared_ptr<const Kernel> make_gemm_kernel(const ProblemHandle& problem, Tiling tiling,
                                               const std::optional<KBlocking>& blocking, ModuleHandle module,
                                               BinderFor binder_for, const Toolkit& toolkit,
                                               std::int64_t scratch_bytes = 0);

}  // namespace ferrule::cuda
