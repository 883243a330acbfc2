#include <cmath>
#include <limits>

#include "backends/cases/cases.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace ferrule::testing {
namespace {

using enum Function;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Each function gives one output.
Case unary_case(const std::string& name, const std::vector<Function>& functions, double low, double high) {
  return {"pointwise_" + name, [=](Sample& s) {
            const ValueId x = s.input({3, 113}, low, high);
            for (const Function function : functions) s.output(s.apply(function, {x}, 0.25, 0.5));
            return x;
          }};
}

ValueId binaries(Sample& s) {
  const ValueId x = s.input({5, 67}, -3, 3);
  const ValueId y = s.input({5, 67}, 0.5, 2);
  for (const Function function : {add, sub, mul, div, floor_div, mod, fmod, min, max, prelu, equal, less, less_equal}) {
    s.output(s.apply(function, {x, y}));
  }
  for (const double exponent : {2.0, 3.0}) s.output(s.apply(pow, {x, s.scalar(exponent)}));
  return s.apply(pow, {y, x});
}

/// NaN and the infinities must come out where the reference puts them.
ValueId special_values(Sample& s) {
  const double nan = std::nan("");
  const ValueId x = s.input(real_tensor({DType::f32, {9}}, Reals{nan, infinity, -infinity, 0, -0.0, 1, -1, 9, -200}));
  const ValueId y = s.input(real_tensor({DType::f32, {9}}, Reals{1, nan, 2, nan, 0, infinity, -infinity, 3, 4}));
  for (const Function function : {exp, log, sqrt, tanh, erf, sigmoid, softplus, is_nan, is_inf, floor, sign}) {
    s.output(s.apply(function, {x}));
  }
  s.output(s.apply(min, {x, y}));
  s.output(s.apply(max, {x, y}));
  return s.relu(x);
}

ValueId truth_values(Sample& s) {
  const ValueId x = s.input({4, 37});
  const ValueId flags = s.input({4, 1}, 0, 2, DType::boolean);
  const ValueId negative = s.apply(less, {x, s.scalar(0)});
  s.output(s.apply(logical_xor, {s.apply(logical_or, {negative, flags}), s.apply(logical_not, {flags})}));
  return s.apply(where, {s.apply(logical_and, {negative, flags}), x, s.input({37})});
}

ValueId casts(Sample& s) {
  const ValueId x = s.input({3, 41}, -100, 100);
  for (const DType dtype : {DType::f16, DType::bf16, DType::f64, DType::i32, DType::u8, DType::i64, DType::boolean}) {
    s.output(s.add(Cast{dtype}, {x}));
    s.output(s.apply(mul, {s.add(Cast{DType::f32}, {s.input({41}, 0, 2, dtype)}), x}));
  }
  return x;
}

ValueId copies(Sample& s) {
  for (const DType dtype : {DType::u8, DType::f16, DType::i16, DType::i32, DType::i64, DType::f64}) {
    const ValueId x = s.input({2, 5, 19}, 0, 100, dtype);
    s.output(s.add(Concat{2}, {s.transpose(x, {0, 2, 1}), s.slice(s.input({2, 19, 9}, 0, 100, dtype), 2, 8, 0, -3)}));
  }
  return s.add(Expand{}, {s.input({3, 1, 1}), s.list({2, 3, 5, 19})});
}

ValueId transposes(Sample& s) {
  for (const Shape& shape : {Shape{2, 3, 33, 35}, Shape{1, 72, 9, 15}, Shape{3, 255, 5, 4}, Shape{2, 7, 130, 3}}) {
    const ValueId x = s.input(shape);
    s.output(s.transpose(x, {0, 2, 3, 1}));
    s.output(s.transpose(x, {0, 3, 1, 2}));
  }
  return s.transpose(s.input({3, 4, 5, 2, 7, 3}), {4, 0, 5, 2, 1, 3});
}

ValueId broadcasts(Sample& s) {
  const ValueId image = s.image({2, 19, 21, 23});
  s.output(s.relu(s.apply(add, {s.apply(mul, {image, s.constant({19, 1, 1})}), s.constant({19, 1, 1})})));
  s.output(s.apply(mul, {image, s.input({2, 1, 21, 23})}));
  s.output(s.apply(sub, {image, s.input({2, 19, 21, 23})}));
  s.output(s.apply(add, {s.input(Shape{}), s.input(Shape{})}));
  return s.apply(mul, {s.input({7, 1, 5}), s.slice(s.input({9, 1}), 0, 8, 0, -1)});
}

ValueId long_chain(Sample& s) {
  ValueId x = s.input({3, 5000});
  for (int i = 0; i < 14; ++i) x = s.apply(tanh, {s.apply(add, {s.apply(mul, {x, s.scalar(0.9)}), s.input({5000})})});
  return x;
}

}  // namespace

void add_elementwise_cases(Cases& cases) {
  const std::vector<Function> activations = {clamp, leaky_relu, elu, sigmoid,   silu,         softplus,  mish,
                                             gelu,  tanh,       erf, gelu_tanh, hard_sigmoid, hard_swish};
  const Cases all = {
      unary_case("activations", activations, -8, 8),
      unary_case("activations_near_zero", {elu, tanh, erf, gelu, exp}, -0.02, 0.02),
      unary_case("arithmetic", {abs, neg, sign, floor, ceil, round, exp, sin, cos, atan, sinh, cosh, asinh}, -5, 5),
      unary_case("positive", {reciprocal, sqrt, rsqrt, log, acosh}, 1, 300),
      unary_case("unit", {log, tan, asin, acos, atanh}, 0.001, 0.95),
      {"pointwise_binary", binaries},
      {"pointwise_special_values", special_values},
      {"pointwise_truth_values", truth_values},
      {"pointwise_casts", casts},
      {"pointwise_broadcasts", broadcasts},
      {"pointwise_long_chain", long_chain},
      {"copy_every_size", copies},
      {"copy_transposes", transposes},
      {"copy_channel_shuffle",
       [](Sample& s) {
         const ValueId split = s.reshape(s.image({2, 24, 5, 7}), {2, 3, 8, 5, 7});
         return s.conv(s.reshape(s.transpose(split, {0, 2, 1, 3, 4}), {2, 24, 5, 7}), 8, 1);
       }},
  };
  cases.insert(cases.end(), all.begin(), all.end());
}

}  // namespace ferrule::testing
