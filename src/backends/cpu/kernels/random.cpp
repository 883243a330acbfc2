// Random. Each block of elements depends on its position alone, so threads share them freely.
#include "ops/random.hpp"

#include "backends/cpu/kernels/family.hpp"

namespace ferrule::cpu {
namespace {

class RandomKernel final : public CpuKernel {
 public:
  RandomKernel(const Step& step, const Device& /*device*/)
      : op_(*step.op.as<Random>()),
        count_(step.outputs[0].shape().count()),
        loops_(step.has_input(2) ? static_cast<std::size_t>(step.inputs[2].shape().count()) : 0) {}

  void run(const Call& call) const override {
    const auto* trips = loops_ > 0 ? static_cast<const Index*>(call.reads[2]) : nullptr;
    const Random::Sequence sequence = op_.sequence(static_cast<const Index*>(call.reads[1]), {trips, loops_});
    // A block takes about as long as streaming this many elements does.
    constexpr Index block_cost = 64;
    call.pool->split(divide_up(count_, Random::block_size), block_cost, [&](Index first, Index last, int /*thread*/) {
      float* const values = call.output();
      op_.draw(sequence, first,
               {values + first * Random::block_size, values + std::min(last * Random::block_size, count_)});
    });
  }

 private:
  Random op_;
  Index count_;
  std::size_t loops_;
};

std::optional<Needs> needs(const Step& step) {
  if (!step.has_input(1)) return std::nullopt;
  Needs stated{.inputs = {{.form = Form::packed}, {.form = Form::dense}}, .outputs = {floats_in(Form::dense)}};
  if (step.has_input(2)) stated.inputs.push_back({.form = Form::dense});
  return stated;
}

}  // namespace

const Family random_family{Random::name, needs, sole_candidate<RandomKernel>};

}  // namespace ferrule::cpu
