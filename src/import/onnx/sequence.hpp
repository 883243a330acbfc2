// ONNX's lists of tensors. No operator of Ferrule's takes one, so each is spelt out in tensors while it is imported.
#pragma once

#include "import/builder.hpp"

namespace ferrule::onnx {

struct Sequence {
  enum class Form : std::uint8_t {
    /// `parts` are the elements.
    list,
    /// `parts` are a tensor, and two int64 vectors with the starts and the ends of its slices along `axis`.
    split,
    /// `parts` are a vector of every element's values, and an int64 matrix with a row for each element: its rank, its
    /// extents, and then ones. Only in this form can the length change while the network runs.
    packed,
  };
  /// What `rank` holds where there are no elements, and where their ranks differ or are unknown.
  static constexpr int no_elements = -1;
  static constexpr int mixed_ranks = -2;

  Form form = Form::list;
  ValueIds parts;
  /// For an empty list.
  DType dtype = DType::f32;
  std::int64_t axis = 0;
  bool drops_axis = false;
  /// For the packed form.
  int rank = no_elements;
};

/// The rank of the elements of two packed sequences together.
int common_rank(int a, int b);

Sequence split_into_sequence(Builder& node, ValueId whole, std::int64_t axis, ValueId sizes, bool drops_axis);
Sequence packed(Builder& node, const Sequence& sequence);

/// An int64 scalar.
ValueId length_of(Builder& node, const Sequence& sequence);
/// A negative position counts from the end. Where it may be absent, that means the end.
ValueId element_at(Builder& node, const Sequence& sequence, ValueId position);
Sequence with_element(Builder& node, Sequence sequence, ValueId element, ValueId position = ValueId::none);
Sequence without_element(Builder& node, Sequence sequence, ValueId position);
/// Joins the elements along `axis`, which is a new one if `stacks`.
ValueId concatenated(Builder& node, const Sequence& sequence, std::int64_t axis, bool stacks);

}  // namespace ferrule::onnx
