// The choice of kernels for an open plan's steps, as their sizes change.
#pragma once

#include "base/fork.hpp"
#include "plan/planner.hpp"

namespace ferrule {

/// Whether a kernel that is compiled already is taken in the place of a better one that is not.
enum class Compiling : std::uint8_t { avoided, allowed };

/// Steps that are alike at every size, but for their weights. One choice serves them all.
class KernelGroup {
 public:
  KernelGroup(bool has_weights, bool is_reference) : has_weights_(has_weights), is_reference_(is_reference) {}

  void add_step(std::size_t step) { steps_.push_back(step); }
  /// Lets the kernels that the steps have in `plan` serve the sizes near it.
  void add_size_class(const Plan& plan);
  /// Keeps a kernel for the sizes whose better ones are not compiled.
  void add_general_kernel(const Plan& plan, Backend& backend);
  void list_kernels(std::vector<std::shared_ptr<const Kernel>>& kernels) const;

  // These give the steps their kernels, or say that there are none for such layouts. Any thread may call them.

  /// By the nearest class of sizes, or else by the cost model.
  bool choose(Plan& plan, Backend& backend, Compiling compiling) const;
  bool choose_tuned(Plan& plan, Backend& backend, const Tuning& tuning) const;

 private:
  /// A kernel for each step.
  using Kernels = std::vector<std::shared_ptr<const Kernel>>;
  struct SizeClass {
    /// The logarithm to base 2 of the elements that a step reads and writes.
    double size = 0;
    std::string name;
    Kernels kernels;
  };

  Choice choose_first(const Step& step, Backend& backend, Compiling compiling) const;
  bool spread(const Choice& choice, Plan& plan, Backend& backend) const;
  bool take_references(Plan& plan, Backend& backend) const;
  /// For steps that had elements in the example, and now have an operand with none.
  bool choose_for_empty(Plan& plan, Backend& backend) const;
  void retain(const Plan& plan) const;
  Kernels kernels_in(const Plan& plan) const;

  bool has_weights_;
  bool is_reference_;
  std::vector<std::size_t> steps_;
  std::vector<SizeClass> classes_;

  mutable Mutex mutex_;
  /// Choices that belong to no class. They are kept so that their code stays loaded and their weights packed.
  mutable std::vector<SizeClass> retained_;
};

}  // namespace ferrule
