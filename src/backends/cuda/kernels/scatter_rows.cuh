// How a scatter finds the rows of its dense data.
#pragma once

#include "view.cuh"

typedef INDICES Indices;

/// Strides count rows. `places` gives the part of a row's number that comes from the index's own position.
struct Indexed {
  i64 extents[Indices::lanes], strides[Indices::lanes], places[Indices::rank];

  /// The row that an update selects, or -1 if its index is out of range.
  DEVICE int row_of(u32 update, const SPACE& space, const Indices& indices, const Status& status) const {
    Position<Indices::rank> at = {};
    space.locate(update, at);
    const Indices::Lanes parts = indices.load(at);
    i64 row = 0;
#pragma unroll
    for (int axis = 0; axis < Indices::rank; ++axis) row += at[axis] * places[axis];
#pragma unroll
    for (int i = 0; i < Indices::lanes; ++i) {
      const i64 index = parts[i], extent = extents[i];
      if (index < -extent || index >= extent) return status.bad_index(index, extent), -1;
      row += (index < 0 ? index + extent : index) * strides[i];
    }
    return (int)row;
  }
};
