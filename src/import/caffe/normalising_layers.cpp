// Normalisations and reductions.
#include <algorithm>

#include "import/caffe/layer.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"

namespace ferrule::caffe {
namespace {

ValueId squared(Builder& b, ValueId x) { return b.binary(Function::mul, x, x); }

/// Makes `norm` use the statistics of the batch itself, as in training.
void use_own_statistics(const Layer& layer, Builder::BatchNorm& norm) {
  Builder& b = layer.b;
  Integers axes = axis_range(1, layer.rank());
  axes[0] = 0;
  norm.mean = b.reduce(Reduce::Mode::mean, layer.x(), axes, false);
  const ValueId centred = b.binary(Function::sub, layer.x(), b.along_axis(norm.mean, layer.x(), 1));
  norm.variance = b.reduce(Reduce::Mode::mean, squared(b, centred), axes, false);
}

ValueId channel_vector(Layer& layer, std::string_view role, double centre) {
  return layer.blob({.role = role, .shape = {layer.declared_shape()[1]}, .centre = centre});
}

void take_statistics(Layer& layer, Builder::BatchNorm& norm) {
  norm.mean = channel_vector(layer, "means", 0);
  norm.variance = channel_vector(layer, "variances", 1);
}

void take_scale_and_bias(Layer& layer, Builder::BatchNorm& norm) {
  norm.scale = channel_vector(layer, "scales", 1);
  norm.bias = channel_vector(layer, "biases", 0);
}

/// BVLC stores sums, and in the third blob what to divide them by.
void take_bvlc_blobs(Layer& layer, Builder::BatchNorm& norm) {
  take_statistics(layer, norm);
  if (layer.weights.stored().size() <= 2) return;
  const double divisor = read_reals(layer.weights.next({.role = "factor", .shape = {1}, .centre = 1}).tensor())[0];
  const double factor = divisor == 0 ? 0 : 1 / divisor;
  norm.mean = layer.b.binary(Function::mul, norm.mean, factor);
  norm.variance = layer.b.binary(Function::mul, norm.variance, factor);
}

ValueIds batch_norm(Layer& layer) {
  const TextField& param = layer.param;
  const std::vector<Blob>& blobs = layer.weights.stored();
  const bool is_new_nvcaffe = layer.source.file() != nullptr && layer.source.file()->has_raw_data;
  const bool asks_for_scale = param.boolean("scale_bias") || param.has("scale_filler") || param.has("bias_filler");
  const bool has_scale = blobs.empty() ? asks_for_scale : blobs.size() == 5;
  constexpr double usual_epsilon = 1e-5;
  Builder::BatchNorm norm{.epsilon = param.real("eps", usual_epsilon)};
  if (has_scale || is_new_nvcaffe) norm.epsilon = std::max(norm.epsilon, usual_epsilon);
  if (!has_scale) {
    if (param.boolean("scale_bias")) {
      fail(ErrorCode::missing_weights, join("`scale_bias` needs 5 blobs, but the weights hold ", blobs.size()),
           "use the prototxt that goes with the caffemodel, in which a Scale layer probably follows");
    }
    take_bvlc_blobs(layer, norm);
  } else if (!blobs.empty() && blobs[4].shape.count() == 1 && !(blobs[2].shape.count() == 1 && is_new_nvcaffe)) {
    take_scale_and_bias(layer, norm);
    take_statistics(layer, norm);
    layer.weights.skip();
  } else {
    take_statistics(layer, norm);
    layer.weights.skip();
    take_scale_and_bias(layer, norm);
  }
  // NVCaffe goes by the phase alone.
  if (!param.boolean("use_global_stats", true) && !has_scale && !is_new_nvcaffe) {
    layer.source.warn(join("layer ", quote(layer.text.text("name")),
                           " has `use_global_stats: false`, so it uses each batch's own statistics, as Caffe does"));
    use_own_statistics(layer, norm);
  }
  return {layer.b.batch_norm(layer.x(), norm)};
}

/// SegNet and ENet store a scale and a shift; PSPNet adds the statistics.
ValueIds fork_batch_norm(Layer& layer) {
  Builder& b = layer.b;
  Builder::BatchNorm norm{.epsilon = layer.param.real("eps", 1e-5)};
  take_scale_and_bias(layer, norm);
  if (layer.param.choice("bn_mode", {"LEARN", "INFERENCE"}) == 1) {
    const ValueId scaled = b.binary(Function::mul, layer.x(), b.along_axis(norm.scale, layer.x(), 1));
    return {b.binary(Function::add, scaled, b.along_axis(norm.bias, layer.x(), 1))};
  }
  if (layer.weights.stored().size() == 4 || layer.param.has("frozen")) {
    take_statistics(layer, norm);
  } else {
    norm.epsilon = 1e-9;
    use_own_statistics(layer, norm);
  }
  return {b.batch_norm(layer.x(), norm)};
}

ValueIds local_response(Layer& layer) {
  Builder& b = layer.b;
  const TextField& param = layer.param;
  const LocalResponseNorm norm{.size = param.integer("local_size", 5),
                               .alpha = param.real("alpha", 1),
                               .beta = param.real("beta", 0.75),
                               .bias = param.real("k", 1)};
  if (norm.size % 2 != 1) param.refuse(join("`local_size` is ", norm.size), "use an odd number");
  if (param.choice("norm_region", {"ACROSS_CHANNELS", "WITHIN_CHANNEL"}) == 0) return {b.add(norm, {layer.x()})};
  const Integers pads(2, norm.size / 2);
  const Pool pool{Pool::Mode::average_padded, Integers(2, norm.size), {.pads_begin = pads, .pads_end = pads}};
  const ValueId squares = squared(b, layer.x());
  const ValueId energy = b.add(pool, {squares});
  const ValueId weighted = b.binary(Function::mul, energy, norm.alpha);
  for (const ValueId large : {squares, energy, weighted}) b.graph().set_keep_fp32(b.graph()[large].producer, true);
  const ValueId factor = b.binary(Function::pow, b.binary(Function::add, weighted, 1.0), -norm.beta);
  return {b.binary(Function::mul, layer.x(), factor)};
}

ValueIds mean_variance(Layer& layer) {
  Builder& b = layer.b;
  const Integers axes = axis_range(layer.param.boolean("across_channels") ? 1 : 2, layer.rank());
  const ValueId centred = b.binary(Function::sub, layer.x(), b.reduce(Reduce::Mode::mean, layer.x(), axes, true));
  if (!layer.param.boolean("normalize_variance", true)) return {centred};
  const ValueId deviation = b.unary(Function::sqrt, b.reduce(Reduce::Mode::mean, squared(b, centred), axes, true));
  return {b.binary(Function::div, centred, b.binary(Function::add, deviation, layer.param.real("eps", 1e-9)))};
}

ValueIds normalize(Layer& layer) {
  Builder& b = layer.b;
  const TextField& param = layer.param;
  const Integers axes = axis_range(1, param.boolean("across_spatial", true) ? layer.rank() : 2);
  const ValueId sum = b.reduce(Reduce::Mode::sum, squared(b, layer.x()), axes, true);
  const ValueId factor = b.unary(Function::rsqrt, b.binary(Function::add, sum, param.real("eps", 1e-10)));
  const ValueId scale = param.boolean("channel_shared", true)
                            ? layer.blob({.role = "scale", .centre = 1, .filler = &param.message("scale_filler")})
                            : layer.channel_blob("scales", 1, "scale_filler");
  return {b.binary(Function::mul, b.binary(Function::mul, layer.x(), factor), scale)};
}

ValueIds softmax(Layer& layer) { return {layer.b.add(Softmax{.axis = layer.axis("axis", 1)}, {layer.x()})}; }

ValueIds reduction(Layer& layer) {
  Builder& b = layer.b;
  enum Operation : std::uint8_t { sum = 1, absolute_sum, sum_of_squares, mean };
  const std::size_t operation = layer.param.choice("operation", {"", "SUM", "ASUM", "SUMSQ", "MEAN"}, sum);
  ValueId x = layer.x();
  if (operation == absolute_sum) x = b.unary(Function::abs, x);
  if (operation == sum_of_squares) x = squared(b, x);
  const Integers axes = axis_range(layer.axis("axis", 0), layer.rank());
  const ValueId total = b.reduce(operation == mean ? Reduce::Mode::mean : Reduce::Mode::sum, x, axes, false);
  return {b.binary(Function::mul, total, layer.param.real("coeff", 1))};
}

constexpr auto types = std::to_array<LayerType>({
    {"BN", "bn_param", fork_batch_norm},
    {"BatchNorm", "batch_norm_param", batch_norm},
    {"LRN", "lrn_param", local_response},
    {"MVN", "mvn_param", mean_variance, 1, 1, true},
    {"Normalize", "norm_param", normalize, 1, 1, true},
    {"Reduction", "reduction_param", reduction, 1, 1, true},
    {"Softmax", "softmax_param", softmax},
});

}  // namespace

LayerTypes normalising_layers() { return types; }

}  // namespace ferrule::caffe
