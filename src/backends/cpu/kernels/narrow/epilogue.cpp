#include "backends/cpu/kernels/narrow/epilogue.hpp"

#include "plan/quantised.hpp"

namespace ferrule::cpu {

NarrowEpilogue::NarrowEpilogue(const Step& step, Form form, const Routines& simd)
    : simd_(&simd),
      dtype_(step.outputs[0].layout.dtype),
      pitch_(pitch_of(step.outputs[0].layout, form)),
      has_bias_(step.has_input(QuantisedProduct::bias)),
      is_dynamic_(step.has_input(QuantisedProduct::dynamic_scale)),
      first_extra_(step.inputs.size()) {
  const Shape& shape = step.outputs[0].shape();
  const int column_axis = form == Form::pixels ? 1 : shape.rank() - 1;
  std::vector<DType> types{DType::f32};
  for (const Operand& extra : step.extras) {
    const Layout layout = broadcast(extra.layout, shape);
    extras_.push_back({Walk(layout, axes_except(column_axis)), stride_along(layout, column_axis), layout.dtype});
    types.push_back(layout.dtype);
  }
  if (step.epilogue.empty()) return;
  const bool has_lines = std::ranges::all_of(extras_, [](const Extra& extra) { return extra.column == 1; });
  if (std::optional<Chain> chain = has_lines ? Chain::of(simd, step.epilogue, types, true) : std::nullopt) {
    chain_ = std::move(*chain);
  } else {
    interpreter_.emplace(simd, step.epilogue, types);
  }
}

void NarrowEpilogue::fetch(const Call& call, const Place& place) const {
  const auto each_line = [&](void* data, DType dtype, Index first, Index step, const auto& fetch_line) {
    const Index size = traits_of(dtype).bytes;
    const char* start = static_cast<char*>(data) + (first + place.column) * size;
    for (Index row = 0; row < place.rows; ++row, start += step * place.row_step * size) {
      for (Index at = 0; at < place.columns * size; at += line_bytes)
        fetch_line(reinterpret_cast<const float*>(start + at));
    }
  };
  each_line(call.writes[0], dtype_, place.row * pitch_, pitch_, [](const float* line) { fetch_to_write(line); });
  for (std::size_t i = 0; i < extras_.size(); ++i) {
    const Extra& extra = extras_[i];
    if (extra.column != 1 || !extra.rows.is_even() || extra.rows.step() == 0) continue;
    each_line(call.reads[first_extra_ + i], extra.dtype, place.row * extra.rows.step(), extra.rows.step(),
              [](const float* line) { __builtin_prefetch(line, 0, 2); });
  }
}

void NarrowEpilogue::apply(const Call& call, const TypedGrid& sums, const Place& place) const {
  std::array<TypedGrid, Program::most_inputs> inputs;
  Place part = place;
  for (Index done = 0; done < place.rows; done += part.rows, part.row += part.rows * place.row_step) {
    part.rows = place.rows - done;
    inputs[0] = sums.at(done, 0);
    for (std::size_t i = 0; i < extras_.size(); ++i) {
      const Extra& extra = extras_[i];
      const TypedGrid whole{{static_cast<char*>(call.reads[first_extra_ + i]), 1, extra.column}, extra.dtype};
      inputs[i + 1] = whole.at(extra.rows.offset(part.row), place.column);
      inputs[i + 1].grid.row = extra.rows.step() * place.row_step;
      if (!extra.rows.is_even())
        part.rows = std::min(part.rows, divide_up(extra.rows.run_from(part.row), place.row_step));
    }
    apply_evenly(call, std::span(inputs).first(extras_.size() + 1), part);
  }
}

void NarrowEpilogue::apply_evenly(const Call& call, std::span<TypedGrid> inputs, const Place& place) const {
  TypedGrid target = TypedGrid{{static_cast<char*>(call.writes[0]), pitch_, 1}, dtype_}.at(place.row, place.column);
  target.grid.row *= place.row_step;
  ChainCall::Scaling scaling;
  if (has_bias_) scaling.bias = call.input(QuantisedProduct::bias) + place.column;
  scaling.scales = call.input(QuantisedProduct::scales) + place.column;
  if (is_dynamic_) scaling.scale_factor = *call.input(QuantisedProduct::dynamic_scale);
  if (!interpreter_) return chain_.run(*simd_->narrow, inputs, target, place.rows, place.columns, &scaling);

  constexpr Index most_floats = 2048;
  alignas(line_bytes) float floats[most_floats];
  const TypedGrid reals = TypedGrid::of(floats, place.columns, 1);
  std::array<TypedGrid, Program::most_inputs> parts;
  for (Index row = 0; row < place.rows; row += most_floats / place.columns) {
    const Index rows = std::min(most_floats / place.columns, place.rows - row);
    for (std::size_t i = 0; i < inputs.size(); ++i) parts[i] = inputs[i].at(row, 0);
    chain_.run(*simd_->narrow, std::span(parts).first(1), reals, rows, place.columns, &scaling);
    parts[0] = reals;
    interpreter_->run(std::span(parts).first(inputs.size()), target.at(row, 0), rows, place.columns);
  }
}

Needs with_narrow_epilogue(std::vector<Need> inputs, const Step& step, Form form) {
  Needs needs{.inputs = std::move(inputs), .outputs = {{.form = form, .dtype = step.outputs[0].layout.dtype}}};
  for (const Operand& extra : step.extras) needs.extras.push_back({.dtype = extra.layout.dtype});
  return needs;
}

}  // namespace ferrule::cpu
