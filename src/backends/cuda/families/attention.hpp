// What the attention kernels have in common.
#pragma once

#include "backends/cuda/families/operands.hpp"

namespace ferrule::cuda {

struct AttentionSizes {
  /// Over all images.
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
  std::int64_t width;

  explicit AttentionSizes(const Step& step)
      : heads(extent_product(step.inputs[0].shape(), 0, 2)),
        queries(step.inputs[0].shape()[2]),
        keys(step.inputs[1].shape()[2]),
        depth(step.inputs[1].shape()[3]),
        width(step.inputs[2].shape()[3]) {}
};

/// Passes the Sequences, both Masks and the REACH of kernels/attention_scores.cuh, and defines DEPTH and WIDTH.
void pass_scoring(Recipe& recipe, const Step& step, std::int64_t mask_lanes);

/// A rule that gives an Attention its sixth input.
bool find_keys_in_reach(Graph& graph, NodeId id);

/// For a step whose queries, keys and values are aligned lines of halves. There may be none.
std::vector<Candidate> hopper_attention_candidates(const Step& step, const Toolkit& toolkit);

}  // namespace ferrule::cuda
