#include <algorithm>
#include <array>

#include "vision/heads/head.hpp"

namespace ferrule::vision {
namespace {

bool is_surplus(const Candidate& box, const Candidates& kept) {
  return std::ssize(kept) >= usual_box_count && box.score < likely_score;
}

/// A rotated box as the Gaussian with its moments.
struct Gaussian {
  explicit Gaussian(const Candidate& box) : x((box.left + box.right) / 2), y((box.top + box.bottom) / 2) {
    const double along = std::pow(box.right - box.left, 2) / 12;
    const double across = std::pow(box.bottom - box.top, 2) / 12;
    const double cosine = std::cos(box.angle);
    const double sine = std::sin(box.angle);
    xx = along * cosine * cosine + across * sine * sine;
    yy = along * sine * sine + across * cosine * cosine;
    xy = (along - across) * cosine * sine;
    area = std::sqrt(along * across);
  }

  double x, y, xx, yy, xy, area;
};

/// Whether their Bhattacharyya distance is below `limit`.
bool are_nearer(const Gaussian& a, const Gaussian& b, double limit) {
  const double dx = a.x - b.x;
  const double dy = a.y - b.y;
  const double xx = a.xx + b.xx;
  const double yy = a.yy + b.yy;
  const double xy = a.xy + b.xy;
  const double determinant = xx * yy - xy * xy;
  const double apart = xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy;
  if (apart >= 4 * limit * determinant) return false;
  return apart / (4 * determinant) + std::log(determinant / (4 * a.area * b.area)) / 2 < limit;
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
    const float own_area = (box.right - box.left) * (box.bottom - box.top);
    int hidden = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const float width = std::min(right[i], box.right) - std::max(left[i], box.left);
      const float height = std::min(bottom[i], box.bottom) - std::max(top[i], box.top);
      const float common = width * height;
      hidden |= int{class_id[i] == box.class_id} & int{width > 0} & int{height > 0} &
                int{common > iou * (area[i] + own_area - common)};
    }
    if (hidden != 0) continue;
    left[count] = box.left;
    top[count] = box.top;
    right[count] = box.right;
    bottom[count] = box.bottom;
    area[count] = own_area;
    class_id[count] = box.class_id;
    kept.push_back(box);
  }
  return kept;
}

// As such models are evaluated: the overlap is ProbIoU, which is 1 less the Hellinger distance of two Gaussians, and a
// box yields to a better one even if that has yielded too.
Candidates suppress_rotated(const Candidates& best_first, float iou) {
  const double limit = rotated_distance_limit(iou);
  const std::vector<Gaussian> shapes(best_first.begin(), best_first.end());
  Candidates kept;
  for (std::size_t i = 0; i < best_first.size() && !is_surplus(best_first[i], kept); ++i) {
    bool is_hidden = false;
    for (std::size_t j = 0; j < i && !is_hidden; ++j) {
      is_hidden = best_first[j].class_id == best_first[i].class_id && are_nearer(shapes[i], shapes[j], limit);
    }
    if (!is_hidden) kept.push_back(best_first[i]);
  }
  return kept;
}

}  // namespace ferrule::vision
