// Grows a random recipe from motifs. Each layer is evaluated as it is added, so the recipe is valid and its numbers
// stay ordinary in size.
#pragma once

#include "recipe.hpp"

namespace ferrule::testing {

/// Thrown where a motif does not suit its tensor. What it has added so far may stay, as dead code.
struct Unsuitable {};

class Maker : public Random {
 public:
  /// How large the graphs are.
  struct Size {
    std::int64_t most_motifs = 8;
    /// One graph in so many has tensors that leave the cache, as some fusions demand.
    std::int64_t large_one_in = 150;
  };

  Maker(std::uint64_t seed, Size size) : Random(seed), size_(size) {}
  Recipe make();

  Ids several(const std::string& operation, const Ids& inputs, const LayerAttributes& attributes, std::int64_t outputs);
  Id operator()(const std::string& operation, const Ids& inputs, const LayerAttributes& attributes = {}) {
    return several(operation, inputs, attributes, 1)[0];
  }

  /// Uniform in [low, high), in the network's floating-point type.
  Id input(const Shape& shape, double low = -1, double high = 1);
  /// Likewise. Now and then it is an input too.
  Id weights(const Shape& shape, double low = -1, double high = 1);
  /// Scaled so that sums over `terms` of them keep their size.
  Id filters(const Shape& shape, std::int64_t terms);
  Id number(double value) { return constant(scalar_tensor(dtype_, value)); }
  Id list(const Integers& values) { return constant(integer_tensor(values)); }
  Id constant(const Tensor& value) { return add({Item::Role::constant, value}); }
  /// Valid for an axis of `extent`, and an input half of the time.
  Id indices(const Shape& shape, std::int64_t extent);

  Shape shape(Id id) const { return recipe_.tensors[id].value.shape(); }
  DType dtype() const { return dtype_; }
  /// The number that ONNX gives the network's floating-point type.
  std::int64_t onnx_type() const { return dtype_ == DType::f32 ? 1 : dtype_ == DType::f16 ? 10 : 11; }
  int axis_of(Id x);
  /// Mostly whole vectors, and otherwise odd.
  std::int64_t channels();
  /// A shape that broadcasts to `whole`.
  Shape part_of(const Shape& whole);
  /// An earlier tensor whose shape `suits`, or `absent`.
  Id earlier(const std::function<bool(const Shape&)>& suits);
  /// Lets later motifs read it.
  Id share(Id x);
  /// Adds an output that `grow` makes from inputs of its own. Its numbers may be of any size.
  void add_strict_output(Id (*grow)(Maker&));
  Id given(const Tensor& value) { return add({Item::Role::input, value}); }
  /// Declines a layer whose reference would take too long.
  void afford(std::int64_t multiplications) const;

 private:
  Id add(Item item);
  Tensor uniform(const TensorType& type, double low, double high);
  Shape first_shape();
  void choose_outputs();

  Size size_;
  Recipe recipe_;
  Ids shared_;
  DType dtype_ = DType::f32;
  std::int64_t most_elements_ = 40000;
  std::int64_t open_batch_ = 0;
  bool is_strict_ = false;
};

inline void require(bool condition) {
  if (!condition) throw Unsuitable{};
}

/// Adds layers that read a floating-point tensor, and gives another.
using Motif = Id (*)(Maker&, Id);

// Each chooses among a family of motifs.
Id activation(Maker& m, Id x);
Id arithmetic(Maker& m, Id x);
Id along_axes(Maker& m, Id x);
Id product(Maker& m, Id x);
Id movement(Maker& m, Id x);
Id indexing(Maker& m, Id x);
Id window(Maker& m, Id x);
Id image_block(Maker& m, Id x);
Id with_sizes(Maker& m, Id x);
/// For `add_strict_output`.
Id extreme(Maker& m);

}  // namespace ferrule::testing
