// On some file systems, different files have the same device and inode number in a process's mappings.
#include <sys/stat.h>

#include <optional>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class FileIdentity : public SystemTest {
 protected:
  // `setup` makes the folders disk/one and disk/two. `fill FOLDER PROGRAM` puts a libc and a program in one.
  void mount(const std::string& setup) {
    const std::string start = "cd " + folder_.path() + "; mkdir disk; puppet=" + program("puppet") +
                              "; other=" + program("gate_target") + R"(
        fill() { mkdir -p $1; cp /lib/x86_64-linux-gnu/libc.so.6 $1; cp $2 $1/program; }
        )";
    holder_.emplace(with_private_mounts(start + setup, {program("puppet")}));
  }

  void mount_overlay() {
    mount(R"(for layer in first second top; do mkdir $layer; mount -t tmpfs none $layer; done
             fill first/one $puppet; fill second/two $other; mkdir top/upper top/work
             mount -t overlay -o lowerdir=first:second,upperdir=top/upper,workdir=top/work,xino=off none disk)");
  }

  std::string path(const std::string& name) const {
    return "/proc/" + holder_->id() + "/root" + folder_.path() + "/disk/" + name;
  }

  Puppet start(const std::string& folder) const {
    return Puppet({path(folder + "/program")}, {.environment = {"LD_LIBRARY_PATH=" + path(folder)}});
  }

  ino_t inode_of(const std::string& name) const {
    struct stat file{};
    if (stat(path(name).c_str(), &file) != 0) throw std::runtime_error("there is no " + name);
    return file.st_ino;
  }

  void expect_each_its_own_figures_and_names() const {
    ASSERT_EQ(inode_of("one/libc.so.6"), inode_of("two/libc.so.6"));
    ASSERT_EQ(inode_of("one/program"), inode_of("two/program"));
    Puppet first = start("one"), second = start("two");
    const Daemon daemon({"--pid", first.id(), "--pid", second.id(), "--exact"});
    first.tell("a 5 100");
    second.tell("keep 6");
    const Profile profile = daemon.profile();
    EXPECT_EQ(profile.labelled("pid", first.id()).at("site_a"), kept(5, 100));
    EXPECT_EQ(profile.labelled("pid", second.id()).at("site_keep"), kept(6, 100));
    EXPECT_THAT(profile.comments, Contains("allocprof: exact"));
  }

 private:
  std::optional<Puppet> holder_;
};
using HostFileIdentity = FileIdentity;

TEST_F(HostFileIdentity, HoldsAcrossASnapshotOfBtrfs) {
  if (contents("/proc/filesystems").find("btrfs") == std::string::npos) GTEST_SKIP() << "btrfs is not loaded";
  mount(R"(PATH=$PATH:/usr/sbin; truncate -s 32M image; mkfs.btrfs --mixed image >&2
           mount -o loop image disk; btrfs -q subvolume create disk/one; fill disk/one $puppet
           btrfs -q subvolume snapshot disk/one disk/two; cat $other >disk/two/program)");
  expect_each_its_own_figures_and_names();
}

TEST_F(HostFileIdentity, HoldsOnAnOverlayOfSeveralFileSystems) {
  mount_overlay();
  expect_each_its_own_figures_and_names();
}

// What a mapping says of a file that was copied up changed in Linux 6.8.
TEST_F(FileIdentity, ALibcThatWasCopiedUpIsProbedAndTheOneBeneathItIsAGap) {
  mount_overlay();
  Puppet before = start("one");
  ASSERT_EQ(chmod(path("one/libc.so.6").c_str(), 0555), 0);
  Puppet after = start("one");
  const Daemon daemon({"--pid", before.id(), "--pid", after.id(), "--exact"});
  after.tell("a 5 100");
  EXPECT_EQ(daemon.profile({"--pid", after.id()}).at("site_a"), kept(5, 100));
  EXPECT_THAT(daemon.status_of(after.id()).at("gaps"), IsEmpty());
  EXPECT_THAT(daemon.status_of(before.id()).at("gaps").dump(), HasSubstr("copied the file up"));
}

}  // namespace
}  // namespace allocprof::test
