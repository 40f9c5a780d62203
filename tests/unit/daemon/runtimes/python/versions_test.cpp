#include "daemon/runtimes/python/versions.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>

extern "C" ap_python_offsets cpython_3_11_offsets();

namespace allocprof::runtimes::python {
namespace {

using OffsetList = std::array<uint16_t, sizeof(ap_python_offsets) / sizeof(uint16_t)>;

TEST(PythonVersions, TheRowFor311IsWhatItsHeadersSay) {
  const Version* row = std::ranges::find(kVersions, 11U, &Version::minor);
  ASSERT_NE(row, std::end(kVersions));
  EXPECT_EQ(std::bit_cast<OffsetList>(row->offsets), std::bit_cast<OffsetList>(cpython_3_11_offsets()));
}

}  // namespace
}  // namespace allocprof::runtimes::python
