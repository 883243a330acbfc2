// The conformance cases that are meant for a fused kernel do reach it, and fusions hold back where they should.
#include <gmock/gmock.h>

#include <algorithm>

#include "backends/cases/cases.hpp"
#include "backends/cuda/fake_gpu.hpp"
#include "base/text.hpp"
#include "ops/normalise.hpp"
#include "ops/reduce.hpp"
#include "plan/planner.hpp"

namespace ferrule::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

class Fusion : public FakeGpu {
 protected:
  /// Each step's operator and kernel, as in `Conv: wgmma 64x32`.
  static std::vector<std::string> steps_of(const Sample& sample, Precision precision = Precision::fp16) {
    const std::shared_ptr<Backend> backend = cuda::make_backend(std::nullopt);
    Planner planner(*backend);
    const PlanHandle plan = make_plan(sample.specialised(), planner, precision, {});
    std::vector<std::string> steps;
    for (const Step& step : plan->steps) steps.push_back(join(step.op.name(), ": ", step.kernel_name));
    return steps;
  }
  static std::vector<std::string> steps_of(std::string_view name, Precision precision = Precision::fp16) {
    return steps_of(std::ranges::find(all_cases(), name, &Case::name)->sample(), precision);
  }
};

TEST_F(Fusion, GroupedConvolutionsAreMatrixProductsUnlessZerosWouldCostTooMuch) {
  for (const char* name : {"conv_grouped_straddling", "conv_grouped_ragged", "conv_grouped_narrow"})
    EXPECT_THAT(steps_of(name), Contains(HasSubstr("Conv: wgmma"))) << name;
  EXPECT_THAT(steps_of("conv_grouped_straddling", Precision::fp32), Contains(HasSubstr("Conv: wgmma")));
  EXPECT_THAT(steps_of("conv_grouped_narrow", Precision::fp32), Contains(HasSubstr("Conv: direct")));
}

TEST_F(Fusion, ConvolutionsOfLinesAndVolumesAreMatrixProducts) {
  for (const char* name : {"conv_1d", "conv_3d_strided", "conv_3d_grouped"})
    EXPECT_THAT(steps_of(name), Contains(HasSubstr("Conv: wgmma"))) << name;
  EXPECT_THAT(steps_of("conv_3d_stem"), Contains(HasSubstr("Conv: stem")));
  EXPECT_THAT(steps_of("deconv_3d_overlapping"), Contains(HasSubstr("ConvTranspose: wgmma")));
}

TEST_F(Fusion, LayerNormsGoIntoTheProductsBesideThem) {
  for (const char* name : {"merged_norms_before", "merged_norms_after"}) {
    EXPECT_THAT(steps_of(name), AllOf(Contains(HasSubstr("NormedProduct")), Not(Contains(HasSubstr("LayerNorm")))));
    EXPECT_THAT(steps_of(name, Precision::fp32), Not(Contains(HasSubstr("NormedProduct"))));
  }
  EXPECT_THAT(steps_of("merged_norms_before_few_rows"), Contains(HasSubstr("MatMul: gemv")));
}

TEST_F(Fusion, ALargeLayerNormKeepsItsKernel) {
  for (const std::int64_t rows : {64, 1 << 16}) {
    Sample s;
    s.output(s.dense(s.add(LayerNorm{}, {s.dense(s.input({rows, 64}), 64)}), 64));
    EXPECT_EQ(::testing::Value(steps_of(s), Contains(HasSubstr("LayerNorm"))), rows > 64);
  }
}

TEST_F(Fusion, AnUpsamplingJoinsTheConvolutionThatReadsIt) {
  EXPECT_THAT(steps_of("conv_of_upsampled"), Not(Contains(HasSubstr("Resize"))));
}

TEST_F(Fusion, AConvolutionTakesTheProgramBeforeItInFp16) {
  for (const char* name : {"merged_prologue", "merged_prologue_narrow", "merged_prologue_deep", "merged_prologue_alone",
                           "merged_stem_of_bytes", "merged_stem_of_floats"})
    EXPECT_THAT(steps_of(name), Contains(HasSubstr("PreactivatedConv"))) << name;
  EXPECT_THAT(steps_of("merged_prologue", Precision::tf32), Not(Contains(HasSubstr("PreactivatedConv"))));
}

TEST_F(Fusion, ANarrowingLayerJoinsTheConvolutionBeforeItWherePixelsAreMany) {
  for (const char* name : {"merged_chain", "quantised_shifted_chained_blocks"})
    EXPECT_THAT(steps_of(name), Contains(HasSubstr("ChainedConvs: wgmma")).Times(2)) << name;
  EXPECT_THAT(steps_of("merged_chain_unstored"), Contains(HasSubstr("ChainedConvs: wgmma")));
  EXPECT_THAT(steps_of("merged_chain", Precision::tf32), Not(Contains(HasSubstr("ChainedConvs"))));
  EXPECT_THAT(steps_of("quantised_int8_bottlenecks"), Not(Contains(HasSubstr("ChainedConvs"))));
}

TEST_F(Fusion, TheCallersNumbersAreScaledBeforeTheyBecomeHalves) {
  Sample s;
  s.output(s.conv(s.relu(s.apply(Function::mul, {s.input({1, 16, 5, 5}), s.constant({16, 1, 1})})), 16, 1));
  EXPECT_THAT(steps_of(s), Not(Contains(HasSubstr("PreactivatedConv"))));
}

TEST_F(Fusion, SqueezeAndExciteIsOneStepUnlessTheBatchIsLarge) {
  for (const char* name :
       {"merged_excitation_large", "merged_excitation_deep", "merged_excitation_ragged", "merged_excitation_dense"})
    EXPECT_THAT(steps_of(name), Contains(HasSubstr("Excitation"))) << name;
  Sample s;
  const ValueId x = s.input({256, 512, 4, 4});
  const ValueId hidden = s.relu(s.conv(s.add(Reduce{Reduce::Mode::mean, {2, 3}}, {x}), 128, 1));
  s.output(s.apply(Function::mul, {x, s.conv(hidden, 512, 1)}));
  EXPECT_THAT(steps_of(s), Not(Contains(HasSubstr("Excitation"))));
}

TEST_F(Fusion, QuantisedLayersAreFusedAsFloatOnesAre) {
  for (const char* format : {"int8", "uint8", "shifted"}) {
    const auto steps = [&](const char* piece) { return steps_of(join("quantised_", format, "_", piece)); };
    EXPECT_THAT(steps("inverted_residuals"), Contains(HasSubstr("InvertedResidual")).Times(4)) << format;
    EXPECT_THAT(steps("excitation"), Contains(HasSubstr("Excitation"))) << format;
    EXPECT_THAT(steps("averages"), AllOf(Contains(HasSubstr("CodePool")), Contains(HasSubstr("MappedReduce"))))
        << format;
    EXPECT_THAT(steps("rounded_attention"), Contains(HasSubstr("ProgrammedAttention"))) << format;
    EXPECT_THAT(steps("grouped_stem"), Contains(HasSubstr(": stem"))) << format;
    EXPECT_THAT(steps("few_rows"), Contains(HasSubstr(": gemv")).Times(2)) << format;
  }
}

TEST_F(Fusion, AReductionComputesItsOwnTerms) {
  for (const char* name : {"merged_squares", "merged_weighted_sum", "merged_long_distance"})
    EXPECT_THAT(steps_of(name), Contains(HasSubstr("MappedReduce"))) << name;
}

TEST_F(Fusion, AGroupNormOfAnImageCopiesNothing) {
  for (const char* name : {"group_norm_pairs", "group_norm_tens", "group_norm_singles", "group_norm_whole"})
    EXPECT_THAT(steps_of(name), Not(Contains(HasSubstr("Pointwise")))) << name;
}

TEST_F(Fusion, OddHeadsArePaddedUnlessTheSequencesAreShort) {
  EXPECT_THAT(steps_of("attention_padded_heads"), Not(Contains("Attention: plain")));
  EXPECT_THAT(steps_of("attention_odd_heads"), Contains("Attention: plain"));
}

TEST_F(Fusion, ALargeMaxPoolTakesTwoSteps) {
  // Its two averages take one each.
  EXPECT_THAT(steps_of("pool_wide"), Contains(HasSubstr("Pool")).Times(4));
}

}  // namespace
}  // namespace ferrule::testing
