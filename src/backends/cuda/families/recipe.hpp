// Describes a launch before there are addresses: its source, its parameters and its grid.
#pragma once

#include <cstring>

#include "backends/cuda/kernel.hpp"

namespace ferrule::cuda {

/// Where a kernel's pointer leads.
struct Place {
  enum class Kind : std::uint8_t { nowhere, input, extra, output, scratch, packed };
  Kind kind = Kind::nowhere;
  /// The index of the operand or, once it is made, of the packing; or bytes into the scratch memory.
  std::int64_t index = 0;
  /// Called when the kernel is made.
  std::function<std::shared_ptr<const void>(const Toolkit&)> pack;

  /// The arguments are those of `Toolkit::packed`.
  static Place packed(std::string name, std::vector<Constant> sources, std::function<Tensor()> pack);
};

/// A tensor that a kernel reads or writes.
struct Bound {
  Place place;
  Layout layout;
  /// Whether it may be read before the previous kernel has finished.
  bool is_constant = false;
};
using Bounds = std::vector<Bound>;

/// How many elements along which axis a thread takes together. The count divides the axis's extent.
struct Lanes {
  int axis = 0;
  std::int64_t count = 1;
};

struct Launches;

/// Each call that passes something appends one parameter. The types that it names are in kernels/view.cuh.
class Recipe {
 public:
  explicit Recipe(const char* file);

  Recipe& define(std::string_view name, std::string_view value);
  Recipe& define(std::string_view name, std::int64_t value);
  /// Defines `name` as a List.
  Recipe& list(std::string_view name, const Shape& values);
  /// Adds text to the prelude, after the definitions. It must be the same at all sizes that give the same definitions.
  Recipe& code(std::function<std::string()> text);
  /// That text for `program_source`.
  Recipe& program(const char* name, Program program, std::vector<DType> inputs);

  template <class T>
  Recipe& pass(const T& value) {
    return pass_all(std::span(&value, 1));
  }
  /// Passes a struct of these fields.
  template <class T, std::size_t count>
  Recipe& pass_all(std::span<T, count> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    launch_.arguments.push_back({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    return *this;
  }
  Recipe& pointer(const Place& place);
  /// Passes what `make` gives for the step's Addresses.
  template <class Make>
  Recipe& derive(Make make) {
    launch_.arguments.push_back({});
    return extend_with(std::move(make));
  }
  Recipe& status();
  /// Passes a Space over `axes` of `extents`, and defines `name` as its type.
  Recipe& space(std::string_view name, const Shape& extents, const Shape& axes);
  /// `space`, for a Sweep.
  Recipe& sweep(std::string_view name, const Shape& extents, const Shape& axes);
  /// Passes a View, and defines `name` as its type.
  Recipe& view(std::string_view name, const Bound& tensor, Lanes lanes);
  /// Passes the Result of kernels/result.cuh. `tensors` are the output and then the inputs of `program`, except
  /// for input `head`, which the kernel supplies in the value type of `head_dtype`.
  Recipe& result(const Program& program, std::span<const Bound> tensors, Lanes lanes, DType head_dtype = DType::f32,
                 std::size_t head = 0);

  Recipe& grid(std::int64_t blocks, std::int64_t threads, std::int64_t rows = 1);
  /// A grid with at least `count` threads in each row, in blocks of up to `most` that are small if they are few.
  Recipe& spread(std::int64_t count, const Properties& properties, std::int64_t most = 256, std::int64_t rows = 1);
  Recipe& shared_bytes(std::int64_t bytes);

  /// The launches run in order.
  static std::shared_ptr<const Kernel> kernel_of(std::vector<Recipe> launches, const Toolkit& toolkit,
                                                 std::int64_t scratch_bytes);
  /// Gives a step's launches, or nothing if the kernel does not suit its sizes. It may keep no extent or stride.
  using Writer = std::function<std::optional<Launches>(const Step&)>;
  /// A kernel for `step` that follows other sizes by writing its parameters again.
  static std::shared_ptr<const Kernel> kernel_of(Writer write, const Step& step, const Toolkit& toolkit);

 private:
  class Variants;

  template <class Make>
  Recipe& extend_with(Make make) {
    derived_.emplace_back(launch_.arguments.end(), [fill = std::move(make)](const Addresses& at, char* bytes) {
      const auto value = fill(at);
      std::memcpy(bytes, &value, sizeof value);
    });
    launch_.arguments.extend(bytes_of(std::invoke_result_t<Make, const Addresses&>{}));
    return *this;
  }
  void extend_with_pointer(const Place& place);
  /// Adds the view to the last parameter, and its type to the definitions.
  void extend_with_view(const Bound& tensor, Lanes lanes);
  void pass_space(std::string_view name, std::string_view type, const Shape& extents, const Shape& axes);
  /// Completes the definitions, and appends the packed constants to `packings`.
  void finish(const Toolkit& toolkit, Packings& packings);
  void find_module(const Toolkit& toolkit);
  static Binder binder_of(std::vector<Recipe> launches);

  const char* file_;
  std::string definitions_;
  std::vector<std::function<std::string()>> code_;
  Launch launch_;
  /// What each run fills in, by its offset in the parameters.
  std::vector<std::pair<std::size_t, Place>> pointers_;
  std::vector<std::pair<std::size_t, std::function<void(const Addresses&, char*)>>> derived_;
  bool has_large_tensor_ = false;
};

/// They run in order.
struct Launches {
  Launches(Recipe only) { recipes.push_back(std::move(only)); }  // NOLINT(google-explicit-constructor)
  Launches(std::vector<Recipe> all, std::int64_t scratch) : recipes(std::move(all)), scratch_bytes(scratch) {}

  std::vector<Recipe> recipes;
  std::int64_t scratch_bytes = 0;
};

Candidate offer(std::string name, double cost, const Toolkit& toolkit, std::vector<Recipe> launches,
                std::int64_t scratch_bytes = 0);
/// The same, written only if it is chosen. It takes a new size several times as quickly.
Candidate offer_resizable(std::string name, double cost, const Toolkit& toolkit, const Step& step,
                          Recipe::Writer write);

}  // namespace ferrule::cuda
