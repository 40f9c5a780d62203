// Targets, and the daemon, in namespaces and other roots.
#include <filesystem>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class Container : public SystemTest {
 protected:
  // A root with the puppet and its own libc, at paths where the daemon's root has other files or none.
  std::string make_root() {
    for (const char* library : {"/lib/x86_64-linux-gnu/libc.so.6", "/lib64/ld-linux-x86-64.so.2"}) {
      folder_.copy(library, std::string("root") + library);
    }
    folder_.copy(program("puppet"), "root/bin/sh");
    return folder_ / "root";
  }

  Args on_overlay(const std::string& name) const {
    return with_private_mounts(
        "cd " + folder_.path() + "; mkdir " + name + "; mount -t tmpfs none " + name + "; cd " + name +
            "; mkdir upper work merged; "
            "mount -t overlay -o lowerdir=../root,upperdir=upper,workdir=work none merged",
        {"chroot", "merged", "/bin/sh"});
  }
};

TEST_F(Container, AChildInNewPidAndMountNamespacesKeepsItsOuterPid) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("unshare");
  const std::string child = target.ask("fork");
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile().labelled("pid", child).at("site_a"), kept(5, 100));

  const Daemon late({"--pid", child, "--exact", "--no-children"});
  target.tell("b 6 100");
  EXPECT_EQ(late.profile().labelled("pid", child).totals(), kept(6, 100));
}

TEST_F(Container, AChrootHasItsOwnLibcAndSymbols) {
  Puppet target({"chroot", make_root(), "/bin/sh"});
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile().through({"site_a", "main"}).totals(), kept(5, 100));
}

TEST_F(Container, RunCatchesAnotherLibcBeforeItsFirstCall) {
  const Profile profile = profile_run({"--exact"}, {"chroot", make_root(), "/bin/sh", "once"});
  EXPECT_EQ(profile.through({"site_once", "main"}).totals(), kept(1, 1234));
}

TEST_F(Container, ATargetThatExecsIntoAnotherLibcIsFollowed) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("chroot " + make_root());
  target.ask("exec /bin/sh");
  daemon.json({"status"});
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
}

TEST_F(Container, TwoOverlaysOfOneImageCountOnceEach) {
  make_root();
  Puppet first(on_overlay("first"));
  Puppet second(on_overlay("second"));
  const Daemon daemon({"--pid", first.id(), "--pid", second.id(), "--exact"});
  first.tell("a 5 100");
  second.tell("b 6 100");
  first.ask("fork");
  first.ask("exec /bin/sh");
  first.tell("c 7 100");
  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.at("site_a"), kept(5, 100));
  EXPECT_EQ(profile.at("site_b"), kept(6, 100));
  EXPECT_EQ(profile.at("site_c"), kept(7, 100));
}

TEST_F(Container, TheDaemonInAPidNamespaceUsesThatNamespacesPids) {
  const std::string file = folder_ / "out.pb.gz";
  Puppet command({"unshare", "-p", "-f", "--mount-proc", cli_path(), "run", "--exact", "-o", file, "--",
                  program("puppet")});
  command.tell("a 5 100");
  const std::string child = command.ask("fork");
  command.tell("b 6 100");
  ASSERT_THAT(command.finish(), Succeeds());
  const Profile profile = read_pprof(file);
  EXPECT_EQ(profile.labelled("pid", command.first_pid()).at("site_a").alloc_objects, 5);
  EXPECT_EQ(profile.labelled("pid", child).at("site_b"), kept(6, 100));
}

}  // namespace
}  // namespace allocprof::test
