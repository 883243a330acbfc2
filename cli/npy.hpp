// NumPy's .npy files.
#pragma once

#include <span>
#include <string>

#include "ferrule/options.hpp"
#include "ferrule/tensor.hpp"

namespace ferrule::cli {

bool is_npy(std::string_view first_bytes);
/// Gives a dense tensor. `log` hears of Fortran order and big-endian bytes, which are converted.
Tensor read_npy(const std::string& path, const Log& log = {});
/// Joins the parts along their first axis; they agree in everything else. bfloat16, which NumPy lacks, becomes float32.
void write_npy(const std::string& path, std::span<const Tensor> parts);

}  // namespace ferrule::cli
