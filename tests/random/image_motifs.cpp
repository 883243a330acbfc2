// Convolutions, pools and resizes, alone and in the blocks that back ends fuse.
#include "maker.hpp"

namespace ferrule::testing {
namespace {

int spatial_rank(Maker& m, Id x) {
  const int rank = m.shape(x).rank() - 2;
  require(rank >= 1 && rank <= 3);
  return rank;
}

Integers each_axis(Maker& m, int count, std::int64_t low, std::int64_t high) {
  Integers values(count, m.between(low, high));
  if (m.one_in(2)) return values;
  for (std::int64_t& value : values) value = m.between(low, high);
  return values;
}

Id conv_with(Maker& m, Id x, std::int64_t filters, const Integers& kernel, std::int64_t groups,
             LayerAttributes attributes) {
  const Shape shape = m.shape(x);
  require(shape[1] > 0 && groups > 0 && shape[1] % groups == 0);
  Shape weights{filters, shape[1] / groups};
  for (const std::int64_t side : kernel) weights.push_back(side);
  m.afford(shape.count() / shape[1] * weights.count() / Shape(std::get<Integers>(attributes.at("strides"))).count());
  attributes["group"] = groups;
  return m("Conv", {x, m.filters(weights, weights.count() / filters), m.one_in(4) ? absent : m.weights({filters})},
           attributes);
}

/// Padded so that at stride 1 an odd kernel keeps the size.
Id conv(Maker& m, Id x, std::int64_t filters, std::int64_t side, std::int64_t stride = 1, std::int64_t groups = 1) {
  const std::size_t rank = spatial_rank(m, x);
  return conv_with(m, x, filters, Integers(rank, side), groups,
                   {{"strides", Integers(rank, stride)}, {"pads", Integers(2 * rank, (side - 1) / 2)}});
}

LayerAttributes any_window(Maker& m, int rank, std::int64_t most_padding) {
  LayerAttributes attributes{{"strides", each_axis(m, rank, 1, m.among({1, 2, 3}))}};
  if (m.one_in(4)) attributes["dilations"] = each_axis(m, rank, 1, 3);
  if (m.one_in(5)) {
    attributes["auto_pad"] = m.among({"SAME_UPPER", "SAME_LOWER", "VALID"});
  } else {
    attributes["pads"] = each_axis(m, 2 * rank, 0, most_padding);
  }
  return attributes;
}

Id any_conv(Maker& m, Id x) {
  const int rank = spatial_rank(m, x);
  const std::int64_t channels = m.shape(x)[1];
  const std::int64_t groups = m.one_in(2) ? 1 : m.among<std::int64_t>({2, 3, 4, channels, channels});
  const std::int64_t filters = groups == 1 ? m.channels() : groups * m.among({1, 1, 2, 3, 4, 8});
  const Integers kernel = each_axis(m, rank, 1, m.among({3, 3, 7}));
  return conv_with(m, x, filters, kernel, groups, any_window(m, rank, 3));
}

Id usual_conv(Maker& m, Id x) {
  const std::int64_t side = m.among({1, 1, 3, 3, 3, 5});
  const std::int64_t stride = m.among({1, 1, 1, 2});
  return conv(m, x, m.channels(), side, stride);
}

Id transposed_conv(Maker& m, Id x) {
  const int rank = spatial_rank(m, x);
  const Shape shape = m.shape(x);
  const std::int64_t groups = m.one_in(2) ? 1 : m.among<std::int64_t>({2, shape[1]});
  require(groups > 0);
  Shape weights{shape[1], groups == 1 ? m.channels() : m.between(1, 3)};
  for (const std::int64_t side : each_axis(m, rank, 1, 4)) weights.push_back(side);
  m.afford(shape.count() * weights.count() / std::max<std::int64_t>(shape[1], 1) * 4);
  LayerAttributes attributes = any_window(m, rank, 1);
  attributes["group"] = groups;
  if (m.one_in(4)) attributes["output_padding"] = each_axis(m, rank, 0, 1);
  return m(
      "ConvTranspose",
      {x, m.filters(weights, weights.count() / weights[1]), m.one_in(3) ? absent : m.weights({weights[1] * groups})},
      attributes);
}

Id pool(Maker& m, Id x) {
  const int rank = spatial_rank(m, x);
  if (m.one_in(6)) return m(m.among({"GlobalAveragePool", "GlobalMaxPool"}), {x});
  const std::string operation = m.among({"MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"});
  LayerAttributes attributes = any_window(m, rank, m.below(3));
  attributes["kernel_shape"] = each_axis(m, rank, 1, m.among({3, 3, 9}));
  attributes["ceil_mode"] = m.one_in(3) ? 1 : 0;
  if (operation == "AveragePool") attributes["count_include_pad"] = m.below(2);
  return m(operation, {x}, attributes);
}

Id resize(Maker& m, Id x) {
  const int rank = spatial_rank(m, x);
  LayerAttributes attributes{
      {"mode", m.among({"nearest", "nearest", "linear", "linear", "cubic"})},
      {"coordinate_transformation_mode", m.among({"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"})},
      {"nearest_mode", m.among({"floor", "round_prefer_floor", "round_prefer_ceil", "ceil"})},
      {"antialias", m.one_in(8) ? 1 : 0}};
  if (m.one_in(2)) {
    attributes["axes"] = rank == 1 ? Integers{2} : m.among({Integers{2, 3}, Integers{2, 3}, Integers{1, 2}});
    return m("Resize", {x, absent, absent, m.list(each_axis(m, std::min(rank, 2), 1, 20))}, attributes);
  }
  Reals scales(rank + 2, m.among({2.0, 2.0, 0.5, 1.5, 3.0, 1.0}));
  scales[0] = scales[1] = 1;
  return m("Resize", {x, absent, m.constant(real_tensor({DType::f32, {rank + 2}}, scales))}, attributes);
}

Id perhaps_active(Maker& m, Id x) { return m.one_in(4) ? x : activation(m, x); }

Id inverted_residual(Maker& m, Id x) {
  const std::int64_t wide = m.one_in(4) ? m.shape(x)[1] : m.among({16, 32, 48, 96, 20});
  Id y = wide == m.shape(x)[1] ? x : perhaps_active(m, conv(m, x, wide, 1));
  const std::int64_t side = m.among({3, 3, 5, 7});
  y = perhaps_active(m, conv(m, y, wide, side, m.among({1, 1, 2}), wide));
  y = conv(m, y, m.one_in(2) ? m.shape(x)[1] : m.channels(), 1);
  return m.shape(y) == m.shape(x) ? m("Add", {x, y}) : y;
}

Id residual(Maker& m, Id x) {
  const std::int64_t stride = m.among({1, 1, 2});
  const bool projects = stride == 2 || m.one_in(2);
  const std::int64_t filters = projects ? m.channels() : m.shape(x)[1];
  const Id inner = perhaps_active(m, conv(m, x, m.channels(), 3, stride));
  const Id branch = conv(m, inner, filters, m.among({1, 3}));
  const Id shortcut = projects ? conv(m, x, filters, 1, stride) : x;
  return perhaps_active(m, m("Add", m.one_in(2) ? Ids{branch, shortcut} : Ids{shortcut, branch}));
}

Id max_pool(Maker& m, Id x, std::int64_t side, std::int64_t stride, std::int64_t padding) {
  return m("MaxPool", {x},
           {{"kernel_shape", Integers(2, side)},
            {"strides", Integers(2, stride)},
            {"pads", Integers(4, padding)},
            {"ceil_mode", m.one_in(4) ? 1 : 0}});
}

Id inception(Maker& m, Id x) {
  Ids branches;
  for (std::int64_t left = m.between(2, 4); left > 0; --left) {
    const Id source = m.one_in(5) ? max_pool(m, x, 3, 1, 1) : x;
    const Id y = m("Relu", {conv(m, source, m.among({8, 8, 16, 24, 5}), 1)});
    branches.push_back(m.one_in(3) ? conv(m, y, m.channels(), 3) : m.one_in(4) ? m.share(y) : y);
  }
  return m("Concat", branches, {{"axis", 1}});
}

Id stem(Maker& m, Id x) {
  const std::int64_t side = m.among({3, 3, 4, 5, 7, 11});
  const std::int64_t filters = m.among({16, 32, 64, 24});
  if (side == 4) return conv_with(m, x, filters, {4, 4}, 1, {{"strides", Integers{4, 4}}});
  Id y = conv(m, x, filters, side, side == 11 ? 4 : m.between(1, 2));
  if (m.one_in(5)) y = conv(m, y, m.channels(), 1);
  y = perhaps_active(m, y);
  if (m.one_in(4)) m.share(y);
  return m.one_in(2) ? max_pool(m, y, 2, 2, 0) : max_pool(m, y, 3, 2, m.below(2));
}

Id dense_stack(Maker& m, Id x) {
  Ids features{x};
  for (std::int64_t left = m.between(2, 3); left > 0; --left) {
    const Id input = perhaps_active(m, x);
    features.push_back(conv(m, input, m.among({4, 8, 7}), m.among({1, 3})));
    x = m("Concat", features, {{"axis", 1}});
  }
  return x;
}

Id excite(Maker& m, Id x) {
  const Id squeezed = m("Relu", {conv(m, m("GlobalAveragePool", {x}), m.channels(), 1)});
  return m("Mul", {x, m("Sigmoid", {conv(m, squeezed, m.shape(x)[1], 1)})});
}

/// As PyTorch exports it.
Id group_norm(Maker& m, Id x) {
  const std::int64_t size = m.among({1, 2, 3, 4, 8, 16});
  const std::int64_t groups = m.between(1, 6);
  x = conv(m, x, groups * size, 1);
  const auto each_group = [&](double usual) {
    return m.one_in(6) ? m.weights({groups}) : m.constant(real_tensor({m.dtype(), {groups}}, Reals(groups, usual)));
  };
  const Id plain =
      m("InstanceNormalization", {m("Reshape", {x, m.list({0, groups, -1})}), each_group(1), each_group(0)});
  const Id scaled = m("Mul", {m("Reshape", {plain, m("Shape", {x})}), m.weights({groups * size, 1, 1})});
  return perhaps_active(m, m("Add", {scaled, m.weights({groups * size, 1, 1})}));
}

/// Attention among pixels, with the values on the left.
Id attend(Maker& m, Id x) {
  const Shape shape = m.shape(x);
  const std::int64_t heads = m.between(1, 2);
  const std::int64_t width = m.among({3, 8, 16});
  m.afford(shape[0] * heads * width * shape[2] * shape[3] * shape[2] * shape[3]);
  const Id all = m("Reshape", {conv(m, x, 3 * heads * width, 1), m.list({0, heads, 3 * width, -1})});
  const Ids parts = m.several("Split", {all, m.list({width, width, width})}, {{"axis", 2}}, 3);
  const auto turned = [&](Id matrices) { return m("Transpose", {matrices}, {{"perm", Integers{0, 1, 3, 2}}}); };
  const Id scores = m("Mul", {m("MatMul", {turned(parts[0]), parts[1]}), m.number(0.25)});
  const Id y = m("MatMul", {parts[2], turned(m("Softmax", {scores}, {{"axis", m.one_in(8) ? 2 : 3}}))});
  return m("Reshape", {y, m.list({0, heads * width, shape[2], shape[3]})});
}

Id rearrange(Maker& m, Id x) {
  const Shape shape = m.shape(x);
  switch (m.below(4)) {
    case 0:
      return m("SpaceToDepth", {x}, {{"blocksize", 2}});
    case 1:
      return m("DepthToSpace", {x}, {{"blocksize", 2}, {"mode", m.among({"DCR", "CRD"})}});
    case 2:
      return m("GridSample", {x, m.input({shape[0], m.between(1, 6), m.between(1, 6), 2}, -1.2, 1.2)},
               {{"padding_mode", m.among({"zeros", "border", "reflection"})}, {"align_corners", m.below(2)}});
    default: {
      const Id groups = m("Reshape", {x, m.list({0, 2, -1, shape[2], shape[3]})});
      return m("Reshape", {m("Transpose", {groups}, {{"perm", Integers{0, 2, 1, 3, 4}}}), m("Shape", {x})});
    }
  }
}

}  // namespace

Id window(Maker& m, Id x) {
  return m.among({usual_conv, usual_conv, any_conv, any_conv, transposed_conv, pool, pool, resize})(m, x);
}

Id image_block(Maker& m, Id x) {
  if (m.shape(x)[1] <= 4 && m.one_in(2)) return stem(m, x);
  return m.among({inverted_residual, inverted_residual, residual, inception, stem, dense_stack, excite, group_norm,
                  attend, rearrange})(m, x);
}

}  // namespace ferrule::testing
