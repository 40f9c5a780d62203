// Names stay right when files change, and stay harmless when they are odd.
#include <elf.h>
#include <cstring>
#include <filesystem>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using Names = SystemTest;
using HostNames = SystemTest;

TEST_F(Names, SurviveAProgramReplacedBeforeTheAttachAndItsExit) {
  const std::string path = folder_.copy(program("puppet"), "server");
  Puppet target({path});
  std::filesystem::rename(folder_.copy(program("churn"), "upgrade"), path);
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 5 100");
  target.finish();
  EXPECT_EQ(daemon.profile().through({"site_a", "serve", "main"}).sum("alloc_space"), 500);
}

TEST_F(Names, ALibcDeletedBeforeTheAttachIsStillProbed) {
  const std::string libc = folder_.copy("/lib/x86_64-linux-gnu/libc.so.6", "libc.so.6");
  Puppet target({program("puppet")}, {.environment = {"LD_LIBRARY_PATH=" + folder_.path()}});
  std::filesystem::remove(libc);
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
}

TEST_F(HostNames, SurviveAProgramDeletedAsSoonAsItEnds) {
  const std::string path = folder_.copy(program("puppet"), "brief");
  const Profile profile = profile_run({"--exact"}, {"sh", "-c", R"("$0" once && rm "$0")", path});
  EXPECT_EQ(profile.through({"site_once", "main"}).totals(), kept(1, 1234));
}

TEST_F(HostNames, AreNeverThoseOfAProgramWrittenOverTheOldOne) {
  const std::string path = folder_.copy(program("puppet"), "server");
  Puppet target({path});
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 5 100");
  target.finish();
  write_file(path, contents(program("inventory")));
  const Profile profile = daemon.profile();
  ASSERT_EQ(profile.sum("alloc_space"), 500);
  EXPECT_THAT(profile.samples.at(0).frames.at(0).function, ContainsRegex("^(site_a|server\\+0x[0-9a-f]+)$"));
}

TEST_F(HostNames, AStrippedProgramGetsOffsetsAndNoGuesses) {
  const Profile leaks =
      profile_run({"--exact"}, {program("oddities_stripped"), "leak"}).where([](const Sample& sample) {
        return sample.values.at("alloc_space") % 4321 == 0;
      });
  ASSERT_EQ(leaks.totals(), kept(3, 4321));
  EXPECT_THAT(leaks.samples[0].frames.at(0).function, ContainsRegex("^oddities_stripped\\+0x[0-9a-f]+$"));
  EXPECT_THAT(leaks.samples[0].frames.at(3).function, HasSubstr("__libc_start_main"));
}

TEST_F(HostNames, DamagedSectionsCostOnlyNames) {
  const std::string path = folder_.copy(program("puppet"), "damaged");
  std::string bytes = contents(path);
  Elf64_Ehdr header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  // The debug sections, the symbols and the section headers come last, and the loader reads none of them.
  const size_t start = header.e_shoff * 3 / 4;
  for (size_t i = start; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i * 131);
  write_file(path, bytes);
  EXPECT_EQ(profile_run({"--exact"}, {path, "once"}).labelled("comm", "damaged").totals(), kept(1, 1234));
}

TEST_F(HostNames, ControlCharactersAndBrokenUtf8NeverComeOutRaw) {
  const std::string name = "\x1b[2J\xff\a) Z (\xe2\x82";
  Puppet target({folder_.copy(program("puppet"), name)});
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.ask("fork");
  target.tell("name \xfe\x1b]0;title\a");
  target.tell("a 5 100");

  const auto is_harmless =
      Not(testing::AnyOf(HasSubstr("\x1b"), HasSubstr("\a"), HasSubstr("\xff"), HasSubstr("\xfe")));
  for (const Args& view : {Args{"status"}, {"tree"}, {"top", "--once", "--by", "process"}}) {
    EXPECT_THAT(daemon.answer(view), is_harmless);
    EXPECT_TRUE(daemon.json(view).is_object());
  }
  EXPECT_THAT(daemon.answer({"export", "--format", "folded", "-o", "-"}), is_harmless);
  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.at("site_a"), kept(5, 100));
  for (const Sample& sample : profile.samples) EXPECT_THAT(sample.labels.at("comm"), is_harmless);
  EXPECT_THAT(daemon.log(), is_harmless);
}

// The command's mounts are in a namespace of its own, which would end with it.
TEST_F(HostNames, ADebugFileOnAnotherMountIsFoundAfterRunsCommandHasEnded) {
  const std::string mount = folder_ / "mount";
  const std::string setup = "mkdir " + mount + "; mount -t tmpfs tmpfs " + mount + "; cd " + mount +
                            "; objcopy --only-keep-debug " + program("puppet") + " puppet.debug" +
                            "; objcopy --strip-all --add-gnu-debuglink=puppet.debug " + program("puppet") +
                            " puppet";
  Child command(with_private_mounts(setup, {cli_path(), "run", "-o", folder_ / "out", "--", "./puppet"}));
  command.write_line("a 5 100\nexit 0");
  EXPECT_THAT(command.finish(), Succeeds());
  EXPECT_EQ(read_pprof(folder_ / "out").at("site_a"), kept(5, 100));
}

}  // namespace
}  // namespace allocprof::test
