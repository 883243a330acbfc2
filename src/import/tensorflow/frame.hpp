// What is known of a while loop before it is lowered.
#pragma once

#include "import/tensorflow/layer.hpp"

namespace ferrule::tensorflow {

class Frame {
 public:
  /// `wanted` are variables of one loop, which lies directly in the region of `outer`.
  Frame(Scope& outer, const Edges& wanted);

  Scope& outer() const { return outer_; }
  std::size_t region() const { return region_; }
  /// The variables that `wanted` and the condition depend on, themselves included.
  std::vector<std::size_t> live_variables(const Edges& wanted) const;
  ValueId initial(std::size_t variable) const { return outer_.value(structure_.input({variable}, 0)); }
  /// The loop's first trip, lowered beside the loop.
  Scope& first_trip() { return first_trip_; }

  /// Whether `edge` is the number of the trip.
  bool is_counter(Edge edge) const;
  /// Whether `edge` is the same on every trip.
  bool is_uniform(Edge edge) const;
  /// Whether `edge` reads the trip's own element of a list that the loop does not change.
  bool is_element(Edge edge) const;
  /// The number of trips as an int64 vector of one, if counters alone decide it. Else it is absent.
  ValueId trips() const { return trips_; }
  /// What `is_element(read)` reads on all the trips, stacked.
  ValueId all_elements(Edge read);

  /// The write, if all that the loop does with `variable` is to write once a trip to a list that starts empty.
  Edge only_write(std::size_t variable) const;
  /// The list that `variable` ends as, if trip i wrote row i of `rows` at index i.
  List filled_list(std::size_t variable, ValueId rows) const;

 private:
  Edges limits() const;

  Scope& outer_;
  const Structure& structure_;
  std::size_t region_;
  Scope first_trip_;
  Edges limits_;
  ValueId trips_ = ValueId::none;
};

/// For a counted loop whose trips are independent: what each of `edges` is on all the trips, stacked, without a
/// loop. A value is absent where that is not possible.
ValueIds batch_trips(Frame& frame, const Edges& edges);
/// The same, for the Object Detection API's loop of non-maximum suppression.
ValueIds batch_suppression(Frame& frame, const Edges& edges);

}  // namespace ferrule::tensorflow
