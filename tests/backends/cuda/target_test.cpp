// A card is planned for only as far as NVRTC can compile for it.
#include "backends/cuda/runtime/target.hpp"

#include <gtest/gtest.h>

namespace ferrule::testing {
namespace {

using cuda::Tier;

cuda::Properties fitted(int architecture, const cuda::Compiler& compiler) {
  cuda::Properties card;
  card.architecture = architecture;
  card.tier = architecture == 90 ? Tier::hopper : Tier::mma;
  card.shared_bytes = 99 << 10;
  cuda::fit_to_compiler(card, compiler);
  return card;
}

TEST(Target, AmpereIsPlannedAsTuringForACompilerWithoutTf32) {
  const cuda::Properties card = fitted(86, {10, 2, 75});
  EXPECT_EQ(card.architecture, 75);
  EXPECT_TRUE(card.through_ptx);
  EXPECT_EQ(card.shared_bytes, 64 << 10);
  EXPECT_TRUE(card.handicap.starts_with("NVRTC 10.2 is too old"));
}

TEST(Target, TheHopperTierNeedsNvrtc12) {
  const cuda::Properties card = fitted(90, {11, 8, 90});
  EXPECT_EQ(card.tier, Tier::mma);
  EXPECT_EQ(card.architecture, 90);
  EXPECT_FALSE(card.through_ptx);
  EXPECT_FALSE(card.handicap.empty());
}

TEST(Target, SplitSumsNeedNvrtc121) {
  for (const int minor : {0, 1}) {
    const cuda::Properties card = fitted(90, {12, minor, 90});
    EXPECT_EQ(card.tier, Tier::hopper);
    EXPECT_EQ(card.splits_sums, minor == 1);
    EXPECT_EQ(card.handicap.empty(), minor == 1);
  }
}

TEST(Target, ACardOfAKnownGenerationKeepsItsArchitectureAndSoItsTuning) {
  for (const auto& [architecture, known] : {std::pair(89, 80), std::pair(120, 90)}) {
    const cuda::Properties card = fitted(architecture, {12, 4, known});
    EXPECT_EQ(card.architecture, architecture);
    EXPECT_EQ(card.handicap, "");
  }
}

}  // namespace
}  // namespace ferrule::testing
