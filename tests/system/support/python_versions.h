// The fixture of tests that run on several builds of Python.
#pragma once

#include <cstdlib>
#include <iterator>
#include <sstream>

#include "tests/system/support/conda.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {

// The words of ALLOCPROF_PYTHONS, or else of `usual`. Each is a path, or a version to take from conda-forge.
inline std::vector<std::string> chosen_pythons(const char* usual) {
  const char* chosen = std::getenv("ALLOCPROF_PYTHONS");
  std::istringstream words(chosen != nullptr ? chosen : usual);
  return {std::istream_iterator<std::string>(words), {}};
}

class EachPythonTest : public SystemTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    SystemTest::SetUp();
    if (IsSkipped()) return;
    const auto python = GetParam().starts_with('/') ? GetParam() : conda_python(GetParam());
    if (!python) GTEST_SKIP() << kNoMicromamba;
    python_ = *python;
  }

  std::string python_;
};

}  // namespace allocprof::test
