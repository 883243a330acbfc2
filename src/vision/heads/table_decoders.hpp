// How the rows of a head's one table become candidates. table_heads.cpp chooses among these.
#pragma once

#include "vision/heads/instances.hpp"

namespace ferrule::vision {

/// A centre and a size, perhaps an objectness, a score for each class, and then any other fields.
struct ScoredRows {
  enum class Boxes : std::uint8_t {
    /// A row for each cell of some grids, in pixels or in fractions of the input.
    of_cells,
    /// As YOLOX leaves them: offsets from the row's cell and logarithms of sizes, in cells.
    relative_to_cells,
    /// A row for each of a transformer's queries, in fractions of the input.
    of_queries,
  };

  Table table;
  std::int64_t classes = 0;
  bool has_objectness = false;
  /// In the last field.
  bool has_angle = false;
  Boxes boxes = Boxes::of_cells;

  fragments::RowFormat format(Size input) const;
  Candidates operator()(const Outputs& outputs) const;
  /// The boxes that the GPU has chosen, with the best first, if the outputs hold those in the table's place.
  std::optional<Candidates> kept(const Outputs& outputs) const;
};

/// A box, a score, a class number, and then any other fields.
struct ChosenRows {
  enum class Boxes : std::uint8_t {
    corners,
    /// A centre and a size, with an angle in the last field.
    rotated,
    /// RT-DETR's centre and size, in fractions of the input.
    centres,
    /// The model does not say, so the values must show it.
    unknown,
  };

  Table table;
  Boxes boxes = Boxes::unknown;

  Candidates operator()(const Outputs& outputs) const;
};

}  // namespace ferrule::vision
