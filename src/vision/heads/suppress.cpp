#include "vision/heads/head.hpp"

namespace ferrule::vision {
namespace {

bool is_surplus(const Candidate& box, const Candidates& kept) {
  return fragments::is_surplus(box.score, static_cast<int>(kept.size()));
}

}  // namespace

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
