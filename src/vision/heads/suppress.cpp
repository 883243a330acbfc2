#include <bit>
#include <numeric>

#include "vision/heads/head.hpp"

namespace ferrule::vision {
namespace {

bool is_surplus(const Candidate& box, const Candidates& kept) {
  return fragments::is_surplus(box.score, static_cast<int>(kept.size()));
}

/// A better score has a lower key.
std::uint32_t key_of(float score) {
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);
  return score < 0 ? bits : ~bits & 0x7fffffff;
}

}  // namespace

// A radix sort, since comparisons of thousands of scores are mispredicted half the time.
Candidates ranked(const Candidates& found) {
  // Each has the key above the index.
  std::vector<std::uint64_t> order(found.size()), next(found.size());
  for (std::size_t i = 0; i < found.size(); ++i) order[i] = std::uint64_t{key_of(found[i].score)} << 32 | i;
  for (int shift = 32; shift < 64; shift += 8) {
    std::array<std::uint32_t, 256> starts{};
    for (const std::uint64_t entry : order) ++starts[entry >> shift & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const std::uint64_t entry : order) next[starts[entry >> shift & 255]++] = entry;
    order.swap(next);
  }
  Candidates best_first;
  best_first.reserve(found.size());
  for (const std::uint64_t entry : order) best_first.push_back(found[entry & 0xffffffff]);
  return best_first;
}

Candidates suppress(const Candidates& best_first, float iou) {
  // A column for each field and no early exit, so that the loop is vectorised.
  const std::size_t most = best_first.size();
  std::vector<float> left(most), top(most), right(most), bottom(most), area(most);
  std::vector<int> class_id(most);
  Candidates kept;
  for (const Candidate& box : best_first) {
    const std::size_t count = kept.size();
    if (is_surplus(box, kept)) break;
    const fragments::Upright own = upright(box.corners());
    int hidden = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const fragments::Upright better{{left[i], top[i], right[i], bottom[i]}, area[i]};
      hidden |= int{class_id[i] == box.class_id} & int{overlap(own, better, iou)};
    }
    if (hidden != 0) continue;
    left[count] = box.left;
    top[count] = box.top;
    right[count] = box.right;
    bottom[count] = box.bottom;
    area[count] = own.area;
    class_id[count] = box.class_id;
    kept.push_back(box);
  }
  return kept;
}

// As such models are evaluated: the overlap is ProbIoU, and a box yields to a better one even if that has yielded too.
Candidates suppress_rotated(const Candidates& best_first, float iou) {
  const float limit = fragments::distance_limit(iou);
  std::vector<fragments::Gaussian> shapes;
  Candidates kept;
  for (const Candidate& box : best_first) {
    if (is_surplus(box, kept)) break;
    const fragments::Gaussian own = gaussian(box.corners(), box.angle);
    bool is_hidden = false;
    for (std::size_t i = 0; i < shapes.size() && !is_hidden; ++i)
      is_hidden = best_first[i].class_id == box.class_id && overlap(own, shapes[i], limit);
    shapes.push_back(own);
    if (!is_hidden) kept.push_back(box);
  }
  return kept;
}

}  // namespace ferrule::vision
