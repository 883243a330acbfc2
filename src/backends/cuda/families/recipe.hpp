// Describes a launch before there are addresses: its source, its parameters and its grid.
#pragma once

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

/// Each call that passes something appends one parameter. The types that it names are in kernels/view.cuh.
class Recipe {
 public:
  explicit Recipe(std::string file) : source_{std::move(file)} {}

  Recipe& define(std::string_view name, std::string_view value);
  Recipe& define(std::string_view name, std::int64_t value);
  /// Defines `name` as a List.
  Recipe& list(std::string_view name, const Shape& values);
  /// Adds text to the prelude.
  Recipe& code(std::string_view text);

  template <class T>
  Recipe& pass(const T& value) {
    return pass_all(std::span(&value, 1));
  }
  /// Passes a struct of these fields.
  template <class T, std::size_t count>
  Recipe& pass_all(std::span<T, count> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    parameters_.push_back({std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes())});
    return *this;
  }
  Recipe& pointer(const Place& place);
  /// Passes what `make` gives for the step's Addresses.
  template <class Make>
  Recipe& derive(Make make) {
    parameters_.push_back({.derive = [make](const Addresses& at) { return Launch().add(make(at)).arguments[0]; }});
    return *this;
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

 private:
  struct Parameter {
    std::string bytes;
    /// The pointers to fill in, by their offsets in `bytes`.
    std::vector<std::pair<std::size_t, Place>> pointers;
    std::function<std::string(const Addresses&)> derive;
  };

  /// Gives the view's type.
  std::string append_view(Parameter& parameter, const Bound& tensor, Lanes lanes);
  /// Packs the constants, which it appends to `packings`, and finds the module.
  void make(const Toolkit& toolkit, Packings& packings);
  Launch bind(const Addresses& addresses) const;

  Source source_;
  std::vector<Parameter> parameters_;
  Launch launch_;
  bool has_large_tensor_ = false;
};

Candidate offer(std::string name, double cost, const Toolkit& toolkit, std::vector<Recipe> launches,
                std::int64_t scratch_bytes = 0);
/// The same for one launch that is only written out if it is chosen. A family that offers several is asked at each new
/// size, while a request waits. `write` is given a copy of `step`.
Candidate offer_later(std::string name, double cost, const Toolkit& toolkit, const Step& step,
                      std::function<Recipe(const Step&)> write);

}  // namespace ferrule::cuda
