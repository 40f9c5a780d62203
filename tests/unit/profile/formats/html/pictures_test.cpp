// Speedscope files and refusals, as the allocprof program gives them. page_test.cpp has the page itself.
#include <gmock/gmock.h>

#include "base/files.h"
#include "profile/formats/profile_file.h"
#include "tests/system/support/daemon.h"
#include "tests/unit/profile/formats/html/round_profile.h"

namespace allocprof::test {
namespace {

using testing::HasSubstr;

class Pictures : public testing::Test {
 protected:
  Pictures() { isolate_environment(); }

  std::string saved(const profile::Profile& profile, const std::string& name = "now.pb.gz") {
    write_file(folder_ / name, profile::encode_pprof(profile).value());
    return folder_ / name;
  }

  std::string exported(const Args& arguments, const std::string& name) {
    output_of(Args{cli_path(), "export", "-o", folder_ / name} + arguments);
    return contents(folder_ / name);
  }

  TempDir folder_;
};

TEST_F(Pictures, SpeedscopeHasRootFirstStacksAndTheirWeights) {
  const Json file =
      Json::parse(exported({saved(round_profile()), "--sort", "alloc-count"}, "a.speedscope.json"));
  EXPECT_EQ(file.at("$schema"), "https://www.speedscope.app/file-format-schema.json");
  const Json& profile = file.at("profiles").at(0);
  std::map<std::string, int> weights;
  for (size_t i = 0; i < profile.at("samples").size(); ++i) {
    std::string stack;
    for (const size_t frame : profile["samples"][i])
      stack += "/" + file.at("shared").at("frames").at(frame).at("name").get<std::string>();
    weights[stack] = profile.at("weights").at(i);
  }
  EXPECT_EQ(Json(weights), (Json{{"/main/load", 10}, {"/main/serve/copy", 60}, {"/main/replay/copy", 130}}));
  EXPECT_EQ(
      (Json{profile["type"], profile["name"], profile["unit"], profile["startValue"], profile["endValue"]}),
      (Json{"sampled", "alloc_objects", "none", 0, 200}));
}

TEST_F(Pictures, ABadBaselineIsNamedAndWritesNothing) {
  const Args command{cli_path(), "export", saved(round_profile()), "--base", folder_ / "absent", "-o"};
  const Outcome absent = run(command + Args{folder_ / "page.html"});
  EXPECT_EQ(absent.status, 1);
  EXPECT_THAT(absent.err, testing::ContainsRegex("--base: .*absent"));
  EXPECT_FALSE(read_file(folder_ / "page.html"));
  const Outcome not_a_page = run(command + Args{folder_ / "heap.pb.gz"});
  EXPECT_EQ(not_a_page.status, 2);
  EXPECT_THAT(not_a_page.err, HasSubstr("only a page"));
}

}  // namespace
}  // namespace allocprof::test
