// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <string>

#include "ferrule/options.hpp"
#include "ferrule/tensor.hpp"

namespace ferrule::cli {

bool is_npy(std::string_view first_bytes);
/// Gives a dense tensor. `log` hears of Fortran order and big-endian bytes, which are converted.
Tensor read_npy(const std::string& path, const Log& log = {});
/// bfloat16, which NumPy lacks, becomes float32.
void write_npy(const std::string& path, const Tensor& tensor);

// These two are for files that write_npy made.

/// `rows` agree with the array in all but the first extent. The file is valid at every moment.
void append_npy(const std::string& path, const Tensor& rows);
/// The elements from `first` on, as many as `shape` holds.
Tensor read_npy_part(const std::string& path, std::int64_t first, const Shape& shape);

}  // namespace ferrule::cli
