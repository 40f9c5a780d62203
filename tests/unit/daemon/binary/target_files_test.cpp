#include "daemon/binary/target_files.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "base/files.h"
#include "tests/system/support/environment.h"

namespace allocprof::binary {
namespace {

class TargetFiles : public testing::Test {
 protected:
  TargetFiles() {
    std::filesystem::create_directories(folder_ / "root/lib");
    test::write_file(folder_ / "file", "outside");
    test::write_file(folder_ / "root/file", "inside");
    root_ = open_file(folder_ / "root", O_PATH).value();
  }

  std::string text_at(const std::string& path, Reader reader = {}) const {
    const Fd file = open_in_root(root_.get(), path, reader);
    return file ? read_all(file.get(), 100).value() : "refused";
  }
  void link(const std::string& name, const std::string& to) const {
    std::filesystem::create_symlink(to, folder_ / ("root/" + name));
  }

  test::TempDir folder_;
  Fd root_;
};

TEST_F(TargetFiles, PathsAndLinksStayInTheRoot) {
  link("lib/absolute", "/file");
  link("lib/relative", "../../../file");
  link("up", "..");
  link("host", folder_ / "file");
  link("loop", "loop");
  for (const char* path :
       {"file", "/../file", "lib/.//../file", "lib/absolute", "lib/relative", "up/up/file"})
    EXPECT_EQ(text_at(path), "inside") << path;
  for (const char* path : {"host", "loop", "lib", "", "file/more", "absent"})
    EXPECT_EQ(text_at(path), "refused") << path;
}

TEST_F(TargetFiles, OnlyPlainFilesOpen) {
  ASSERT_EQ(mkfifo((folder_ / "root/fifo").c_str(), 0666), 0);
  EXPECT_EQ(text_at("fifo"), "refused");
  const Fd machine = open_file("/", O_PATH).value();
  for (const char* path : {"/dev/zero", "/proc/self/status", "/sys/kernel/notes"})
    EXPECT_FALSE(open_in_root(machine.get(), path)) << path;
  EXPECT_TRUE(open_in_root(machine.get(), folder_ / "file"));
}

TEST_F(TargetFiles, ALeaseIsNotWaitedFor) {
  const Fd holder = open_file(folder_ / "root/file", O_RDWR).value();
  ASSERT_EQ(fcntl(holder.get(), F_SETSIG, SIGURG), 0);  // Which is ignored.
  if (fcntl(holder.get(), F_SETLEASE, F_WRLCK) != 0) GTEST_SKIP() << "this file system has no leases";
  EXPECT_EQ(text_at("file"), "refused");
}

TEST_F(TargetFiles, TheReadersPermissionsCount) {
  const Reader stranger{61001, 61001};
  test::write_file(folder_ / "root/lib/file", "below");
  for (const char* path : {"root", "root/lib", "root/lib/file"}) chmod((folder_ / path).c_str(), 0755);
  EXPECT_EQ(text_at("lib/file", stranger), "below");
  chmod((folder_ / "root/lib").c_str(), 0700);
  chmod((folder_ / "root/file").c_str(), 0600);
  EXPECT_EQ(text_at("lib/file", stranger), "refused");
  EXPECT_EQ(text_at("file", stranger), "refused");
  EXPECT_EQ(text_at("lib/file", Reader::owner_of(root_.get())), "below");
}

}  // namespace
}  // namespace allocprof::binary
