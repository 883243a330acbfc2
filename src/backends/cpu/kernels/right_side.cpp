#include "backends/cpu/kernels/right_side.hpp"

#include <bit>
#include <cstring>

#include "backends/cpu/kernels/copy.hpp"
#include "backends/cpu/kernels/packing.hpp"
#include "base/hash.hpp"

namespace ferrule::cpu {
namespace {

/// Keeps the upper half of each float for bf16, whether or not that is exact.
void narrow(const Routines& simd, const float* from, DType dtype, std::uint16_t* to, Index count) {
  if (dtype == DType::f16) return convert(simd, from, DType::f32, to, dtype, count);
  std::transform(from, from + count, to,
                 [](float x) { return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(x) >> 16U); });
}

bool holds_exactly(const Routines& simd, DType dtype, std::span<const float> values) {
  if (simd.conversion_for(dtype, DType::f32) == nullptr) return false;
  constexpr Index chunk = 1024;
  std::array<std::uint16_t, chunk> halves{};
  std::array<float, chunk> again{};
  for (Index first = 0; first < std::ssize(values); first += chunk) {
    const Index count = std::min(chunk, std::ssize(values) - first);
    narrow(simd, &values[first], dtype, halves.data(), count);
    convert(simd, halves.data(), dtype, again.data(), DType::f32, count);
    if (std::memcmp(again.data(), &values[first], count * sizeof(float)) != 0) return false;
  }
  return true;
}

DType narrowest_type(const Device& device, std::span<const float> values) {
  // A matrix that stays in the second cache gains nothing.
  if (std::ssize(values) * 4 <= device.caches.second / 2) return DType::f32;
  for (const DType dtype : {DType::bf16, DType::f16}) {
    if (holds_exactly(*device.simd, dtype, values)) return dtype;
  }
  return DType::f32;
}

RightSide pack(const Tensor& matrix, const Device& device) {
  const Routines& simd = *device.simd;
  const Index depth = matrix.shape()[-2];
  const Index columns = matrix.shape()[-1];
  const std::span<const float> values = matrix.values<const float>();
  const MatrixSource source{.columns = columns, .channels = depth, .column_stride = 1, .channel_stride = columns};
  const DType dtype = narrowest_type(device, values);
  const Index bytes = checked_product(source.packed_floats(simd), static_cast<Index>(size_of(dtype)));
  RightSide packed{dtype, allocate_bytes(bytes), bytes};
  if (dtype == DType::f32) {
    pack_matrices(simd, source, values.data(), static_cast<float*>(packed.memory.get()), *device.pool);
    return packed;
  }
  const Index band = 4 * simd.panel;
  std::vector<float> panels(band * depth);
  for (Index first = 0; first < columns; first += band) {
    const Index width = std::min(band, columns - first);
    pack_panels(simd, {&values[first], columns}, depth, width, panels.data(), depth * simd.panel);
    narrow(simd, panels.data(), dtype, static_cast<std::uint16_t*>(packed.memory.get()) + first * depth,
           round_up(width, simd.panel) * depth);
  }
  return packed;
}

}  // namespace

std::shared_ptr<const RightSide> packed_right_side(const Step& step, const Device& device) {
  const Constant& constant = step.inputs[1].constant;
  const auto make = [&] {
    const auto packed = std::make_shared<const RightSide>(pack(constant.tensor().as(DType::f32), device));
    return WeightCache::Entry{packed, packed->bytes};
  };
  return std::static_pointer_cast<const RightSide>(device.weights->get(hash_text("right side", constant.id()), make));
}

}  // namespace ferrule::cpu
