#include <algorithm>

#include "ops/shared.hpp"

namespace ferrule {

void add_product(Rows<const double> a, Rows<const double> b, Rows<double> c, std::int64_t rows, std::int64_t depth,
                 std::int64_t columns) {
  // A band of b stays in the cache while every row passes over it.
  constexpr std::int64_t band = 32;
  for (std::int64_t first = 0; first < depth; first += band) {
    const std::int64_t last = std::min(first + band, depth);
    for (std::int64_t i = 0; i < rows; ++i) {
      double* __restrict sums = c[i];
      for (std::int64_t k = first; k < last; ++k) {
        const double factor = a[i][k];
        const double* __restrict terms = b[k];
        for (std::int64_t j = 0; j < columns; ++j) sums[j] += factor * terms[j];
      }
    }
  }
}

}  // namespace ferrule
