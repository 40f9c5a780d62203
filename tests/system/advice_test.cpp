// Follows each piece of advice that `explain` gives, and checks that it brings what was promised.
#include <iterator>
#include <regex>
#include <sstream>

#include "tests/system/support/memory.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using HostAdvice = SystemTest;

constexpr double kMebibyte = 1 << 20;

// tests/programs/residents.c
class Resident : public Child {
 public:
  // The temporary folder may be a tmpfs, whose pages are not those of a file on a disk.
  explicit Resident(const Args& arguments, const Args& environment = {})
      : Child(Args{program("residents")} + arguments,
              {.directory = build_path("tests"), .environment = environment}) {
    read_line();
  }

  // Returns the anonymous and file memory that is resident afterwards.
  double step() {
    write_line("");
    await_heap(*this);
    const std::string totals = contents("/proc/" + id() + "/smaps_rollup");
    return std::stod(totals.substr(totals.find("Rss:") + 4)) * 1024;
  }
  Json explained() const { return cli_json({"explain", "--pid", id()}); }
  std::string advice() const { return explained().at("advice"); }
};

std::string matched(const std::string& advice, const std::string& pattern) {
  std::smatch match;
  if (!std::regex_search(advice, match, std::regex(pattern)))
    throw std::runtime_error("the advice is: " + advice);
  return match[1];
}

// The pattern has "%" where the size stands.
double promised(const std::string& advice, const std::string& pattern) {
  return std::stod(matched(advice, std::regex_replace(pattern, std::regex("%"), "([0-9.]+) MiB"))) *
         kMebibyte;
}

// Runs the command that the advice quotes.
Json followed(const Daemon& daemon, const Json& explanation) {
  std::istringstream words(matched(explanation.at("advice"), "'allocprof ([^']+)'"));
  return daemon.json({std::istream_iterator<std::string>(words), std::istream_iterator<std::string>()});
}

TEST_F(HostAdvice, TrimmingOrPurgingGivesBackThePagesPromised) {
  for (const auto& [kind, environment, call] :
       {std::tuple{"free_pages", Args{}, "malloc_trim"},
        {"fast_bins", Args{}, "malloc_trim"},
        {"free_pages", Args{kPreloadJemalloc, "MALLOC_CONF=dirty_decay_ms:-1"}, "mallctl"}}) {
    Resident target({kind}, environment);
    const double before = target.step();
    const Json explanation = target.explained();
    EXPECT_LT(bytes_of(explanation, "live heap") + bytes_of(explanation, "free space pinned by live blocks"),
              kMebibyte);
    const double promise =
        promised(explanation.at("advice"), std::string("% of whole free pages, which ") + call);
    EXPECT_GT(promise, 30 * kMebibyte);
    EXPECT_NEAR(before - target.step(), promise, kMebibyte) << kind << " " << call;
  }
}

TEST_F(HostAdvice, ASettingFreesWhatTrimmingCannot) {
  for (const auto& [kind, pattern] :
       {std::pair{"thread_tops", "glibc keeps % free"}, {"thread_caches", "caches hold %"}}) {
    Resident target({kind});
    const double before = target.step();
    const std::string advice = target.advice();
    const double promise = promised(advice, pattern);
    EXPECT_LT(before - target.step(), promise / 4) << "malloc_trim should not help with " << kind;
    Resident cured({kind}, {matched(advice, "start the program with (\\S+)")});
    EXPECT_GT(before - cured.step(), promise * 0.9) << advice;
  }
}

TEST_F(HostAdvice, JemallocDoesWithoutItsCaches) {
  Resident target({"thread_caches"}, {kPreloadJemalloc});
  target.step();
  const std::string advice = target.advice();
  const double promise = promised(advice, "caches hold %");
  const double before = bytes_of(target.explained(), "free space that the allocator keeps");
  Resident cured({"thread_caches"}, {kPreloadJemalloc, matched(advice, "start the program with (\\S+)")});
  cured.step();
  EXPECT_GT(before - bytes_of(cured.explained(), "free space that the allocator keeps"), promise * 0.9);
}

TEST_F(HostAdvice, KeepingSurvivorsApartFreesWhatTheyPin) {
  Resident target({"fragments"}), cured({"fragments", "cured"});
  const double saved = target.step() - cured.step();
  EXPECT_NEAR(saved, promised(target.advice(), "apart from short-lived ones.* to free %"), kMebibyte);
}

TEST_F(HostAdvice, TheKernelTakesBackLazilyFreedPagesAndThoseOfFiles) {
  Resident lazy({"lazily_freed"}), file({"file"});
  const double before = lazy.step();
  const double promise = promised(lazy.advice(), "% was given up with MADV_FREE");
  EXPECT_NEAR(before - lazy.step(), promise, kMebibyte);
  EXPECT_NEAR(promise, 32 * kMebibyte, kMebibyte);

  const double with_file = file.step();
  EXPECT_THAT(file.advice(), HasSubstr("Pages of files"));
  EXPECT_GT(with_file - file.step(), 30 * kMebibyte);
}

TEST_F(HostAdvice, EachCauseOfLargeStacksHasItsOwnCure) {
  for (const auto& [kind, cure] : {std::pair{"deep_stack", "keep less on it"},
                                   {"many_threads", "use fewer threads"},
                                   {"ended_threads", "join or detach"}}) {
    Resident target({kind}), cured({kind, "cured"});
    const double saved = target.step() - cured.step();
    const Json explanation = target.explained();
    EXPECT_THAT(explanation.at("advice").get<std::string>(), HasSubstr(cure));
    EXPECT_GT(saved, bytes_of(explanation, "stacks") * 0.8) << kind;
  }
}

TEST_F(HostAdvice, GlobalsAreNotTheHeap) {
  Resident target({"globals"});
  target.step();
  const Json explanation = target.explained();
  EXPECT_NEAR(bytes_of(explanation, "static data"), 32 * kMebibyte, kMebibyte);
  EXPECT_THAT(explanation.at("advice").get<std::string>(), HasSubstr("the heap is not the cause"));
}

TEST_F(HostAdvice, TheCommandsThatItQuotesNameTheCause) {
  Resident old({"live"}), direct({"direct"}), shared({"shared"}), tiny({"tiny"});
  old.step();
  const Json unprofiled = old.explained();
  const Daemon daemon({"--pid", old.id() + "," + direct.id() + "," + shared.id() + "," + tiny.id(), "--exact",
                       "--record", "mapped"});
  const auto explained = [&](const Resident& target) {
    return daemon.json({"explain", "--pid", target.id()});
  };
  for (const Json& explanation : {unprofiled, explained(old)})
    EXPECT_EQ(followed(daemon, explanation).at("groups").at(0).at("held_by"), Json::array({"blocks"}));
  for (Resident* target : {&direct, &shared, &tiny}) target->step();
  EXPECT_EQ(followed(daemon, explained(direct)).at("sites").at(0).at("function"), "map_filled");
  EXPECT_EQ(followed(daemon, explained(tiny)).at("sites").at(0).at("live_waste_bytes"), 23 << 17);

  const Json explanation = explained(shared);
  EXPECT_EQ(bytes_of(explanation, "shared memory"), 96 * kMebibyte);
  EXPECT_LT(bytes_of(explanation, "files"), 4 * kMebibyte);
  const Json sites = followed(daemon, explanation).at("sites");
  for (const char* site : {"shared_anonymous", "shared_memfd", "shared_system_v"}) {
    double bytes = 0;
    for (const Json& line : having(sites, "function", site)) bytes += line.at("live_bytes").get<double>();
    EXPECT_EQ(bytes, 32 * kMebibyte) << site << " in " << sites;
  }
}

TEST_F(HostAdvice, WhatIsUnexplainedIsFoundByWhoTouchesIt) {
  Resident target({"live"}, {"LD_PRELOAD=libtcmalloc_minimal.so.4"});
  const Daemon daemon(
      {"--pid", target.id(), "--probe-only", program("no_allocator"), "--record", "resident"});
  target.step();
  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  EXPECT_THAT(explanation.at("notes").dump(), HasSubstr("the heap of tcmalloc"));
  EXPECT_NEAR(followed(daemon, explanation).at("total").at("live_bytes").get<double>(), 32 * kMebibyte,
              6 * kMebibyte);
}

}  // namespace
}  // namespace allocprof::test
