// Files laid out as other profilers lay theirs out, and ours in the hands of `go tool pprof`.
#include <gmock/gmock.h>

#include <map>

#include "profile/formats/pprof_tables.h"
#include "profile/formats/profile_file.h"
#include "tests/system/support/daemon.h"
#include "tests/system/support/go_pprof.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::profile {
namespace {

using test::Args;
using test::cli_json;
using test::Json;

class ForeignFile : public testing::Test {
 protected:
  std::string saved(const std::string& bytes) {
    std::string path = folder_ / std::to_string(++files_);
    test::write_file(path, bytes);
    return path;
  }

  // Types are "name/unit". Every figure differs from every other, so none can pass for another.
  std::string pprof_with(const Args& types, const std::string& period_type, int64_t period) {
    pprof::Profile file;
    StringTable strings(file);
    const auto describe = [&](pprof::ValueType& value, const std::string& type) {
      value.set_type(strings.intern(type.substr(0, type.find('/'))));
      value.set_unit(strings.intern(type.substr(type.find('/') + 1)));
    };
    for (const std::string& type : types) describe(*file.add_sample_type(), type);
    describe(*file.mutable_period_type(), period_type);
    file.set_period(period);
    for (int id = 1; id <= 2; ++id) {
      pprof::Function& function = *file.add_function();
      function.set_id(id);
      function.set_name(strings.intern(id == 1 ? "small" : "large"));
      pprof::Location& location = *file.add_location();
      location.set_id(id);
      location.add_line()->set_function_id(id);
      pprof::Sample& sample = *file.add_sample();
      sample.add_location_id(id);
      for (int64_t value = id; sample.value_size() < file.sample_type_size(); value *= 37)
        sample.add_value(value);
    }
    return saved(file.SerializeAsString());
  }

  // `types` maps keys of our JSON to pprof's sample types. All other figures must be absent.
  static Json expect_totals(const std::string& file, const std::map<std::string, std::string>& types) {
    Json top = cli_json({"top", file});
    Args absent;
    for (const std::string key : {"live_bytes", "live_objects", "alloc_bytes", "alloc_objects"}) {
      if (!types.contains(key)) absent.push_back(key);
      EXPECT_EQ(top.at("total").at(key), types.contains(key) ? test::go_pprof_total(file, types.at(key)) : 0)
          << key;
    }
    if (top.at("sample_bytes") == 0) absent.insert(absent.end(), {"live_bytes_error", "alloc_bytes_error"});
    EXPECT_EQ(top.at("absent"), Json(absent));
    return top;
  }

  static test::Outcome allocprof(Args args) {
    args.insert(args.begin(), test::cli_path());
    return test::run(args);
  }

  std::string node_file() { return pprof_with({"objects/count", "space/bytes"}, "space/bytes", 524288); }
  std::string jemalloc_file() { return pprof_with({"inuse_space/bytes"}, "space/bytes", 0); }
  std::string dotnet_file() {
    return pprof_with({"cpu/nanoseconds", "alloc_samples/count", "alloc_size/bytes", "lock_count/count"},
                      "/nanoseconds", 1);
  }

  test::TempDir folder_;
  int files_ = 0;
};

TEST_F(ForeignFile, HasPprofsTotalsAndIsNotExact) {
  const std::string datadog =
      pprof_with({"cpu-time/nanoseconds", "alloc-samples/count", "alloc-space/bytes", "heap-space/bytes"},
                 "cpu-time/nanoseconds", 10101010);
  for (const Json& top :
       {expect_totals(node_file(), {{"live_objects", "objects"}, {"live_bytes", "space"}}),
        expect_totals(jemalloc_file(), {{"live_bytes", "inuse_space"}}),
        expect_totals(dotnet_file(), {{"alloc_objects", "alloc_samples"}, {"alloc_bytes", "alloc_size"}}),
        expect_totals(datadog, {{"alloc_objects", "alloc-samples"},
                                {"alloc_bytes", "alloc-space"},
                                {"live_bytes", "heap-space"}})}) {
    EXPECT_EQ(top.at("exact"), false);
    EXPECT_EQ(top.at("sites").at(0).at("function"), "large");
    EXPECT_EQ(top.at("sites").at(0).at("estimated"), true);
  }
  EXPECT_EQ(cli_json({"top", datadog}).at("sample_bytes"), 0);
  EXPECT_EQ(cli_json({"top", pprof_with({"inuse_space/bytes"}, "space/bytes", 1)}).at("exact"), true);
}

TEST_F(ForeignFile, NeverShowsAnAbsentFigureAsZero) {
  for (const std::string& file : {node_file(), jemalloc_file(), dotnet_file()}) {
    const std::string table = allocprof({"top", file}).out;
    EXPECT_THAT(table, testing::HasSubstr("absent from the file"));
    EXPECT_THAT(table, testing::Not(testing::ContainsRegex("[ ~]0 ")));
    ASSERT_EQ(allocprof({"export", file, "-o", folder_ / "copy"}).status, 0);
    const Json original = cli_json({"top", file}), copy = cli_json({"top", folder_ / "copy"});
    for (const char* key : {"absent", "exact", "total"}) EXPECT_EQ(copy.at(key), original.at(key));
  }
  EXPECT_EQ(allocprof({"export", dotnet_file(), "--format", "folded", "-o", "-"}).out,
            "small 1369\nlarge 2738\n");
  EXPECT_THAT(allocprof({"export", node_file(), "--sort", "alloc", "-o", folder_ / "a.folded"}).err,
              testing::HasSubstr("lacks that figure"));
}

TEST_F(ForeignFile, IsComparedOnlyByTheFiguresThatBothSidesHave) {
  const Json change = cli_json({"diff", jemalloc_file(), saved(encode_pprof(test::shop_profile()).value())});
  EXPECT_EQ(change.at("absent"),
            (Json{"live_objects", "alloc_bytes", "alloc_objects", "live_bytes_error", "alloc_bytes_error"}));
  EXPECT_EQ(cli_json({"diff", node_file(), jemalloc_file()}).at("total").at("live_bytes_error"), 0);
  EXPECT_EQ(change.at("total").at("alloc_bytes"), 0);
  EXPECT_EQ(change.at("total").at("live_bytes"), 1312040 - 3);
  EXPECT_THAT(allocprof({"diff", node_file(), dotnet_file()}).err, testing::HasSubstr("two of a kind"));
  const test::Outcome gate = allocprof({"diff", dotnet_file(), dotnet_file(), "--fail-over", "1k"});
  EXPECT_EQ(gate.status, 1);
  EXPECT_THAT(gate.err, testing::HasSubstr("no live bytes"));
}

TEST_F(ForeignFile, SampledTextIsScaledAsPprofScalesIt) {
  const Args lines{"heap profile:    8:  123904 [   8:  123904] @ heap_v2/524288",
                   "     1:     9216 [     1:     9216] @ 0x401235 0x401300",
                   "     7:   114688 [     7:   114688] @ 0x401501 0x401300",
                   "",
                   "MAPPED_LIBRARIES:",
                   "00401000-00402000 r-xp 00001000 08:01 77 /srv/my shop"};
  std::string text, from_windows = "\xef\xbb\xbf";
  for (const std::string& line : lines) {
    text += line + "\n";
    from_windows += line + "\r\n";
  }
  const Json top = expect_totals(saved(text), {{"live_objects", "objects"}, {"live_bytes", "space"}});
  EXPECT_EQ(top.at("exact"), false);
  EXPECT_EQ(top.at("sites").at(0).at("function"), "my shop+0x1500");
  EXPECT_EQ(cli_json({"top", saved(from_windows)}), top);

  EXPECT_THAT(allocprof({"top", saved(text.substr(0, 80))}).err, testing::HasSubstr("line 2 is damaged"));
  EXPECT_THAT(cli_json({"top", saved(lines[0] + "\n" + lines[1])}).at("warnings").dump(),
              testing::HasSubstr("cut short"));
  EXPECT_THAT(allocprof({"top", saved("heap profile: 1: 8 [1: 8] @ growthz\n")}).err,
              testing::HasSubstr("text profile of 'growthz'"));
}

TEST_F(ForeignFile, GoPprofShowsOurNamesAsWeDo) {
  const Args names{"<module>",
                   "<lambda>",
                   "<require json>",
                   "Array#each",
                   "shop::Basket<int>::pay",
                   "(anonymous namespace)::fill",
                   "app.grow(int)",
                   "<T as core::clone::Clone>::clone"};
  test::ProfileBuilder builder;
  for (const std::string& name : names) builder.sample(0, {name}, test::blocks(1, 100), test::blocks(1, 100));
  const std::string report = test::go_pprof({"-top", saved(encode_pprof(builder.profile).value())});
  for (const std::string& name : names) EXPECT_THAT(report, testing::HasSubstr("%  " + name + "\n"));
}

TEST_F(ForeignFile, ErrorBarsSurviveARewriteByPprof) {
  Profile profile = test::shop_profile();
  const auto rewritten = [&] {
    test::go_pprof({"-proto", "-output", folder_ / "rewritten", saved(encode_pprof(profile).value())});
    return cli_json({"top", folder_ / "rewritten"});
  };
  EXPECT_EQ(rewritten().at("exact"), true);

  // The interval has fallen since these samples were taken, so the file's period says too little.
  profile.sample_bytes = 4096;
  profile.samples[3].live.variance = 1e10;
  profile.samples[4].live.variance = 4e8;
  const Json ours = cli_json({"top", saved(encode_pprof(profile).value())}), theirs = rewritten();
  EXPECT_EQ(theirs.at("exact"), false);
  for (const int row : {0, 1}) {
    const double bar = ours.at("sites").at(row).at("live_bytes_error");
    EXPECT_GE(bar, row == 0 ? 1.959e5 : 1.959 * 2e4);
    EXPECT_NEAR(theirs.at("sites").at(row).at("live_bytes_error"), bar, bar / 100);
  }
}

}  // namespace
}  // namespace allocprof::profile
