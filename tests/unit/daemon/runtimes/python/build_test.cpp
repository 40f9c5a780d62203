#include "daemon/runtimes/python/build.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <array>
#include <bit>

#include "base/files.h"

extern "C" ap_python_offsets cpython_3_11_offsets();

namespace allocprof::runtimes::python {
namespace {

using OffsetList = std::array<uint16_t, sizeof(ap_python_offsets) / sizeof(uint16_t)>;

TEST(PythonBuild, TheLayoutOf311IsWhatItsHeadersSay) {
  const std::string path = "/usr/bin/python3.11";
  const auto file = binary::ElfFile::open(open_file(path, O_RDONLY).value(), path).value();
  const Build build = identify_build(*file).value();
  EXPECT_EQ(build.minor, 11U);
  EXPECT_EQ(std::bit_cast<OffsetList>(build.layout.at), std::bit_cast<OffsetList>(cpython_3_11_offsets()));
}

}  // namespace
}  // namespace allocprof::runtimes::python
