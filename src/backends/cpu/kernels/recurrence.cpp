// Each direction of each group of rows is a chain of steps that needs nothing from the others. With enough chains,
// a thread takes whole ones. Otherwise threads share the hidden units and meet after every round of products.
#include "backends/cpu/kernels/interpreter.hpp"
#include "backends/cpu/kernels/packing.hpp"
#include "plan/cell_programs.hpp"

namespace ferrule::cpu {
namespace {

using Cell = Recurrence::Cell;

MatrixSource gate_matrices(const Step& step) {
  const Shape& shape = step.inputs[Recurrence::weights].shape();
  const Index units = shape[2];
  return {.groups = shape[0] * shape[1] / units,
          .columns = units,
          .channels = units,
          .group_stride = units * units,
          .column_stride = units,
          .channel_stride = 1};
}

class RecurrenceKernel final : public CpuKernel {
 public:
  RecurrenceKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        op_(*step.op.as<Recurrence>()),
        weights_(step, device, {gate_matrices(step)}),
        steps_(step.outputs[0].shape()[0]),
        rows_(step.outputs[0].shape()[1]),
        units_(step.outputs[0].shape()[3]),
        pitch_(round_up(units_, line_floats) | (units_ > line_floats * 8 ? line_floats : 0)),
        projected_(step.inputs[Recurrence::projected].layout.strides) {
    for (Index way = 0; way < op_.directions(); ++way) {
      const CellPrograms programs = cell_programs(op_, way, step.has_input(Recurrence::peepholes));
      program_inputs_ = programs.hidden.inputs;
      if (!programs.inner.empty()) inner_.emplace_back(*simd_, programs.inner);
      hidden_.emplace_back(*simd_, programs.hidden);
    }
    share_work(device);
  }

  std::int64_t scratch_bytes() const override {
    return (weights_.scratch_floats() + op_.directions() * planes * rows_ * pitch_) * 4;
  }
  std::span<const std::byte> weights() const override { return weights_.bytes(); }

  void run(const Call& call) const override {
    const float* weights = weights_.ready(call);
    const Index chains = op_.directions() * groups_.count;
    const Index rounds = steps_ * rounds_per_step();
    const auto run_rounds = [&](Index first, Index last) {
      call.pool->run(chains * shares_.count, [&](Index task, int /*thread*/) {
        const Index group = task / shares_.count % groups_.count;
        const Index share = task % shares_.count;
        const Part part{call,
                        weights,
                        task / shares_.count / groups_.count,
                        groups_.begin(group),
                        groups_.length(group),
                        shares_.begin(share),
                        shares_.length(share)};
        for (Index round = first; round < last; ++round) round < 0 ? start(part) : run_round(part, round);
        if (last == rounds) store_last_states(part);
      });
    };
    if (shares_.count == 1) return run_rounds(-1, rounds);
    for (Index round = -1; round < rounds; ++round) run_rounds(round, round + 1);
  }

 private:
  /// A direction's scratch memory is matrices [rows, pitch]: the sums of up to four gates, and then these. The hidden
  /// state has two, which the steps read and write in turn.
  static constexpr Index inner_plane = 4;
  static constexpr Index hidden_planes = 5;
  static constexpr Index planes = 7;

  /// Some units of some rows of one direction.
  struct Part {
    const Call& call;
    const float* weights;
    Index way;
    Index row;
    Index rows;
    Index unit;
    Index units;
  };

  void share_work(const Device& device) {
    constexpr Index most_rows = Index{8} * tile_rows;
    // Fewer multiplications than this do not repay a meeting of the threads.
    constexpr Index least_share = 32768;
    const Index threads = divide_up(device.threads, op_.directions());
    const Index weights = op_.gates() * units_ * units_;
    // Threads that share the units each keep only their own weights in cache.
    const bool is_cached = weights * 4 <= device.caches.second;
    const Index rows = is_cached ? std::max<Index>(divide_up(rows_, threads), 2) : most_rows;
    groups_ = Pieces::of(rows_, std::min(rows, most_rows));
    const Index shares = std::min(threads / groups_.count, weights * divide_up(groups_.size, 2) / least_share);
    shares_ = Pieces::of(units_, round_up(divide_up(units_, std::max<Index>(shares, 1)), simd_->panel), simd_->panel);
    band_ = round_up(std::max<Index>(device.caches.second / 32 / units_, 1), 4 * simd_->panel);
  }

  Index rounds_per_step() const { return op_.resets_first() ? 2 : 1; }
  Index time_of(const Part& part, Index step) const { return op_.runs_backwards(part.way) ? steps_ - 1 - step : step; }

  float* plane(const Part& part, Index index) const {
    return part.call.scratch + weights_.scratch_floats() + ((part.way * planes + index) * rows_ + part.row) * pitch_ +
           part.unit;
  }
  float* hidden_before(const Part& part, Index step) const { return plane(part, hidden_planes + step % 2); }
  const float* projected(const Part& part, Index step, Index gate) const {
    return part.call.input(Recurrence::projected) + time_of(part, step) * projected_[0] + part.row * projected_[1] +
           part.way * projected_[2] + gate * units_ + part.unit;
  }
  /// The part's place in a dense tensor [rows, directions, units].
  template <class Float>
  Grid<Float> within(Float* tensor, const Part& part) const {
    return {tensor + (part.row * op_.directions() + part.way) * units_ + part.unit, op_.directions() * units_};
  }
  Index length_of(const Part& part, Index row) const {
    const auto* lengths = reinterpret_cast<const std::int32_t*>(part.call.input(Recurrence::lengths));
    return lengths != nullptr ? lengths[part.row + row] : steps_;
  }
  /// A null source gives zeros.
  void copy(const Part& part, Grid<const float> from, Grid<float> to) const {
    static constexpr float zero = 0;
    simd_->copy(from.data != nullptr ? from : Grid<const float>{&zero, 0, 0}, to, part.rows, part.units);
  }

  void start(const Part& part) const {
    for (const std::size_t input : {Recurrence::first_hidden, Recurrence::first_cell}) {
      const float* given = part.call.input(input);
      copy(part, given != nullptr ? within(given, part) : Grid<const float>{},
           {input == Recurrence::first_hidden ? hidden_before(part, 0) : plane(part, inner_plane), pitch_});
    }
    apply_continuation(part, 0);
  }

  void apply_continuation(const Part& part, Index step) const {
    const float* flags = part.call.input(Recurrence::continuation);
    for (Index row = 0; row < part.rows && flags != nullptr && step < steps_; ++row) {
      const float flag = flags[time_of(part, step) * rows_ + part.row + row];
      if (flag == 1) continue;
      const auto scale = [&](float* state) {
        for (float& value : std::span(state + row * pitch_, part.units)) value *= flag;
      };
      scale(hidden_before(part, step));
      if (op_.cell == Cell::lstm) scale(plane(part, inner_plane));
    }
  }

  /// Odd steps go through the weights backwards, so that those which were used last, and are still cached, come first.
  void multiply(const Part& part, Index step, const float* state, Index first_gate, Index gates) const {
    const Index bands = divide_up(part.units, band_);
    const float* bias = part.call.input(Recurrence::bias);
    for (Index turn = 0; turn < gates * bands; ++turn) {
      const Index number = step % 2 == 0 ? turn : gates * bands - 1 - turn;
      const Index gate = first_gate + number / bands;
      const Index column = number % bands * band_;
      Finish finish;
      if (op_.cell != Cell::gru || gate < 2) {
        finish = {.addend = projected(part, step, gate) + column, .addend_pitch = projected_[1]};
      } else if (bias != nullptr) {
        finish.bias = bias + part.way * units_ + part.unit + column;
      }
      const Index packed_column = (part.way * op_.gates() + gate) * round_up(units_, simd_->panel) + part.unit + column;
      simd_->multiply({.rows = part.rows,
                       .columns = std::min(band_, part.units - column),
                       .depth = units_,
                       .a = state - part.unit,
                       .a_pitch = pitch_,
                       .b = part.weights + packed_column * units_,
                       .panel_stride = units_ * simd_->panel,
                       .c = plane(part, gate) + column,
                       .c_pitch = pitch_,
                       .finish = &finish});
    }
  }

  void interpret(const Interpreter& program, const Part& part, Index step, float* result) const {
    std::array<TypedGrid, Program::most_inputs> inputs;
    for (Index i = 0; i <= inner_plane; ++i) inputs[i] = TypedGrid::of(plane(part, i), pitch_, 1);
    if (op_.cell == Cell::gru) {
      inputs[3] = TypedGrid::of(projected(part, step, 2), projected_[1], 1);
      inputs[CellPrograms::state] = TypedGrid::of(hidden_before(part, step), pitch_, 1);
    }
    for (Index i = 0; CellPrograms::first_peephole + i < program_inputs_; ++i) {
      const float* peepholes = part.call.input(Recurrence::peepholes) + (3 * part.way + i) * units_ + part.unit;
      inputs[CellPrograms::first_peephole + i] = TypedGrid::of(peepholes, 0, 1);
    }
    program.run(std::span(inputs).first(program_inputs_), TypedGrid::of(result, pitch_, 1), part.rows, part.units);
  }

  /// Cuts the part into runs of rows that are all within their lengths, or all past them.
  void run_round(const Part& whole, Index round) const {
    const Index step = round / rounds_per_step();
    const bool ends_step = (round + 1) % rounds_per_step() == 0;
    const auto is_live = [&](Index row) { return time_of(whole, step) < length_of(whole, row); };
    for (Index row = 0; row < whole.rows;) {
      Part part = whole;
      part.row += row;
      const bool live = is_live(row);
      for (part.rows = 0; row < whole.rows && is_live(row) == live; ++row) ++part.rows;
      if (live) advance(part, step, ends_step);
      if (!ends_step) continue;
      float* const next = hidden_before(part, step + 1);
      if (!live) copy(part, {hidden_before(part, step), pitch_}, {next, pitch_});
      copy(part, {live ? next : nullptr, pitch_},
           within(part.call.output() + time_of(part, step) * rows_ * op_.directions() * units_, part));
      apply_continuation(part, step + 1);
    }
  }

  void advance(const Part& part, Index step, bool ends_step) const {
    float* const inner = plane(part, inner_plane);
    if (op_.resets_first() && ends_step) {
      multiply(part, step, inner, 2, 1);
    } else {
      multiply(part, step, hidden_before(part, step), 0, ends_step ? op_.gates() : 2);
      if (!inner_.empty()) interpret(inner_[part.way], part, step, inner);
    }
    if (ends_step) interpret(hidden_[part.way], part, step, hidden_before(part, step + 1));
  }

  void store_last_states(const Part& whole) const {
    for (Index row = 0; row < whole.rows; ++row) {
      Part part = whole;
      part.row += row;
      part.rows = 1;
      for (std::size_t output = 1; output < part.call.writes.size(); ++output) {
        const float* state = output == 1 ? hidden_before(part, steps_) : plane(part, inner_plane);
        copy(part, {length_of(part, 0) > 0 ? state : nullptr},
             within(static_cast<float*>(part.call.writes[output]), part));
      }
    }
  }

  const Routines* simd_;
  Recurrence op_;
  PackedWeights weights_;
  Index steps_;
  Index rows_;
  Index units_;
  Index pitch_;
  Strides projected_;
  /// For each direction.
  std::vector<Interpreter> inner_;
  std::vector<Interpreter> hidden_;
  Index program_inputs_ = 0;
  /// The rows of a chain, the units of a thread, and the columns of one product.
  Pieces groups_;
  Pieces shares_;
  Index band_ = 0;
};

std::optional<Needs> needs(const Step& step) {
  if (!computes_floats(step)) return std::nullopt;
  Needs stated{.inputs = std::vector(step.inputs.size(), floats_in(Form::dense)),
               .outputs = std::vector(step.outputs.size(), floats_in(Form::dense))};
  stated.inputs[Recurrence::projected] = floats_in(Form::lines);
  stated.inputs[Recurrence::weights] = PackedWeights::need(step);
  if (step.has_input(Recurrence::lengths)) stated.inputs[Recurrence::lengths].dtype = DType::i32;
  return stated;
}

}  // namespace

const Family recurrence_family{Recurrence::name, needs, sole_candidate<RecurrenceKernel>};

}  // namespace ferrule::cpu
