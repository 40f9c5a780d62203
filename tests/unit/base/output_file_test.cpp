#include "base/output_file.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "tests/system/support/environment.h"

namespace allocprof {
namespace {

namespace fs = std::filesystem;

auto entries_in(const test::TempDir& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

TEST(OutputFile, TouchesNothingBeforeTheCommit) {
  const test::TempDir folder;
  auto file = OutputFile::create(folder / "out");
  ASSERT_TRUE(file);
  EXPECT_EQ(entries_in(folder), 0);
  ASSERT_TRUE(file->commit("whole"));
  EXPECT_EQ(test::contents(folder / "out"), "whole");
  EXPECT_EQ(entries_in(folder), 1);
}

TEST(OutputFile, RefusesEarly) {
  const test::TempDir folder;
  for (const std::string& path : {folder / "missing/out", folder.path(), folder / "new/", std::string(),
                                  folder / std::string(300, 'x')}) {
    const auto file = OutputFile::create(path);
    ASSERT_FALSE(file) << path;
    EXPECT_THAT(file.error().message, testing::HasSubstr("choose another path"));
  }
}

TEST(OutputFile, KeepsTheOldFileIfWritingFails) {
  const test::TempDir folder;
  test::write_file(folder / "out", "old");
  auto file = OutputFile::create(folder / "out");
  rlimit original{};
  ::getrlimit(RLIMIT_FSIZE, &original);
  const rlimit small{4, original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  const auto committed = file->commit("too much for the disk");
  ::setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);
  EXPECT_FALSE(committed);
  EXPECT_EQ(test::contents(folder / "out"), "old");
  EXPECT_EQ(entries_in(folder), 1);
}

TEST(OutputFile, KeepsLinksAndModes) {
  const test::TempDir folder;
  test::write_file(folder / "real", "old");
  ::chmod((folder / "real").c_str(), 0600);
  fs::create_symlink("real", folder / "link");
  ASSERT_TRUE(OutputFile::create(folder / "link")->commit("new"));
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(test::contents(folder / "real"), "new");
  EXPECT_EQ(fs::status(folder / "real").permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST(OutputFile, WritesAPipeInPlace) {
  int ends[2];
  ASSERT_EQ(::pipe(ends), 0);
  const Fd reader(ends[0]);
  const Fd writer(ends[1]);
  ASSERT_TRUE(OutputFile::create("/proc/self/fd/" + std::to_string(writer.get()))->commit("x"));
  char got = 0;
  EXPECT_EQ(::read(reader.get(), &got, 1), 1);
  EXPECT_EQ(got, 'x');
}

}  // namespace
}  // namespace allocprof
