// How the kernels that reduce along some axes share that work among threads. See kernels/team.cuh.
#pragma once

#include "backends/cuda/families/operands.hpp"

namespace ferrule::cuda {

/// Tensors of one shape, whose axes are the coalesced outer ones and then the coalesced inner, reduced ones.
struct Lines {
  /// The first is the input, whose order in memory decides the rest.
  Bounds tensors;
  Shape outer_axes;
  Shape inner_axes;
  Lanes lanes;
  /// Whether the lanes lie along an outer axis.
  bool across = false;
  /// How many neighbouring lanes belong to one line.
  std::int64_t abreast = 1;
  /// Both count packets.
  std::int64_t outer = 1;
  std::int64_t inner = 1;

  /// The rank must be below the greatest.
  Lines(const Bounds& all, const std::vector<bool>& is_inner, std::int64_t most_lanes = 8);
};

struct Teams {
  std::int64_t size = 1;
  /// Rows of the grid, each of which takes `share` inner packets.
  std::int64_t parts = 1;
  std::int64_t share = 1;
  /// Tells apart splits among teams of one size.
  std::int64_t variant = 4;
  /// Microseconds beyond those of moving the data.
  double delay = 0;
  /// Whether the kernel's source is to be the same for lines of any length.
  bool is_general = false;

  std::int64_t packets_each() const { return divide_up(share, size); }
  std::string name() const { return join("team", size, parts > 1 ? "_split" : "", variant == 4 ? "" : join(variant)); }
};

/// A kernel that has been chosen serves other sizes too, at which it may not be among the quickest.
enum class Breadth : std::uint8_t { quickest, all };

/// A few that may be the quickest at reading each line once, of which at least one is not split. A member should have
/// no more than `most_each` packets.
std::vector<Teams> reducing_teams(const Lines& lines, std::int64_t most_each, const Properties& properties,
                                  Breadth breadth = Breadth::quickest);
/// A few for measuring each line and then mapping it. A member with more than `most_held` packets reads them thrice.
std::vector<Teams> normalising_teams(const Lines& lines, std::int64_t most_held, const Properties& properties,
                                     Breadth breadth = Breadth::quickest);

/// The one among `all` that has the name of `teams`.
std::optional<Teams> namesake(const Teams& teams, std::span<const Teams> all);
Teams general_teams(const Lines& lines);

/// Sets the grid, defines THREADS, TEAM and ACROSS, and passes the Spaces OUTER and INNER and the share.
void pass_teams(Recipe& recipe, const Lines& lines, const Teams& teams);

}  // namespace ferrule::cuda
