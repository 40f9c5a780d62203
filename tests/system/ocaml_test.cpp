#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

// The parameter is the form of the program: "byte" or "opt".
class HostOcaml : public SystemTest, public testing::WithParamInterface<std::string> {
 protected:
  static std::string puppet(const std::string& variant = "") {
    return program("ocaml_puppet" + variant + "." + GetParam());
  }
};

std::string ask_ocaml(Child& target, const std::string& command) {
  target.write_line(command);
  return target.read_line();
}

double ratio_to_truth(int64_t seen, int64_t truth) {
  return static_cast<double>(seen) / static_cast<double>(truth);
}

// The profile of an attached puppet after it has made 500 blocks of each kind.
Profile profile_of_kinds(const std::string& path, const Launch& launch = {}) {
  Child target({path}, launch);
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--exact"});
  ask_ocaml(target, "kinds 500");
  ask_ocaml(target, "compact");
  return daemon.profile();
}

TEST_P(HostOcaml, AttachingNamesSitesAndKindsOfBlock) {
  folder_.copy(puppet(), "relative");
  const Profile profile = profile_of_kinds("./relative", {.directory = folder_.path()});
  EXPECT_EQ(profile.labelled("type", "constructor").at("Ocaml_puppet.make_tuple"), kept(500, 32));
  EXPECT_EQ(profile.labelled("type", "string").at("Ocaml_puppet.make_string"), kept(500, 32));
  EXPECT_EQ(profile.labelled("type", "float array").at("Ocaml_puppet.make_floats"), kept(500, 48));
  EXPECT_EQ(profile.labelled("type", "closure").at("Ocaml_puppet.make_closure.add"), kept(500, 32));
  EXPECT_THAT(profile.comments, Not(Contains(HasSubstr("-g"))));
  EXPECT_THAT(profile.comments, Contains(ContainsRegex("ocaml: [1-9][0-9]* collections seen, with pauses")));
}

TEST_P(HostOcaml, TheTotalIsTheCollectorsOwnAndItsChunksAreNotCountedAgain) {
  const std::string file = folder_ / "out.pb.gz";
  Child target({cli_path(), "run", "--exact", "-o", file, "--", puppet()});
  target.read_line();
  for (const char* command : {"kinds 3000", "drop", "kinds 6000", "compact"}) ask_ocaml(target, command);
  const double live = std::stod(ask_ocaml(target, "live"));
  ASSERT_THAT(target.finish(), Succeeds());
  const Profile profile = read_pprof(file);
  EXPECT_NEAR(static_cast<double>(profile.labelled("allocator", "ocaml").sum("inuse_space")), live,
              live / 100);
  // The minor heap alone takes 2 MiB from malloc.
  const Profile from_malloc = profile.labelled("allocator", "glibc");
  EXPECT_GT(from_malloc.sum("alloc_space"), 0);
  EXPECT_THAT(from_malloc.through({"caml_alloc_for_heap"}).samples, IsEmpty());
  EXPECT_THAT(from_malloc.through({"caml_set_minor_heap_size"}).samples, IsEmpty());
}

TEST_P(HostOcaml, WithoutDebugInformationThereAreModulesAndAHint) {
  const Profile profile = profile_of_kinds(puppet("-plain"));
  const Profile own = profile.labelled("type", "float array").where([](const Sample& sample) {
    return sample.frames.at(0).function.starts_with("Ocaml_puppet");
  });
  EXPECT_EQ(own.totals(), kept(500, 48));
  EXPECT_THAT(profile.comments, Contains(HasSubstr("with -g")));
}

TEST_P(HostOcaml, TheDefaultIsUnbiasedOnAPeriodicLoop) {
  constexpr int64_t kTurns = 8'000'000;
  Child target({puppet()}, {.environment = {"OCAMLRUNPARAM=s=32k"}});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--max-overhead", "off"});
  ask_ocaml(target, "periodic " + std::to_string(kTurns));
  EXPECT_THAT(daemon.profile().comments, Contains(HasSubstr("sampled with watchpoints")));
  EXPECT_THAT(daemon.profile().comments, Not(Contains(HasSubstr("what its collector counted"))));
  const Json top = daemon.json({"top", "--by", "function", "--limit", "1000"});
  std::map<std::string, Json> rows;
  for (const Json& row : top.at("sites")) rows[row.at("function")] = row;
  // Locking on would give 0 or 300% and more. A busy machine moves the watchpoints less, and widens the bars.
  for (const auto& [function, bytes] : std::map<std::string, int64_t>{{"tuple", 32},
                                                                      {"option", 32},
                                                                      {"wide", 80},
                                                                      {"string", 32},
                                                                      {"floats", 48},
                                                                      {"closure.add", 32}}) {
    const Json& row = rows.at("Ocaml_puppet.make_" + function);
    const auto truth = static_cast<double>(bytes * kTurns);
    const double error = row.at("alloc_bytes_error");
    EXPECT_NEAR(row.at("alloc_bytes"), truth, truth / 10 + 3 * error) << function;
    EXPECT_LT(error, truth) << function;
  }
}

TEST_P(HostOcaml, AnAttachedProgramIsFollowedIntoThreadsAndChildren) {
  Child target({puppet()});
  target.read_line();
  ask_ocaml(target, "kinds 70");
  ask_ocaml(target, "thread");
  const Daemon daemon({"--pid", target.id(), "--exact"});
  ask_ocaml(target, "kinds 300");
  const std::string child = ask_ocaml(target, "fork");
  const auto tuples_of = [&](const std::string& pid) {
    return daemon.profile({"--pid", pid}).at("Ocaml_puppet.make_tuple");
  };
  for (const char* command : {"kinds 100", "thread", "kinds 300", "compact"}) ask_ocaml(target, command);
  EXPECT_EQ(tuples_of(child), (Totals{400, 12800, 700, 22400}));
  for (const char* command : {"drop", "compact"}) ask_ocaml(target, command);
  EXPECT_EQ(tuples_of(child), (Totals{400, 12800, 0, 0}));
  EXPECT_EQ(tuples_of(target.id()), kept(300, 32));
  EXPECT_THAT(daemon.profile().comments, Contains(HasSubstr("before the attach")));
}

TEST_P(HostOcaml, TheDefaultSamplesEveryThreadAndChild) {
  constexpr int64_t kTurns = 1000, kTupleBytes = kTurns * 1152 * 32, kWideBytes = kTurns * 1024 * 80;
  Child target({puppet()}, {.environment = {"OCAMLRUNPARAM=s=64k"}});
  target.read_line();
  ask_ocaml(target, "thread");
  const Daemon daemon({"--pid", target.id(), "--max-overhead", "off"});
  std::string pid = target.id();
  int64_t tuples_before = 0, wide_before = 0;
  // A thread from before the attach; then the same with a new minor heap, a child and a new thread.
  for (const std::string change : {"drop", "resize 81920", "fork", "thread"}) {
    const std::string answer = ask_ocaml(target, change);
    if (change == "fork") std::tie(pid, tuples_before, wide_before) = std::tuple(answer, 0, 0);
    for (const std::string& command : Args{"drop", "uneven " + std::to_string(kTurns), "compact"})
      ask_ocaml(target, command);
    const Profile profile = daemon.profile({"--pid", pid});
    const Totals tuples = profile.at("Ocaml_puppet.make_tuple"), wide = profile.at("Ocaml_puppet.make_wide");
    // Four standard deviations, even if the daemon is always too late to run ahead.
    EXPECT_NEAR(
        ratio_to_truth(tuples.alloc_space - std::exchange(tuples_before, tuples.alloc_space), kTupleBytes), 1,
        0.55)
        << change;
    EXPECT_NEAR(ratio_to_truth(wide.alloc_space - std::exchange(wide_before, wide.alloc_space), kWideBytes),
                1, 0.4)
        << change;
    EXPECT_THAT(ratio_to_truth(tuples.inuse_space, kTupleBytes / 4),
                testing::AllOf(testing::Gt(0), testing::Lt(2.2)))
        << change;
    EXPECT_EQ(wide.inuse_space, 0) << change;
    EXPECT_THAT(profile.comments, Contains(HasSubstr("sampled with watchpoints"))) << change;
  }
}

TEST_P(HostOcaml, DeepStacksDoNotOverflowASmallRing) {
  Child target({puppet()});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--exact", "--ring-size", "16MiB"});
  ask_ocaml(target, "deep 20000");
  const Profile tuples = daemon.profile().through({"Ocaml_puppet.make_tuple", "Ocaml_puppet.deep"});
  EXPECT_EQ(tuples.totals(), kept(20000, 32));
  EXPECT_THAT(daemon.profile().comments, Contains(HasSubstr("stacks are cut short")));
  const Profile cut = tuples.through({"[truncated]"});
  EXPECT_THAT(20000 - cut.sum("alloc_objects"), testing::AllOf(testing::Gt(245), testing::Lt(256)));
  for (const Sample& sample : cut.samples) EXPECT_GT(sample.frames.size(), 256);
}

TEST_P(HostOcaml, WhatAnExternalAllocatesBelongsToItsCaller) {
  Child target({puppet()});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--exact"});
  ask_ocaml(target, "times 1000");
  const Json site = daemon.json({"top", "--sort", "alloc"}).at("sites").at(0);
  EXPECT_EQ(site.at("function"), "Ocaml_puppet.make_time");
  EXPECT_EQ(site.at("alloc_bytes"), 1000 * 80);  // Unix.tm has nine fields.
}

TEST_P(HostOcaml, AProgramThatHasDebugInformationGetsNoHintToAddIt) {
  EXPECT_THAT(profile_run({"--exact"}, {puppet()}).comments, Not(Contains(HasSubstr("with -g"))));
}

TEST_P(HostOcaml, ATotalThatWatchpointsGotFarWrongIsFlagged) {
  Child target({puppet()});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--max-overhead", "off"});
  int64_t truth = 0;
  ASSERT_TRUE(eventually([&] {
    ask_ocaml(target, "periodic 10000");
    truth += int64_t{10000} * 256;
    return testing::Value(daemon.profile().comments, Contains(HasSubstr("sampled with watchpoints")));
  }));
  ask_ocaml(target, "buffers 50000");
  truth += int64_t{50000} * 2008;
  const Profile profile = daemon.profile();
  const double ratio = ratio_to_truth(profile.labelled("allocator", "ocaml").sum("alloc_space"), truth);
  const bool is_flagged = testing::Value(profile.comments, Contains(HasSubstr("what its collector counted")));
  EXPECT_TRUE(is_flagged || (ratio > 0.3 && ratio < 4)) << ratio;
}

INSTANTIATE_TEST_SUITE_P(, HostOcaml, testing::Values("byte", "opt"),
                         [](const auto& form) { return form.param; });

using HostOcamlBadInput = SystemTest;

TEST_F(HostOcamlBadInput, ADamagedDebugSectionCostsOnlyNames) {
  const std::string path = folder_.copy(program("ocaml_puppet.byte"), "damaged");
  std::string bytes = contents(path);
  // The debug section is the last, and by far the largest.
  std::fill(bytes.begin() + std::ssize(bytes) / 2, bytes.end() - 200, '\xff');
  write_file(path, bytes);
  const Profile profile = profile_of_kinds(path);
  EXPECT_EQ(profile.labelled("type", "float array").at("Ocaml_puppet"), kept(500, 48));
  EXPECT_THAT(profile.comments, Contains(HasSubstr("damaged")));
}

TEST_F(HostOcamlBadInput, AProgramThatWasRebuiltWhileItRanIsFlagged) {
  const std::string path = folder_.copy(program("ocaml_puppet.byte"), "rebuilt");
  Child target({path});
  target.read_line();
  const auto comments = [&] {
    const Daemon daemon({"--pid", target.id(), "--exact"});
    ask_ocaml(target, "kinds 1");
    return daemon.profile().comments;
  };
  EXPECT_THAT(comments(), Not(Contains(HasSubstr("has changed since"))));
  EXPECT_TRUE(eventually([&] {
    write_file(path, contents(path));
    return testing::Value(comments(), Contains(HasSubstr("has changed since")));
  }));
}

TEST_F(HostOcamlBadInput, OtherRuntimesAreDeclinedWhileMallocIsProfiled) {
  for (const auto& [name, reason] : {std::pair{"ocaml_lookalike-5", "OCaml 5 is not covered"},
                                     {"ocaml_lookalike", "is not covered: it has no symbol Caml_state"}}) {
    const Profile profile = profile_run({"--exact"}, {program(name)});
    EXPECT_EQ(profile.at("caml_alloc_shr"), kept(1, 1234));
    EXPECT_THAT(profile.comments, Contains(HasSubstr(reason)));
  }
}

// One light run, to see that every kernel accepts the programs.
using OcamlOnEachKernel = SystemTest;

TEST_F(OcamlOnEachKernel, BlocksAreFollowedThroughCompaction) {
  EXPECT_EQ(profile_of_kinds(program("ocaml_puppet.custom")).at("Ocaml_puppet.make_tuple"), kept(500, 32));
}

TEST_F(OcamlOnEachKernel, WatchpointsTakeOverFromProbes) {
  Child target({program("ocaml_puppet.custom")}, {.environment = {"OCAMLRUNPARAM=s=32k"}});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--max-overhead", "off"});
  int64_t turns = 0;
  const auto work = [&](int more) {
    ask_ocaml(target, "periodic " + std::to_string(more));
    turns += more;
    return daemon.profile();
  };
  ASSERT_TRUE(eventually([&] {
    return testing::Value(work(10'000).comments, Contains(HasSubstr("sampled with watchpoints")));
  }));
  const auto seen = static_cast<double>(work(400'000).labelled("allocator", "ocaml").sum("alloc_space"));
  EXPECT_NEAR(seen / static_cast<double>(turns * 256), 1, 0.5);
}

}  // namespace
}  // namespace allocprof::test
