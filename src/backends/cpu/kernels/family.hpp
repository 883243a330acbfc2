// A family is the kernels for one operator.
#pragma once

#include "backends/cpu/runtime/kernel.hpp"
#include "backends/cpu/runtime/machine.hpp"
#include "backends/cpu/runtime/memory.hpp"
#include "backends/cpu/simd/routines.hpp"
#include "base/arithmetic.hpp"

namespace ferrule::cpu {

/// What making a kernel needs. A kernel may keep `simd`, but not the pool or the cache.
struct Device {
  const Routines* simd = nullptr;
  Caches caches;
  int threads = 1;
  ThreadPool* pool = nullptr;
  WeightCache* weights = nullptr;

  /// The same with the widest vectors whose number of lanes suits a kernel, if any does.
  template <class Suits>
  Device narrowed(const Suits& suits) const {
    Device result = *this;
    if (suits(simd->lanes)) return result;
    const auto all = available_routines();
    const auto found = std::ranges::find_if(
        all, [&](const Routines& other) { return other.lanes < simd->lanes && suits(other.lanes); });
    if (found != all.end()) result.simd = &*found;
    return result;
  }
  Device for_width(Index width) const {
    return narrowed([width](Index lanes) { return lanes <= width; });
  }
};

struct Family {
  std::string_view op;
  /// Nothing leaves the step to the reference.
  std::optional<Needs> (*needs)(const Step&);
  std::vector<Candidate> (*candidates)(const Step&, const Device&);
  bool takes_epilogue = false;
};

extern const Family arg_max_pool_family;
extern const Family arg_reduce_family;
extern const Family attention_family;
extern const Family banded_family;
extern const Family col2im_family;
extern const Family conv_family;
extern const Family conv_transpose_family;
extern const Family count_family;
extern const Family cumulative_family;
extern const Family dynamic_quantize_family;
extern const Family fourier_family;
extern const Family gather_family;
extern const Family gather_elements_family;
extern const Family gather_nd_family;
extern const Family grid_sample_family;
extern const Family group_norm_family;
extern const Family layer_norm_family;
extern const Family literal_family;
extern const Family local_response_family;
extern const Family matmul_family;
extern const Family multiclass_nms_family;
extern const Family non_zero_family;
extern const Family pad_family;
extern const Family padded_nms_family;
extern const Family pointwise_family;
extern const Family pool_family;
extern const Family quantised_product_family;
extern const Family range_family;
extern const Family recurrence_family;
extern const Family random_family;
extern const Family reduce_family;
extern const Family resize_family;
extern const Family roi_align_family;
extern const Family scatter_elements_family;
extern const Family scatter_nd_family;
extern const Family separable_family;
extern const Family softmax_family;
extern const Family top_k_family;
extern const Family weight_only_family;

inline Need floats_in(Form form) { return {.form = form, .dtype = DType::f32}; }

/// For an output that products may read or write a few columns at a time. Rows a multiple of 4 KiB apart would fall
/// into the same few sets of every cache and evict each other, so they get a gap of one cache line.
inline Need matrix_output(const Step& step, Form form) {
  const Shape& shape = step.outputs[0].shape();
  const Index columns = shape[form == Form::pixels ? 1 : -1];
  const bool collides = columns % 1024 == 0 && shape.count() >= 16 * columns;
  return {.form = form, .alignment = collides ? columns + line_floats : 1, .dtype = DType::f32};
}

/// Whether the first input is stored as f32, which goes for the model's 16-bit floats too.
inline bool computes_floats(const Step& step) { return step.inputs[0].layout.dtype == DType::f32; }

/// Completes `needs` for a kernel that has an epilogue.
inline Needs with_extras(Needs needs, const Step& step) {
  needs.extras.assign(step.extras.size(), floats_in(Form::strided));
  return needs;
}

/// For a family with a single kernel, which is made from the step and the device.
template <class Made>
std::vector<Candidate> sole_candidate(const Step& step, const Device& device) {
  return {{.name = "direct", .make = [kernel = std::make_shared<const Made>(step, device)] { return kernel; }}};
}

/// The same kernel, which keeps `held` alive.
inline std::shared_ptr<const Kernel> kept_with(std::shared_ptr<const Kernel> kernel, std::shared_ptr<const void> held) {
  const auto both =
      std::make_shared<const std::pair<decltype(kernel), decltype(held)>>(std::move(kernel), std::move(held));
  return {both, both->first.get()};
}

/// The floats of scratch memory that each thread takes for `floats`, so that no two share a cache line.
constexpr Index thread_share(Index floats) { return round_up(floats, line_floats) + line_floats; }

}  // namespace ferrule::cpu
