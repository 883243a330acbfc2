// The user's sample inputs, checked and cut into single runs.
#pragma once

#include "engine/blueprint.hpp"

namespace ferrule {

/// The inputs of each run, by name. They share the memory of `given`, and none is repeated. Throws, naming the sample,
/// for one that does not fit the inputs or is not finite, and if nothing varies.
std::vector<Tensors> split_samples(const Blueprint& blueprint, std::span<const Tensors> given);

/// Runs that choose the ranges, and others that measure the error.
struct SampleSets {
  std::vector<Tensors> calibration;
  std::vector<Tensors> held_out;
};
/// Holds out a quarter, up to 64, from evenly spaced places. Throws if there are fewer than 2.
SampleSets hold_out(std::vector<Tensors> samples);

}  // namespace ferrule
