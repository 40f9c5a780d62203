// A target's links lead the daemon only to plain files in its own root, and a confined worker parses them.
#include <sys/stat.h>

#include <filesystem>
#include <sstream>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

namespace fs = std::filesystem;

// A stripped program, whose names are only in the file that its debug link names.
class HostTargetFiles : public SystemTest {
 protected:
  static constexpr uid_t kOwner = 61001;

  HostTargetFiles() {
    output_of({"objcopy", "--only-keep-debug", program("puppet"), link_});
    output_of({"objcopy", "--strip-all", "--add-gnu-debuglink=" + link_, program("puppet"), server_});
    fs::rename(link_, names_);
  }

  static std::string site_of(Puppet& target) {
    const Daemon daemon({"--pid", target.id(), "--exact"});
    target.tell("a 5 100");
    const Profile profile = daemon.profile();
    EXPECT_EQ(profile.totals(), kept(5, 100));
    return profile.samples.at(0).frames.at(0).function;
  }
  static auto is_unnamed() { return testing::StartsWith("server+0x"); }

  std::string server_ = folder_ / "server";
  std::string link_ = folder_ / "server.debug";
  std::string names_ = folder_ / "names";
};

TEST_F(HostTargetFiles, ALinkLeadsOnlyToWhatTheProgramsOwnerMayRead) {
  ASSERT_EQ(chown(server_.c_str(), kOwner, kOwner), 0);
  fs::create_symlink(names_, link_);
  Puppet target({server_}, {.user = kOwner});
  EXPECT_EQ(site_of(target), "site_a");
  fs::permissions(names_, fs::perms::owner_all);
  EXPECT_THAT(site_of(target), is_unnamed());
}

TEST_F(HostTargetFiles, ALinkResolvesInsideTheTargetsRoot) {
  const std::string jail = folder_ / "jail";
  fs::create_directories(jail + folder_.path());
  fs::create_symlink("/../../../../.." + names_, jail + link_);
  fs::create_symlink(names_, link_);
  Puppet target({server_});
  target.tell("chroot " + jail);
  EXPECT_THAT(site_of(target), is_unnamed());
  fs::copy_file(names_, jail + names_);
  EXPECT_EQ(site_of(target), "site_a");
}

TEST_F(HostTargetFiles, NoFifoOrDeviceIsOpened) {
  ASSERT_EQ(mkfifo(link_.c_str(), 0666), 0);
  fs::create_directory(folder_ / ".debug");
  fs::create_symlink("/dev/zero", folder_ / ".debug/server.debug");
  // It ends as soon as anything opens the other end.
  const Child writer({"sh", "-c", R"(: > "$0")", link_});
  Puppet target({server_});
  EXPECT_THAT(site_of(target), is_unnamed());
  EXPECT_TRUE(writer.running());
}

TEST_F(HostTargetFiles, AFuseServerThatNeverAnswersIsNotAsked) {
  if (!fs::exists("/dev/fuse")) GTEST_SKIP() << "this machine has no FUSE";
  fs::create_directory(folder_ / "mute");
  fs::create_symlink(folder_ / "mute/names", link_);
  Puppet target(with_private_mounts(
      "exec 3<>/dev/fuse; mount -ic -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 mute " +
          folder_ / "mute",
      {server_}));
  EXPECT_THAT(site_of(target), is_unnamed());
}

TEST_F(HostTargetFiles, TheWorkerHasNoPrivilegesAndLimitedMemory) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 5 100");
  ASSERT_EQ(daemon.profile().at("site_a"), kept(5, 100));

  std::string worker;
  for (const auto& thread : fs::directory_iterator("/proc/" + daemon.process().id() + "/task")) {
    std::istringstream children(contents(thread.path() / "children"));
    for (std::string child; children >> child;) {
      if (contents("/proc/" + child + "/comm") == "allocprof-names\n") worker = "/proc/" + child;
    }
  }
  ASSERT_NE(worker, "");
  const std::string status = contents(worker + "/status");
  for (const char* line : {"Uid:\t65534\t65534\t65534\t65534\n", "CapPrm:\t0000000000000000\n",
                           "NoNewPrivs:\t1\n", "Seccomp:\t2\n"})
    EXPECT_THAT(status, HasSubstr(line));
  // 4 GiB, beyond what it began with.
  EXPECT_THAT(contents(worker + "/limits"), ContainsRegex("Max data size +4[0-9]{9} +4[0-9]{9} "));
}

}  // namespace
}  // namespace allocprof::test
