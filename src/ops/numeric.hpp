// Numerical operators that no others can express.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// The discrete Fourier transform. Inputs: data whose last axis holds a real part and, if it has two elements, an
/// imaginary one; the axis to transform; and optionally the length that it is first cut or padded to.
struct Fourier {
  static constexpr std::string_view name = "Fourier";
  static constexpr std::uint32_t shape_inputs = 0b110;
  bool inverse = false;
  /// The signal is real, and the spectrum has only the frequencies from 0 to half the length.
  bool one_sided = false;

  /// The transform's length, where none is given and the axis has this extent.
  std::int64_t length_for(std::int64_t extent) const;
  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// The factors of `length` for an FFT's passes: powers of two up to `widest`, and then the odd primes.
Integers fourier_radices(std::int64_t length, std::int64_t widest);

/// Of each square matrix in the last two axes.
struct Determinant {
  static constexpr std::string_view name = "Determinant";

  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Input: a shape. The result is float32 draws from the standard normal distribution, which the seed alone decides.
/// Only engine files of the first release hold it; importers use Random.
struct NormalNoise {
  static constexpr std::string_view name = "NormalNoise";
  static constexpr std::uint32_t shape_inputs = 0b1;
  static constexpr bool accepts_unranked = true;
  std::int64_t seed = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// The same bits as another type of the same size.
struct BitCast {
  static constexpr std::string_view name = "BitCast";
  static constexpr bool accepts_unranked = true;
  DType to = DType::f32;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
