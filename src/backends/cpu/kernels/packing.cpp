#include "backends/cpu/kernels/packing.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

constexpr Index block = FilterSweep::channel_block;

std::string describe(const std::vector<MatrixSource>& sources) {
  std::string text = "panels";
  for (const MatrixSource& source : sources) {
    text += join(Integers{source.groups, source.columns, source.channels, source.group_stride, source.column_stride,
                          source.channel_stride},
                 source.taps);
  }
  return text;
}

Index total_floats(const Routines& simd, const std::vector<MatrixSource>& sources) {
  Index floats = 0;
  for (const MatrixSource& source : sources) floats += source.packed_floats(simd);
  return floats;
}

}  // namespace

Integers depth_offsets(Index channels, Index channel_stride, const Integers& taps) {
  Integers offsets(channels * taps.size());
  Index* next = offsets.data();
  for (Index first = 0; first < channels; first += block) {
    for (const Index tap : taps) {
      for (Index channel = first; channel < std::min(first + block, channels); ++channel) {
        *next++ = channel * channel_stride + tap;
      }
    }
  }
  return offsets;
}

void pack_panels(const Routines& simd, Grid<const float> from, Index depth, Index columns, float* to,
                 Index panel_stride) {
  for (Index first = 0; first < columns; first += simd.panel, to += panel_stride) {
    const Index width = std::min(simd.panel, columns - first);
    if (width < simd.panel) std::fill_n(to, depth * simd.panel, 0.0F);
    simd.copy({from.data + first * from.column, from.row, from.column}, {to, simd.panel}, depth, width);
  }
}

void pack_matrices(const Routines& simd, const MatrixSource& source, const float* from, float* to, ThreadPool& pool) {
  // Several panels at a time use more of each page of a source whose rows are long.
  const Index band = 4 * simd.panel;
  const Index bands = divide_up(source.columns, band);
  const Index depth = source.depth();
  const Index run = source.taps.size() == 1 ? 4 * block : block;
  pool.split(source.groups * bands, band * depth, [&](Index first, Index last, int /*thread*/) {
    for (Index task = first; task < last; ++task) {
      const Index column = task % bands * band;
      const float* matrix = from + task / bands * source.group_stride + column * source.column_stride;
      float* target = to + (task / bands * round_up(source.columns, simd.panel) + column) * depth;
      for (Index channel = 0; channel < source.channels; channel += run) {
        const Index channels = std::min(run, source.channels - channel);
        for (const Index tap : source.taps) {
          pack_panels(simd,
                      {matrix + channel * source.channel_stride + tap, source.channel_stride, source.column_stride},
                      channels, std::min(band, source.columns - column), target, depth * simd.panel);
          target += channels * simd.panel;
        }
      }
    }
  });
}

PackedWeights::PackedWeights(const Step& step, const Device& device, const std::string& form, Index floats, Pack pack)
    : floats_(floats), pack_(std::move(pack)) {
  const Constant& constant = step.inputs[1].constant;
  if (!constant) return;
  data_ = device.weights->get(hash_text(form, constant.id()), [&] {
    const Index bytes = checked_product(floats, sizeof(float));
    const std::shared_ptr<void> memory = allocate_bytes(bytes);
    pack_(static_cast<const float*>(constant.tensor().as(DType::f32).data()), static_cast<float*>(memory.get()),
          *device.pool);
    return WeightCache::Entry{memory, bytes};
  });
}

PackedWeights::PackedWeights(const Step& step, const Device& device, const std::vector<MatrixSource>& sources)
    : PackedWeights(step, device, describe(sources), total_floats(*device.simd, sources),
                    [sources, simd = device.simd](const float* from, float* to, ThreadPool& pool) {
                      for (const MatrixSource& source : sources) {
                        pack_matrices(*simd, source, from, to, pool);
                        to += source.packed_floats(*simd);
                      }
                    }) {}

const float* PackedWeights::ready(const Call& call) const {
  if (data_) return data();
  pack_(call.input(1), call.scratch, *call.pool);
  return call.scratch;
}

}  // namespace ferrule::cpu
