// The Object Detection API ends in a loop over the images that suppresses each class apart, in tensors whose sizes
// depend on the data. Every release spells it differently. So its settings are read from its structure, and the one
// operator that they describe replaces it only if both give the same results on trial boxes.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/hash.hpp"
#include "import/tensorflow/frame.hpp"
#include "ops/detection.hpp"
#include "ops/indexing.hpp"

namespace ferrule::tensorflow {
namespace {

struct Settings {
  MulticlassNms nms;
  /// That of the first class's suppression.
  Origin origin;
  std::int64_t classes = 0;
  /// 1, or one for each class.
  std::int64_t boxes_each = 1;
  /// The largest integer in the loop.
  double largest_count = 0;
  /// Reads of the loop's lists. `window` may instead be a constant; it and `count` may be absent.
  Edge boxes;
  Edge scores;
  Edge window;
  Edge count;
  /// Further fields of each box.
  Edges extras;
};

/// Where a value comes from, through the operands that hold data and not indices.
struct Trail {
  Edge source;
  /// A Minimum on the way.
  Edge clip;
  /// The `num` of the last Unpack on the way.
  std::int64_t unpacked = 1;
};

class Matcher {
 public:
  Matcher(Frame& frame, const Edges& edges) : frame_(frame), structure_(frame.outer().structure()) {
    nodes_ = frame.outer().ancestors(edges, frame.region(), [&](std::size_t node) {
      if (frame.is_element({node})) reads_.push_back({node});
      return frame.is_element({node}) || structure_[node].role == Site::Role::variable;
    });
  }

  std::optional<Settings> run() {
    for (const std::size_t node : nodes_) {
      if (structure_.op({node}).starts_with("NonMaxSuppression") && !read_suppression({node})) return std::nullopt;
    }
    if (!frame_.is_element(found_.boxes) || !frame_.is_element(found_.scores)) return std::nullopt;
    for (const std::size_t node : nodes_) read_filter({node});
    for (const Edge read : reads_) {
      if (read == found_.boxes || read == found_.scores || read == found_.window) continue;
      const bool is_count = !found_.count && frame_.outer().builder().rank(frame_.all_elements(read)) == 1;
      (is_count ? found_.count : found_.extras.emplace_back()) = read;
    }
    if (!(found_.nms.score_threshold >= 0) || !has_nothing_else()) return std::nullopt;
    return found_;
  }

 private:
  Trail follow(Edge edge) const {
    Trail trail{.source = edge};
    while (trail.source && structure_[trail.source.node].region == frame_.region() &&
           !frame_.is_element(trail.source)) {
      frame_.outer().session().spend();
      const std::string_view op = structure_.op(trail.source);
      if (op == "Const" || op == "Shape" || op == "Size" || op == "Merge") break;
      if (op == "Minimum") trail.clip = trail.source;
      if (op == "Unpack") trail.unpacked = structure_[trail.source.node].def->integer("num");
      trail.source = structure_.input(trail.source, op == "Split" ? 1 : 0);
    }
    return trail;
  }

  std::optional<double> number(Edge edge) const {
    const std::optional<Reals> values = structure_.literal(edge);
    return values && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
  }

  bool read_suppression(Edge node) {
    const Edge most = structure_.input(node, 2);
    const std::optional<double> kept = number(structure_.op(most) == "Minimum" ? structure_.input(most, 0) : most);
    const Edge third = structure_.input(node, 3);
    const std::optional<double> overlap = third ? number(third) : structure_[node.node].def->real("iou_threshold", 0.5);
    constexpr double most_kept = 1 << 20;
    if (!kept || !overlap || !(*kept >= 1 && *kept <= most_kept)) return false;
    if (found_.classes++ > 0) return true;  // `has_nothing_else` and the trial see to the other classes.
    const Trail boxes = follow(structure_.input(node, 0));
    found_.origin = structure_[node.node].def->origin();
    found_.boxes = boxes.source;
    found_.boxes_each = boxes.unpacked;
    found_.scores = follow(structure_.input(node, 1)).source;
    found_.nms.kept_per_class = static_cast<std::int64_t>(*kept);
    found_.nms.iou_threshold = *overlap;
    found_.nms.score_threshold = number(structure_.input(node, 4)).value_or(-infinity);
    if (boxes.clip) found_.nms.clip = MulticlassNms::Clip::before;
    return true;
  }

  void read_filter(Edge node) {
    const Edge left = structure_.input(node, 0);
    const Edge right = structure_.input(node, 1);
    if (structure_.op(node) == "Greater" && number(right) && follow(left).source == found_.scores) {
      found_.nms.score_threshold = std::max(found_.nms.score_threshold, number(right).value_or(0));
    }
    if (structure_.op(node) == "Minimum" && !found_.window && follow(left).source == found_.boxes) {
      found_.window = follow(right).source;
      if (found_.nms.clip == MulticlassNms::Clip::never) found_.nms.clip = MulticlassNms::Clip::after;
    }
  }

  /// A threshold that the settings do not explain might be one that the trial never meets.
  bool has_nothing_else() {
    const std::set<double> explained{found_.nms.iou_threshold, found_.nms.score_threshold, -infinity};
    for (const std::size_t node : nodes_) {
      for (const Edge input : structure_[node].inputs) {
        if (!input || input == found_.window) continue;
        if (structure_.op(input) != "Const") {
          if (!structure_.is_within(structure_[input.node].region, frame_.region())) return false;
          continue;
        }
        const std::optional<Reals> values = structure_.literal(input);
        if (!values) return false;
        for (const double value : *values) {
          if (value == std::floor(value) && std::isfinite(value)) {
            found_.largest_count = std::max(found_.largest_count, value);
          } else if (std::isnan(value) || !explained.contains(value)) {
            return false;
          }
        }
      }
    }
    return true;
  }

  Frame& frame_;
  const Structure& structure_;
  std::vector<std::size_t> nodes_;
  Edges reads_;
  Settings found_;
};

/// Rows `indices` [N, M] of each image's `x`.
ValueId pick(Builder& b, ValueId x, ValueId indices) {
  return b.add(GatherND{1}, {x, b.unsqueeze(b.cast(indices, DType::i64), {2})});
}

/// Which box each of the detections `found` is: the one that has its score and its corners.
ValueId find_again(Builder& b, ValueId boxes, ValueId scores, const ValueIds& found) {
  const auto gap = [&](ValueId x, ValueId y) { return b.unary(Function::abs, difference(b, x, y)); };
  const ValueId corners = gap(b.transpose(boxes, {0, 2, 1, 3}), b.unsqueeze(found[0], {2}));
  const ValueId score = gap(pick(b, b.transpose(scores, {0, 2, 1}), found[2]), b.unsqueeze(found[1], {2}));
  return b.add(ArgReduce{2, false, false}, {sum(b, b.reduce(Reduce::Mode::sum, corners, {3}, false), score)});
}

/// What the loop might write, for a whole batch. `batch` gives what an edge of the settings is for every image.
ValueIds candidates(Builder& b, const Settings& settings, const std::function<ValueId(Edge)>& batch) {
  const std::size_t first_node = b.graph().node_capacity();
  ValueId boxes = batch(settings.boxes);
  ValueId scores = batch(settings.scores);
  if (settings.count) {
    const ValueId count = b.reshape(b.cast(batch(settings.count), DType::i64), {-1, 1, 1});
    const ValueId is_counted = b.binary(Function::less, b.unsqueeze(positions(b, b.extent(scores, 1)), {1}), count);
    scores = b.where(is_counted, scores, b.scalar_like(scores, -1));
  }
  // Each image may have its own window, so boxes are measured in windows. The usual one, (0, 0, 1, 1), changes nothing.
  const ValueId window = settings.window ? b.reshape(batch(settings.window), {-1, 1, 4})
                                         : b.constant(real_tensor({b.dtype(boxes), {1, 1, 4}}, Reals{0, 0, 1, 1}));
  const auto twice = [&](std::int64_t first) { return b.concat(ValueIds(2, b.slice(window, 2, first, first + 2)), 2); };
  const ValueId origin = twice(0);
  const ValueId size = difference(b, twice(2), origin);
  boxes = quotient(b, difference(b, boxes, b.unsqueeze(origin, {1})), b.unsqueeze(size, {1}));

  const ValueIds found = b.add_all(settings.nms, {boxes, scores});
  // The threshold is not negative, so only an unused row has a score of 0.
  const ValueId is_used = b.unary(Function::sign, b.unsqueeze(found[1], {2}));
  const ValueId restored = product(b, sum(b, product(b, found[0], size), origin), is_used);
  ValueIds results{restored, found[0], found[1], found[2], found[3]};
  if (!settings.extras.empty() && settings.boxes_each == 1) {
    const ValueId chosen =
        find_again(b, settings.window ? b.unary(Function::clamp, boxes, 0, 1) : boxes, scores, found);
    for (const Edge extra : settings.extras) {
      const ValueId field = pick(b, batch(extra), chosen);
      const ValueId mask = b.unsqueeze(b.cast(found[1], DType::boolean), count_up(2, b.rank(field)));
      results.push_back(b.where(mask, field, b.scalar_like(field, 0)));
    }
  }
  for (std::size_t id = first_node; id < b.graph().node_capacity(); ++id) {
    b.graph().set_keep_fp32(static_cast<NodeId>(id), true);
  }
  return results;
}

/// One image's worth of each list that the loop reads.
class Trial {
 public:
  /// A crowded image passes every limit on the number of boxes, and the other leaves rows unused.
  Trial(Frame& frame, const Settings& settings, bool is_crowded) : state_(is_crowded ? 1 : 2) {
    const std::int64_t count = 2 * static_cast<std::int64_t>(settings.largest_count) + 32;
    const std::int64_t rows = is_crowded ? count : 24;
    Reals boxes;
    for (std::int64_t i = 0; i < rows * settings.boxes_each; ++i) add_box(boxes, settings.boxes_each);
    Reals scores;
    const double least = settings.nms.score_threshold;
    for (std::int64_t i = 0; i < rows * settings.classes; ++i) {
      const bool passes = is_crowded ? draw() < 0.9 : draw() * static_cast<double>(settings.classes) < 0.4;
      const double share = is_crowded && i % settings.classes == 0 ? 0.5 + draw() / 2 : draw() / 2;
      scores.push_back(passes ? std::lerp(least, 1, share) : least * std::min(1.0, 2 * draw()));
    }
    inputs_[settings.boxes] = real_tensor({DType::f32, {rows, settings.boxes_each, 4}}, boxes);
    inputs_[settings.scores] = real_tensor({DType::f32, {rows, settings.classes}}, scores);
    if (frame.is_element(settings.window)) {
      inputs_[settings.window] = real_tensor({DType::f32, {4}}, Reals{0.0625, 0.125, 0.9375, 0.875});
    }
    const Graph& graph = frame.outer().builder().graph();
    if (settings.count) {
      inputs_[settings.count] =
          scalar_tensor(graph.dtype(frame.all_elements(settings.count)), static_cast<double>(rows - 3));
    }
    for (const Edge extra : settings.extras) {
      const TensorType type = graph.type(frame.all_elements(extra));
      Shape shape{rows};
      for (int axis = 2; axis < type.shape.rank(); ++axis) {
        shape.push_back(is_known(type.shape[axis]) ? type.shape[axis] : settings.classes + 1);
      }
      require(shape.count() <= largest_trial, "a trial must be small");
      Reals values(static_cast<std::size_t>(shape.count()));
      std::ranges::generate(values, [&] { return 100 * draw(); });
      inputs_[extra] = real_tensor({type.dtype, shape}, values);
    }
  }

  static constexpr std::int64_t largest_trial = 1 << 20;
  const std::map<Edge, Tensor>& inputs() const { return inputs_; }

 private:
  /// In (0, 1).
  double draw() { return std::ldexp(static_cast<double>((state_ = hash_combine(state_, 1)) >> 44) + 0.5, -20); }

  /// Some overlap their neighbour, some are tiny, and some lie partly or wholly outside the window.
  void add_box(Reals& boxes, std::int64_t boxes_each) {
    const double kind = draw();
    const double scale = kind < 0.1 ? 0.002 : 0.3;
    const Reals corner{1.3 * draw() - 0.25, 1.3 * draw() - 0.25};
    Reals box{corner[0], corner[1], corner[0] + scale * (0.1 + draw()), corner[1] + scale * (0.1 + draw())};
    if (kind > 0.7 && std::ssize(boxes) >= 4 * boxes_each) {
      std::copy_n(boxes.end() - 4 * boxes_each, 4, box.begin());
      box[2] += (box[2] - box[0]) * draw();
    }
    boxes.insert(boxes.end(), box.begin(), box.end());
  }

  std::uint64_t state_;
  std::map<Edge, Tensor> inputs_;
};

bool agree(const Tensor& written, const Tensor& batch) {
  const Shape& shape = batch.shape();
  const auto is_near = [](double x, double y) { return std::abs(x - y) <= 1e-5; };
  return Shape(std::span(shape.begin() + 1, shape.end())) == written.shape() &&
         std::ranges::equal(read_reals(written), read_reals(batch), is_near);
}

/// For each of `edges`, its type and which of the candidates it equals, if any. It sets the number of rows.
std::vector<std::pair<DType, std::optional<std::size_t>>> try_out(Frame& frame, Settings& settings,
                                                                  const Edges& edges) {
  const std::array trials{Trial(frame, settings, true), Trial(frame, settings, false)};
  Sheet own(&frame.outer().sheet());
  Scope trip(frame.outer(), own, frame.region());
  for (const auto& [read, tensor] : trials[0].inputs()) {
    TensorType type = tensor.type();
    if (read != settings.window && type.shape.rank() > 0) type.shape[0] = unknown_extent;
    trip.bind(read.node, {own.builder().graph().add_input(join("read ", read.node), type)});
  }
  ValueIds faults;
  const Subgraph body = own.close(trip.demand(edges), faults);
  require(faults.empty() && own.captured().empty(), "a trial must need nothing else");

  std::vector<std::pair<DType, std::optional<std::size_t>>> matches(edges.size());
  std::vector<std::set<std::size_t>> refuted(edges.size());
  for (const Trial& trial : trials) {
    std::vector<Tensor> inputs;
    for (const auto& [read, tensor] : trial.inputs()) inputs.push_back(tensor);
    const std::vector<Tensor> written = evaluate_graph(*body, inputs);
    const auto listed = std::ranges::find_if(written, [](const Tensor& tensor) { return tensor.shape().rank() > 0; });
    require(listed != written.end(), "a trial must give rows");
    if (&trial == trials.data()) settings.nms.rows = listed->shape()[0];
    Model model;
    Builder b(model);
    const auto batch = [&](Edge edge) {
      const auto found = trial.inputs().find(edge);
      const Tensor tensor = found != trial.inputs().end()
                                ? found->second
                                : frame.outer().builder().known(frame.first_trip().demand({edge})[0]);
      require(bool{tensor}, "a trial's window must be known");
      return b.unsqueeze(b.constant(tensor), {0});
    };
    for (const ValueId value : candidates(b, settings, batch)) model.graph.add_output({}, value);
    const std::vector<Tensor> offered = evaluate_graph(model.graph, {});
    for (std::size_t i = 0; i < edges.size(); ++i) {
      matches[i] = {written[i].dtype(), std::nullopt};
      for (std::size_t k = offered.size(); k-- > 0;) {
        if (!agree(written[i], offered[k])) refuted[i].insert(k);
        if (!refuted[i].contains(k)) matches[i].second = k;
      }
    }
  }
  return matches;
}

}  // namespace

ValueIds batch_suppression(Frame& frame, const Edges& edges) {
  ValueIds batches(edges.size(), ValueId::none);
  try {
    std::optional<Settings> settings = Matcher(frame, edges).run();
    if (!settings || (settings->boxes_each != 1 && settings->boxes_each != settings->classes) ||
        (2 * settings->largest_count + 32) * static_cast<double>(settings->classes) > Trial::largest_trial) {
      return batches;
    }
    const auto matches = try_out(frame, *settings, edges);
    Builder& b = frame.outer().builder();
    b.set_origin(settings->origin);
    const ValueIds offered = candidates(b, *settings, [&](Edge edge) {
      return frame.is_element(edge) ? frame.all_elements(edge) : frame.first_trip().demand({edge})[0];
    });
    frame.outer().sheet().note_boxes(offered[0]);
    for (std::size_t i = 0; i < edges.size(); ++i) {
      if (const auto& [dtype, index] = matches[i]; index) batches[i] = b.cast(offered[*index], dtype);
    }
  } catch (const Exception&) {
    // Whatever is wrong, the loop as it stands will either run or say so.
    std::ranges::fill(batches, ValueId::none);
  }
  return batches;
}

}  // namespace ferrule::tensorflow
