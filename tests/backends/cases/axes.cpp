// Operators that work along chosen axes.
#include "backends/cases/cases.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/reduce.hpp"

namespace ferrule::testing {
namespace {

struct Along {
  const char* name;
  Shape shape;
  Integers axes;
  bool is_image = false;

  ValueId input(Sample& s, double low, double high) const {
    return is_image ? s.image(shape) : s.input(shape, low, high);
  }
};

void add_reductions(Cases& cases) {
  using enum Reduce::Mode;
  const std::vector<Along> shapes = {
      {"global", {2, 300, 7, 9}, {2, 3}, true},
      {"global_large", {1, 19, 70, 61}, {2, 3}, true},
      {"channels", {2, 19, 5, 6}, {1}, true},
      {"last", {7, 255}, {1}},
      {"first", {19, 3, 24}, {0}},
      {"apart", {3, 5, 7, 4}, {0, 2}},
      {"outer_and_last", {3, 5, 19}, {0, 2}},
      {"everything", {3, 9001}, {0, 1}},
  };
  for (const Along& along : shapes) {
    cases.push_back({std::string("reduce_") + along.name, [along](Sample& s) {
                       const ValueId x = along.input(s, -0.5, 1);
                       for (const auto mode : {sum, max, min}) s.output(s.add(Reduce{mode, along.axes, false}, {x}));
                       return s.add(Reduce{mean, along.axes}, {x});
                     }});
  }
  cases.push_back({"reduce_product", [](Sample& s) {
                     const ValueId x = s.input({5, 43}, 0.8, 1.2);
                     s.output(s.add(Reduce{product, {0}}, {x}));
                     return s.add(Reduce{product, {1}}, {x});
                   }});
  cases.push_back({"arg_reduce", [](Sample& s) {
                     // Whole numbers make ties.
                     const ValueId x = s.apply(Function::floor, {s.input({3, 19, 300}, 0, 9)});
                     s.output(s.add(ArgReduce{1}, {x}));
                     s.output(s.add(ArgReduce{2, false, false}, {x}));
                     return s.add(ArgReduce{.axis = -1, .last_wins = true}, {x});
                   }});
}

void add_softmaxes(Cases& cases) {
  const std::vector<Along> shapes = {
      {"classes", {3, 1000}, {1}},
      {"pairs", {300, 2}, {1}},
      {"long", {1, 9001}, {1}},
      {"middle", {2, 19, 35}, {1}},
      {"channels", {2, 19, 5, 7}, {1}, true},
      {"width", {2, 8, 3, 21}, {3}, true},
  };
  for (const Along& along : shapes) {
    cases.push_back({std::string("softmax_") + along.name, [along](Sample& s) {
                       const ValueId x = along.input(s, -9, 9);
                       s.output(s.add(Softmax{along.axes[0], true}, {x}));
                       return s.add(Softmax{along.axes[0]}, {x});
                     }});
  }
}

/// As PyTorch exports it.
ValueId group_norm(Sample& s, const Shape& shape, std::int64_t groups) {
  const ValueId plain = s.add(LayerNorm{2}, {s.reshape(s.image(shape), {shape[0], groups, -1})});
  const ValueId image = s.reshape(plain, {shape.begin(), shape.end()});
  const ValueId scaled = s.apply(Function::mul, {image, s.constant({shape[1], 1, 1})});
  return s.conv(s.apply(Function::silu, {s.apply(Function::add, {scaled, s.constant({shape[1], 1, 1})})}), 8, 1);
}

/// The windows of a Swin transformer, after a shift along both axes.
ValueId shifted_windows(Sample& s) {
  ValueId x = s.dense(s.input({2, 6, 9, 5}), 40);
  for (const std::int64_t axis : {1, 2}) x = s.add(Concat{axis}, {s.slice(x, axis, 2, 99), s.slice(x, axis, 0, 2)});
  x = s.reshape(s.transpose(s.reshape(x, {2, 2, 3, 3, 3, 40}), {0, 1, 3, 2, 4, 5}), {12, 9, 40});
  return s.apply(Function::add, {x, s.input({12, 9, 40})});
}

void add_norms_and_gathers(Cases& cases) {
  const auto norm = [](Sample& s, ValueId x, std::int64_t axis, const Shape& affine) {
    return s.add(LayerNorm{axis}, {x, s.constant(affine), s.constant(affine)});
  };
  const Cases all = {
      {"layer_norm", [=](Sample& s) { return norm(s, s.input({2, 7, 768}), -1, {768}); }},
      {"layer_norm_offset", [=](Sample& s) { return norm(s, s.input({5, 255}, 9, 11), -1, {255}); }},
      {"layer_norm_two_axes", [=](Sample& s) { return norm(s, s.input({3, 5, 19}), 1, {5, 19}); }},
      {"layer_norm_instances", [=](Sample& s) { return norm(s, s.image({2, 19, 9, 11}), 2, {19, 1, 1}); }},
      {"layer_norm_channels",
       [=](Sample& s) { return norm(s, s.transpose(s.image({2, 24, 5, 3}), {0, 2, 3, 1}), -1, {24}); }},
      {"layer_norm_rms", [](Sample& s) { return s.add(LayerNorm{.centre = false}, {s.input({9, 3}), s.input({3})}); }},
      {"layer_norm_plain", [](Sample& s) { return s.add(LayerNorm{}, {s.input({2, 9001})}); }},
      {"group_norm_pairs", [](Sample& s) { return group_norm(s, {2, 24, 9, 11}, 12); }},
      {"group_norm_fours", [](Sample& s) { return group_norm(s, {1, 20, 53, 47}, 5); }},
      {"group_norm_eights", [](Sample& s) { return group_norm(s, {3, 32, 7, 5}, 4); }},
      {"group_norm_tens", [](Sample& s) { return group_norm(s, {2, 40, 13, 6}, 4); }},
      {"group_norm_sixteens", [](Sample& s) { return group_norm(s, {1, 32, 47, 45}, 2); }},
      {"group_norm_singles", [](Sample& s) { return group_norm(s, {1, 8, 67, 71}, 8); }},
      {"group_norm_whole", [](Sample& s) { return group_norm(s, {2, 16, 51, 49}, 1); }},
      {"gather_shifted_windows", shifted_windows},
      {"gather_embedding",
       [](Sample& s) { return s.add(Gather{}, {s.constant({300, 72}), s.input({2, 19}, -300, 300, DType::i64)}); }},
      {"gather_inner",
       [](Sample& s) {
         s.output(s.add(Gather{1}, {s.input({3, 7, 5}, 0, 99, DType::u8), s.input({4}, 0, 7, DType::i64)}));
         s.output(s.add(Gather{1}, {s.image({2, 19, 3, 4}), s.list({3, 18, 0, 3})}));
         return s.add(Gather{-1}, {s.input({3, 7, 19}), s.input({2, 3}, -19, 19, DType::i32)});
       }},
  };
  cases.insert(cases.end(), all.begin(), all.end());
}

}  // namespace

void add_axis_cases(Cases& cases) {
  add_reductions(cases);
  add_softmaxes(cases);
  cases.push_back({"softmax_many_short_lines", [](Sample& s) {
                     s.output(s.add(Softmax{1}, {s.input({2, 21, 13, 17}, -60, 60)}));
                     s.output(s.add(Softmax{1}, {s.image({1, 3, 40, 37})}));
                     return s.add(Softmax{}, {s.input({4421, 2}, -9, 9)});
                   }});
  add_norms_and_gathers(cases);
}

}  // namespace ferrule::testing
