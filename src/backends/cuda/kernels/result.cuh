// A kernel's first output, with the epilogue that leads to it.
//
// OUTPUT is its view. EXTRAS(X) calls X(name, view) for each other operand of the epilogue, and EPILOGUE is the
// call that combines `head` with lane `lane` of those.
#pragma once

#include "view.cuh"

struct Result {
  typedef OUTPUT Output;
  typedef Position<Output::rank> At;
  static constexpr int lanes = Output::lanes;

  Output output;
#define DECLARE_VIEW(name, ...) __VA_ARGS__ name;
  EXTRAS(DECLARE_VIEW)

  struct Extras {
#define DECLARE_PACKET(name, ...) __VA_ARGS__::Lanes name;
    EXTRAS(DECLARE_PACKET)
  };

  /// Calling it early hides the loads' latency.
  DEVICE Extras fetch(const At& at) const {
    Extras extras;
#define LOAD_PACKET(name, ...) extras.name = name.load(at);
    EXTRAS(LOAD_PACKET)
    return extras;
  }

  /// `values` is an array or a packet.
  template <class Values>
  DEVICE void store(const At& at, const Values& values, const Extras& extras) const {
    RESULT_TYPE results[lanes];
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      const auto head = values[lane];
      results[lane] = EPILOGUE;
    }
    output.store(at, Output::Lanes::of(results));
  }
  template <class Values>
  DEVICE void store(const At& at, const Values& values) const {
    store(at, values, fetch(at));
  }
};
