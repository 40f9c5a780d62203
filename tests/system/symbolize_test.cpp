// Profiles of stripped programs, named afterwards by `symbolize` and by pprof.
#include <filesystem>
#include <map>

#include "tests/system/support/go_pprof.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class HostSymbolize : public SystemTest {
 protected:
  void shell(const std::string& commands) const {
    output_of({"sh", "-ec", commands}, {.directory = folder_.path()});
  }
  Outcome allocprof(const Args& args) const {
    return run(Args{cli_path()} + args, {.directory = folder_.path()});
  }
  // Leaves the programs in full/, their debug files in debug/, and a profile of their stripped copies.
  void profile_stripped(const Args& names) const {
    shell("mkdir stripped debug");
    for (const std::string& name : names) folder_.copy(program(name), "full/" + name);
    shell(
        "cd full; for p in *; do objcopy --only-keep-debug $p ../debug/$p.debug; strip -o ../stripped/$p $p; "
        "done");
    profile_programs_in("stripped");
  }
  void profile_programs_in(const std::string& place) const {
    const Outcome outcome = allocprof(
        {"run", "--exact", "-o", place + ".pb.gz", "--", "sh", "-c", "for p in $0/*; do $p; done", place});
    ASSERT_THAT(outcome, Succeeds());
  }
  // Each stack of the programs, with every frame's function, file and line.
  std::map<std::string, int64_t> stacks_in(const std::string& file) const {
    std::map<std::string, int64_t> stacks;
    for (const Sample& sample : read_pprof(folder_ / file).samples) {
      std::string key = sample.labels.at("comm");
      if (!key.starts_with("basket")) continue;
      for (const Frame& frame : sample.frames)
        key += " < " + frame.function + " " + frame.file + ":" + std::to_string(frame.line);
      stacks[key] += sample.values.at("alloc_space");
    }
    return stacks;
  }
};

TEST_F(HostSymbolize, GivesWhatAProfileTakenWithSymbolsHas) {
  profile_stripped({"basket", "basket_fixed", "basket_lld"});
  profile_programs_in("full");
  const auto expected = stacks_in("full.pb.gz");
  ASSERT_NE(stacks_in("stripped.pb.gz"), expected);
  shell(R"(rm -r stripped; mkdir -p store/a/b; mkdir -m 777 out; cp debug/* store/a/b; cd store/a/b
           dwz --dwarf-5 -m ../shared -M /gone/shared basket.debug basket_fixed.debug
           objcopy --compress-debug-sections=zstd basket_lld.debug 1; rm basket_lld.debug
           ln -s .. loop; mkfifo pipe; echo text > notes; cd ../../..; chmod -R a+rX .)");
  const std::string cli = folder_.copy(cli_path(), "allocprof");

  for (const Args& symbols :
       {Args{"full/basket", "full/basket_fixed", "full/basket_lld"}, Args{"debug"}, Args{"store"}}) {
    const Outcome outcome =
        run(Args{cli, "symbolize", "stripped.pb.gz", "--symbols"} + symbols + Args{"-o", "out/named.pb.gz"},
            {.directory = folder_.path(), .user = kNobody});
    ASSERT_THAT(outcome, Succeeds());
    EXPECT_THAT(outcome.err, Not(HasSubstr("warning")));
    EXPECT_EQ(stacks_in("out/named.pb.gz"), expected) << symbols[0];
  }
  const Profile named = read_pprof(folder_ / "out/named.pb.gz");
  const Profile inlined = named.through({"shop::Basket<int>::add", "shop::fill_basket", "main"});
  ASSERT_EQ(inlined.totals(), kept(9, 4000));
  const Frame& leaf = inlined.samples[0].frames[0];
  EXPECT_THAT(lines_of(contents(leaf.file)).at(leaf.line - 1), HasSubstr("malloc(1000"));
  EXPECT_EQ(cli_json({"tree", folder_ / "out/named.pb.gz"}), cli_json({"tree", folder_ / "stripped.pb.gz"}));
  const auto sites_in = [&](const std::string& file) {
    std::map<std::string, int64_t> sites;
    const Json top = cli_json({"top", folder_ / file});
    for (const Json& site : having(top.at("sites"), "file", leaf.file))
      sites[site.at("function").dump() + site.at("line").dump()] += site.at("live_bytes").get<int64_t>();
    return sites;
  };
  EXPECT_THAT(sites_in("out/named.pb.gz"), testing::AllOf(Not(IsEmpty()), sites_in("full.pb.gz")));
}

TEST_F(HostSymbolize, NamesThePageProfilesToo) {
  shell("strip -o basket " + program("basket"));
  ASSERT_THAT(allocprof({"run", "--record", "mapped", "-o", "heap", "--", "./basket"}), Succeeds());
  ASSERT_THAT(allocprof({"symbolize", "heap", "--symbols", program("basket"), "-o", "heap"}), Succeeds());
  // The first malloc grows the heap with brk.
  EXPECT_THAT(allocprof({"export", "heap", "--profile", "mapped", "--format", "folded", "-o", "-"}).out,
              HasSubstr("main;shop::fill_basket;"));
}

TEST_F(HostSymbolize, ReportsFilesThatDoNotMatchAndDamagesNoInput) {
  profile_stripped({"basket"});
  folder_.copy(program("basket_fixed"), "rebuilt/basket");
  const std::string before = contents(folder_ / "stripped.pb.gz");
  const auto symbolize = [&](const Args& symbols, const std::string& output = "stripped.pb.gz") {
    return allocprof(Args{"symbolize", "stripped.pb.gz", "-o", output, "--symbols"} + symbols);
  };
  EXPECT_THAT(symbolize({"rebuilt/basket"}),
              FailsWith(1, "rebuilt/basket does not match: it has the build id .* the profile's basket has"));
  EXPECT_THAT(symbolize({"rebuilt"}), FailsWith(1, "no file in rebuilt matches"));
  EXPECT_THAT(symbolize({"missing"}), FailsWith(1, "missing: No such file"));
  EXPECT_THAT(symbolize({source_path("LICENSE")}), FailsWith(1, "LICENSE is not an ELF file"));
  EXPECT_THAT(symbolize({"debug"}, "debug/basket.debug"), FailsWith(1, "one of the inputs"));
  EXPECT_THAT(allocprof({"symbolize", "full/basket", "--symbols", "debug", "-o", "named"}),
              FailsWith(1, "it is an ELF file"));
  EXPECT_THAT(allocprof({"symbolize", "stripped.pb.gz", "-o", "named"}), FailsWith(2, "--symbols"));
  EXPECT_TRUE(contents(folder_ / "stripped.pb.gz") == before);

  EXPECT_THAT(symbolize({"stripped"}, "same.pb.gz").err, HasSubstr("has no symbols for them"));
  EXPECT_THAT(symbolize({"debug"}, "named.folded"), Succeeds());
  EXPECT_THAT(contents(folder_ / "named.folded"),
              HasSubstr("main;shop::fill_basket;shop::Basket<int>::add 12000\n"));
  const Outcome in_place = symbolize({"rebuilt/basket", "debug"});
  EXPECT_THAT(in_place, Succeeds());
  EXPECT_THAT(in_place.err, HasSubstr("warning: rebuilt/basket does not match"));
  EXPECT_THAT(symbolize({"stripped"}), Succeeds());
  EXPECT_EQ(read_pprof(folder_ / "stripped.pb.gz").at("shop::fill_basket"), kept(3, 4000));
}

TEST_F(HostSymbolize, GoPprofNamesWhatWasLeftUnnamed) {
  profile_stripped({"basket", "basket_fixed", "basket_lld"});
  const std::string file = folder_ / "stripped.pb.gz";
  EXPECT_THAT(go_pprof({"-top", file}), ContainsRegex(" basket_lld\\+0x[0-9a-f]+\n"));
  go_pprof({"-proto", "-output", folder_ / "rewritten.pb.gz", file});
  ASSERT_THAT(allocprof({"symbolize", "rewritten.pb.gz", "--symbols", "debug", "-o", "named.pb.gz"}),
              Succeeds());
  EXPECT_EQ(read_pprof(folder_ / "named.pb.gz").at("shop::fill_basket"), kept(9, 4000));

  // pprof looks for each module where it ran. Go's build of it names only C functions.
  shell("cp full/* stripped");
  EXPECT_THAT(go_pprof({"-top", "-cum", "-unit=B", file}), ContainsRegex(" 2331B +[0-9.]+% +wrap_gift\n"));
}

}  // namespace
}  // namespace allocprof::test
