#include <gtest/gtest.h>

#include <filesystem>

#include "base/file.hpp"
#include "targets.hpp"

namespace ferrule::testing {
namespace {

TEST(Fuzz, AnEngineWithAChangedWeightIsRepairedAndLoaded) {
  std::string engine = read_file("tests/engine/version1.engine");
  engine[engine.size() - 4] ^= 1;
  EXPECT_TRUE(exercise("engine", engine));
  EXPECT_FALSE(exercise("engine", engine.substr(0, engine.size() - 4)));
}

/// Each file is named TARGET-fault.
TEST(Fuzz, InputsThatOnceFoundAFaultGiveAResultOrARefusal) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/regressions")) {
    const std::string name = entry.path().filename();
    EXPECT_NO_THROW(exercise(name.substr(0, name.find('-')), read_file(entry.path()))) << name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace ferrule::testing
