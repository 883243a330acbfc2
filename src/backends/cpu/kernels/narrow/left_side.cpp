#include "backends/cpu/kernels/narrow/left_side.hpp"

#include <cstring>

namespace ferrule::cpu {
namespace {

void fill_rows(Grid<Byte> to, Index first, Index last, Index bytes, Byte fill) {
  for (Index row = first; row < last; ++row) std::memset(to.data + row * to.row, fill, bytes);
}

}  // namespace

LeftSide::LeftSide(const Layout& input)
    : tap_bytes_(input.shape[-1] * static_cast<Index>(size_of(input.dtype))), row_bytes_(tap_bytes_) {
  for (int axis = 0; axis < input.shape.rank() - 1; ++axis) {
    starts_.append(input.shape[axis], input.strides[axis] * static_cast<Index>(size_of(input.dtype)));
  }
}

LeftSide::LeftSide(const Layout& input, Index channels, const std::vector<const AxisPhase*>& phase)
    : tap_bytes_(channels * static_cast<Index>(size_of(input.dtype))), row_bytes_(tap_bytes_) {
  const auto size = static_cast<Index>(size_of(input.dtype));
  starts_.append(input.shape[0], input.strides[0] * size);
  bool has_one_tap_inside = true;
  for (int axis = 2; axis < input.shape.rank(); ++axis) {
    const AxisPhase& along = *phase[axis - 2];
    axes_.push_back({along, input.shape[axis], input.strides[axis] * size});
    row_bytes_ *= std::ssize(along.reads);
    has_one_tap_inside = has_one_tap_inside && along.reads.size() == 1 && along.reads[0] >= 0 &&
                         (along.count - 1) * along.stride + along.reads[0] < input.shape[axis];
  }
  if (has_one_tap_inside) {
    for (const Axis& axis : std::exchange(axes_, {})) {
      starts_.append(axis.phase.count, axis.phase.stride * axis.stride);
      first_start_ += axis.phase.reads[0] * axis.stride;
    }
    return;
  }
  const auto& [along, extent, stride] = axes_.back();
  whole_ = {0, stride == tap_bytes_ ? along.count : 0};
  for (const Index read : along.reads) {
    if (read != along.reads[0] + std::ssize(insides_)) whole_ = {};
    insides_.push_back({divide_up(std::max<Index>(-read, 0), along.stride),
                        divide_up(std::max<Index>(extent - read, 0), along.stride)});
    whole_ = whole_.within({insides_.back().first, std::max(insides_.back().first, insides_.back().last)});
  }
}

void LeftSide::gather_line(const NarrowRoutines& simd, const Byte* line, Range range, Byte fill, Grid<Byte> to) const {
  const Axis& axis = axes_.back();
  const auto copy = [&](Range outputs, Index tap, Index taps) {
    if (outputs.first == outputs.last) return;
    simd.copy_rows({line + (outputs.first * axis.phase.stride + axis.phase.reads[tap]) * axis.stride,
                    axis.phase.stride * axis.stride},
                   {to.data + (outputs.first - range.first) * to.row + tap * tap_bytes_, to.row},
                   outputs.last - outputs.first, taps * tap_bytes_);
  };
  const Range whole = whole_.within(range);
  copy(whole, 0, std::ssize(insides_));
  for (const Range edge : {Range{range.first, whole.first}, Range{whole.last, range.last}}) {
    for (Index tap = 0; tap < std::ssize(insides_) && edge.first < edge.last; ++tap) {
      const Range inside = insides_[tap].within(edge);
      const Grid<Byte> target{to.data + tap * tap_bytes_, to.row};
      fill_rows(target, edge.first - range.first, inside.first - range.first, tap_bytes_, fill);
      copy(inside, tap, 1);
      fill_rows(target, inside.last - range.first, edge.last - range.first, tap_bytes_, fill);
    }
  }
}

void LeftSide::gather_windows(const NarrowRoutines& simd, const Byte* input, Index line, Range range, Byte fill,
                              Grid<Byte> to) const {
  const int outer_axes = static_cast<int>(axes_.size()) - 1;
  std::array<Index, Shape::max_rank> origins{};
  std::array<std::size_t, Shape::max_rank> taps{};
  for (int axis = outer_axes - 1; axis >= 0; --axis) {
    origins[axis] = line % axes_[axis].phase.count * axes_[axis].phase.stride;
    line /= axes_[axis].phase.count;
  }
  const Index bytes = std::ssize(insides_) * tap_bytes_;
  for (Index done = 0; done < row_bytes_; done += bytes) {
    Index offset = line * starts_.step();
    bool is_inside = true;
    for (int axis = 0; axis < outer_axes; ++axis) {
      const Index at = origins[axis] + axes_[axis].phase.reads[taps[axis]];
      is_inside = is_inside && at >= 0 && at < axes_[axis].extent;
      offset += at * axes_[axis].stride;
    }
    const Grid<Byte> target{to.data + done, to.row};
    is_inside ? gather_line(simd, input + offset, range, fill, target)
              : fill_rows(target, 0, range.last - range.first, bytes, fill);
    for (int axis = outer_axes - 1; axis >= 0 && ++taps[axis] == axes_[axis].phase.reads.size(); --axis) taps[axis] = 0;
  }
}

Grid<const Byte> LeftSide::rows(const NarrowRoutines& simd, const Byte* input, Index first, Index count, Byte fill,
                                Grid<Byte> spare) const {
  if (axes_.empty() && starts_.run_from(first) >= count) {
    return {input + first_start_ + starts_.offset(first), starts_.step()};
  }
  for (Index done = 0, run = 0; done < count; done += run) {
    const Index row = first + done;
    const Grid<Byte> to{spare.data + done * spare.row, spare.row};
    if (axes_.empty()) {
      run = std::min(starts_.run_from(row), count - done);
      simd.copy_rows({input + first_start_ + starts_.offset(row), starts_.step()}, to, run, row_bytes_);
    } else {
      const Index width = axes_.back().phase.count;
      run = std::min(width - row % width, count - done);
      gather_windows(simd, input, row / width, {row % width, row % width + run}, fill, to);
    }
  }
  return {spare.data, spare.row};
}

}  // namespace ferrule::cpu
