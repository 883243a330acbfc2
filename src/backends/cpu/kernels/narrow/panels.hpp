#pragma once

#include "backends/cpu/kernels/narrow/gemms.hpp"

namespace ferrule::cpu {

/// The B of each of a step's GEMMs, as panels of words. Codes are followed by the sum of each column, as signed
/// numbers. A constant is packed once and shared, and codes that are computed at every run.
class Panels {
 public:
  struct Matrix {
    const std::int32_t* words = nullptr;
    const std::int32_t* column_sums = nullptr;
    /// Of each panel.
    Index turns = 0;
    Index panel_words = 0;
  };

  /// Float weights become BF16.
  Panels(const Operand& weights, std::span<const Gemm> gemms, const Device& device);

  Index scratch_bytes() const { return data_ ? 0 : words_ * 4; }
  std::span<const std::byte> bytes() const {
    return std::span(static_cast<const std::byte*>(data_.get()), data_ ? words_ * 4 : 0);
  }

  /// Null for computed codes.
  const std::int32_t* constant() const { return static_cast<const std::int32_t*>(data_.get()); }
  /// Packs computed codes into `scratch`.
  const std::int32_t* ready(const Call& call, const Gemm& gemm, Byte* scratch) const;
  Matrix matrix(const std::int32_t* packed, std::size_t gemm, Index number, Index column) const;

 private:
  struct Part {
    Index offset = 0;
    Index turns = 0;
    /// For each matrix.
    Index panels = 0;
    Index matrices = 0;
  };

  void pack_panel(Grid<const Byte> from, const Gemm& gemm, std::size_t part, Index number, std::int32_t* packed) const;
  template <class T>
  void pack_constant(const T* weights, std::span<const Gemm> gemms, std::int32_t* packed, ThreadPool& pool) const;

  const Routines* simd_;
  bool has_codes_;
  Byte flip_ = 0;
  std::vector<Part> parts_;
  Index words_ = 0;
  /// The row of A that sums the columns, while it is needed.
  std::vector<Byte> ones_;
  std::shared_ptr<const void> data_;
};

}  // namespace ferrule::cpu
