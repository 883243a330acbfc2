#include "backends/cases/cases.hpp"

#include <cmath>

#include "base/text.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/pool.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "passes/passes.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {

ValueId Sample::input(const Shape& shape, double low, double high, DType dtype) {
  return input(random_tensor({dtype, shape}, ++seed_, low, high));
}

ValueId Sample::input(const Tensor& values) {
  inputs_.push_back(values);
  return graph_.add_input(join("input", inputs_.size()), values.type());
}

ValueId Sample::image(const Shape& shape) {
  return add(Pool{.mode = Pool::Mode::average, .kernel = {1, 2}, .window = {.pads_begin = {0, 1}, .pads_end = {0, 0}}},
             {input(shape)});
}

ValueId Sample::constant(const Shape& shape, double low, double high, DType dtype) {
  return graph_.add_constant(random_tensor({dtype, shape}, ++seed_, low, high));
}

ValueId Sample::weights(const Shape& shape, std::int64_t depth) {
  const double bound = 3 / std::sqrt(static_cast<double>(depth));
  return constant(shape, -bound, bound);
}

ValueId Sample::scalar(double value, DType dtype) { return graph_.add_constant(scalar_tensor(dtype, value)); }
ValueId Sample::list(const Integers& values) { return graph_.add_constant(integer_tensor(values)); }

ValueId Sample::apply(Function function, const ValueIds& inputs, double alpha, double beta) {
  return add(Elementwise{function, alpha, beta}, inputs);
}

ValueId Sample::relu(ValueId value) { return add(Elementwise::relu(), {value}); }
ValueId Sample::transpose(ValueId value, const Integers& order) { return add(Transpose{order}, {value}); }
ValueId Sample::reshape(ValueId value, const Integers& shape) { return add(Reshape{}, {value, list(shape)}); }

ValueId Sample::slice(ValueId value, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  return add(Slice{}, {value, list({start}), list({end}), list({axis}), list({step})});
}

ValueId Sample::conv(ValueId value, std::int64_t filters, std::int64_t kernel, std::int64_t stride,
                     std::int64_t groups) {
  const std::int64_t channels = shape(value)[1] / groups;
  const Integers pads{kernel / 2, kernel / 2};
  return add(Conv{{.strides = {stride, stride}, .pads_begin = pads, .pads_end = pads}, groups},
             {value, weights({filters, channels, kernel, kernel}, channels * kernel * kernel), constant({filters})});
}

ValueId Sample::dense(ValueId value, std::int64_t columns) {
  const std::int64_t depth = shape(value)[-1];
  return add(MatMul{}, {value, weights({depth, columns}, depth), constant({columns})});
}

void Sample::output(ValueId value) { graph_.add_output(join("output", graph_.outputs().size()), value); }

ValueId Sample::outputs(const Op& op, const ValueIds& inputs) {
  const ValueIds all = results(op, inputs);
  for (std::size_t i = 0; i + 1 < all.size(); ++i) output(all[i]);
  return all.back();
}

Graph Sample::specialised() const {
  std::vector<Fact> facts;
  facts.reserve(inputs_.size());
  for (const Tensor& tensor : inputs_) facts.push_back({tensor.type()});
  return specialise(graph_, facts);
}

Sample Case::sample() const {
  Sample made;
  made.output(build(made));
  return made;
}

const Cases& all_cases() {
  static const Cases all = [] {
    Cases cases;
    add_convolution_cases(cases);
    add_product_cases(cases);
    add_elementwise_cases(cases);
    add_window_cases(cases);
    add_axis_cases(cases);
    add_merged_cases(cases);
    add_large_tile_cases(cases);
    add_selection_cases(cases);
    add_detection_cases(cases);
    add_recurrence_cases(cases);
    add_integer_cases(cases);
    add_integer_product_cases(cases);
    add_signal_cases(cases);
    add_random_cases(cases);
    add_extreme_cases(cases);
    add_quantised_network_cases(cases);
    return cases;
  }();
  return all;
}

}  // namespace ferrule::testing
