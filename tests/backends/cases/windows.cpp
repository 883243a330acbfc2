#include "backends/cases/cases.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/resize.hpp"

namespace ferrule::testing {
namespace {

struct Pooling {
  const char* name;
  Shape input;
  Integers kernel;
  Window window;
};

void add_pools(Cases& cases) {
  const std::vector<Pooling> shapes = {
      {"2x2", {2, 72, 8, 11}, {2, 2}, {.strides = {2, 2}}},
      {"3x3", {2, 19, 7, 9}, {3, 3}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {"rounded_up",
       {1, 24, 10, 13},
       {3, 3},
       {.strides = {2, 2}, .pads_begin = {1, 0}, .pads_end = {1, 0}, .rounding = Window::Rounding::up}},
      {"dilated", {1, 3, 9, 10}, {2, 3}, {.dilations = {3, 2}, .pads_begin = {1, 2}, .pads_end = {0, 1}}},
      {"wide", {1, 40, 13, 11}, {9, 9}, {.pads_begin = {4, 4}, .pads_end = {4, 4}}},
      {"whole", {2, 255, 7, 7}, {7, 7}},
      {"1d", {2, 8, 21}, {4}, {.strides = {3}}},
      {"3d", {1, 19, 5, 6, 7}, {2, 3, 2}, {.strides = {2, 1, 2}, .pads_begin = {0, 1, 1}, .pads_end = {1, 1, 0}}},
      {"planes", {2, 3, 17, 45}, {3, 3}, {.strides = {2, 2}, .pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {"planes_rounded_up",
       {1, 5, 16, 38},
       {2, 5},
       {.strides = {3, 2}, .pads_begin = {0, 2}, .pads_end = {0, 0}, .rounding = Window::Rounding::up}},
      {"planes_1d", {2, 3, 515}, {4}, {.pads_begin = {3}, .pads_end = {0}}},
      {"planes_3d",
       {1, 2, 5, 6, 33},
       {2, 3, 2},
       {.strides = {2, 1, 2}, .pads_begin = {0, 1, 1}, .pads_end = {1, 1, 0}}},
  };
  for (const Pooling& pooling : shapes) {
    cases.push_back({std::string("pool_") + pooling.name, [pooling](Sample& s) {
                       const ValueId x = s.input(pooling.input);
                       const auto pool = [&](Pool::Mode mode) {
                         return s.add(Pool{mode, pooling.kernel, pooling.window}, {x});
                       };
                       s.output(pool(Pool::Mode::average));
                       s.output(s.relu(pool(Pool::Mode::average_padded)));
                       return pool(Pool::Mode::max);
                     }});
  }
}

struct Resizing {
  const char* name;
  Shape input;
  Integers sizes;
  Resize op;
};

void add_resizes(Cases& cases) {
  using enum Resize::Mode;
  using enum Resize::Coordinates;
  const std::vector<Resizing> shapes = {
      {"nearest", {2, 24, 5, 7}, {2, 24, 10, 14}, {nearest, asymmetric, Resize::Nearest::floor}},
      {"nearest_down", {1, 19, 11, 13}, {1, 19, 4, 9}, {nearest}},
      {"linear", {2, 19, 5, 6}, {2, 19, 13, 17}, {linear}},
      {"linear_corners", {1, 72, 4, 3}, {1, 72, 7, 9}, {linear, align_corners}},
      {"linear_height", {1, 3, 6, 9}, {1, 3, 11, 9}, {linear}},
      {"cubic", {1, 3, 9, 8}, {1, 3, 14, 19}, {cubic}},
      {"antialiased", {1, 8, 23, 31}, {1, 8, 5, 7}, {.mode = linear, .antialias = true}},
      {"channels", {2, 5, 4, 6}, {2, 9, 4, 11}, {linear}},
      {"3d", {1, 5, 3, 4, 5}, {1, 5, 5, 7, 9}, {linear}},
      {"1d", {19}, {40}, {linear}},
  };
  for (const Resizing& resizing : shapes) {
    cases.push_back({std::string("resize_") + resizing.name, [resizing](Sample& s) {
                       const auto resize = [&](ValueId x) { return s.add(resizing.op, {x, s.list(resizing.sizes)}); };
                       if (resizing.input.rank() == 4) s.output(resize(s.image(resizing.input)));
                       return resize(s.input(resizing.input));
                     }});
  }
  cases.push_back({"resize_between_slices", [](Sample& s) {
                     const ValueId skip = s.image({2, 19, 8, 10});
                     const ValueId x = s.slice(s.image({2, 24, 4, 5}), 1, 2, 21);
                     const ValueId up = s.add(Resize{linear}, {x, s.list({2, 19, 8, 10})});
                     return s.conv(s.add(Concat{1}, {up, skip}), 8, 1);
                   }});
}

void add_pads(Cases& cases) {
  using enum Pad::Mode;
  for (const auto& [name, mode] : {std::pair{"constant", constant},
                                   {"reflect", reflect},
                                   {"symmetric", symmetric},
                                   {"edge", edge},
                                   {"wrap", wrap}}) {
    cases.push_back({std::string("pad_") + name, [pad = Pad{mode}](Sample& s) {
                       s.output(s.add(pad, {s.image({2, 19, 5, 6}), s.list({0, 0, 2, 1, 0, 0, 3, -2}), s.scalar(1.5)}));
                       s.output(s.add(pad, {s.image({1, 5, 3, 4}), s.list({0, 2, 0, 0, 0, 1, 1, 0})}));
                       return s.add(pad, {s.input({3, 4, 21}), s.list({1, -1, 3, 0, 2, 7})});
                     }});
  }
  cases.push_back({"pad_by_packets", [](Sample& s) {
                     s.output(s.add(Pad{}, {s.input({2, 3, 20}), s.list({0, 1, -4, 0, 0, 8}), s.scalar(1.5)}));
                     return s.add(Pad{}, {s.image({2, 24, 5, 3}), s.list({0, 8, 1, 0, 0, 16, 0, 0})});
                   }});
  cases.push_back({"pad_integers", [](Sample& s) {
                     return s.add(Pad{},
                                  {s.input({3, 5}, -9, 9, DType::i64), s.list({1, 0, 2, 3}), s.scalar(7, DType::i64)});
                   }});
}

}  // namespace

void add_window_cases(Cases& cases) {
  add_pools(cases);
  add_resizes(cases);
  add_pads(cases);
  cases.push_back({"local_response", [](Sample& s) {
                     s.output(s.add(LocalResponseNorm{4, 2, 0.6, 2}, {s.input({2, 3, 5, 4})}));
                     return s.add(LocalResponseNorm{.alpha = 3}, {s.image({2, 72, 5, 7})});
                   }});
}

}  // namespace ferrule::testing
