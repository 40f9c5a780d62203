// What is found in Debian's own allocators, and in copies of them that pass for other builds.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <array>

#include "base/files.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace {

// Every `from` in the library becomes `to`, which is as long.
Findings recognise_library(const std::string& name, const std::string& from = "",
                           const std::string& to = "") {
  std::string bytes = read_file("/usr/lib/x86_64-linux-gnu/" + name, 16 << 20).value();
  for (size_t at = 0; !from.empty() && (at = bytes.find(from, at)) != std::string::npos;)
    bytes.replace(at, from.size(), to);
  Fd copy(memfd_create("library", MFD_CLOEXEC));
  EXPECT_TRUE(write_all(copy.get(), bytes));
  return recognise(*binary::ElfFile::open(std::move(copy), name).value(), nullptr);
}

bool estimates_sizes(const Findings& findings) {
  return findings.allocators.at(0).real_size({.address = 4096, .size = 100}).is_estimate;
}

TEST(Recognise, KnowsEveryEntryPointOfDebiansAllocators) {
  for (const char* name : {"libc.so.6", "libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc.so.4",
                           "libtcmalloc_minimal.so.4", "../x86_64-linux-musl/libc.so"}) {
    const Findings findings = recognise_library(name);
    EXPECT_EQ(findings.allocators.size(), 1U) << name;
    EXPECT_THAT(findings.unknown_entry_points, testing::IsEmpty()) << name;
    EXPECT_THAT(findings.gaps, testing::IsEmpty()) << name;
  }
}

TEST(Recognise, NamesAnEntryPointThatItDoesNotKnow) {
  const std::array<std::array<std::string, 3>, 4> renamings{
      {{"libc.so.6", "malloc_info", "malloc_near"},
       {"libjemalloc.so.2", "nallocx", "zallocx"},
       {"libmimalloc.so.2", "mi_good_size", "mi_free_many"},
       {"libtcmalloc.so.4", "tc_version", "tc_free_to"}}};
  for (const auto& [name, from, to] : renamings)
    EXPECT_THAT(recognise_library(name, from, to).unknown_entry_points, testing::ElementsAre(to));
}

TEST(Recognise, MarksTheRealSizesOfABuildThatWasNeverChecked) {
  EXPECT_FALSE(estimates_sizes(recognise_library("libjemalloc.so.2")));
  EXPECT_TRUE(estimates_sizes(recognise_library("libjemalloc.so.2", "5.3.0-0-g", "5.9.0-0-g")));
  EXPECT_FALSE(estimates_sizes(recognise_library("libtcmalloc_minimal.so.4")));
  EXPECT_TRUE(estimates_sizes(recognise_library("libtcmalloc_minimal.so.4", "tools 2.10", "tools 2.99")));
  EXPECT_TRUE(estimates_sizes(recognise_library("libtcmalloc_minimal_debug.so.4")));
  EXPECT_FALSE(estimates_sizes(recognise_library("libmimalloc.so.2")));
  EXPECT_TRUE(estimates_sizes(recognise_library("libmimalloc.so.2", "mi_version", "mi_unknown")));
}

// Debian has no archive of mimalloc to link in and strip.
TEST(Recognise, NamesAMimallocThatHasLostItsSymbols) {
  const Findings findings = recognise_library("libmimalloc.so.2", "mi_", "xx_");
  EXPECT_THAT(findings.allocators, testing::IsEmpty());
  EXPECT_THAT(findings.gaps, testing::ElementsAre(testing::HasSubstr("The mimalloc heap is not covered")));
}

}  // namespace
}  // namespace allocprof::runtimes
