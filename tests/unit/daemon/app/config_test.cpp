#include "daemon/app/config.h"

#include <gmock/gmock.h>

#include "daemon/select/settings.h"

namespace allocprof {
namespace {

Settings settings_of(std::string_view toml, const std::vector<std::string>& command_line = {}) {
  auto settings = parse_settings(command_line, toml, "a.toml");
  if (!settings) throw std::runtime_error(settings.error().message);
  return *settings;
}

std::string complaint_about(std::string_view toml) {
  const auto settings = parse_settings({}, toml, "a.toml");
  return settings ? "accepted" : settings.error().message;
}

TEST(Config, AnEmptyFileProbesNothing) { EXPECT_TRUE(settings_of("").rules.empty()); }

TEST(Config, ABomCrlfCaseAndUnderscoresMakeNoDifference) {
  const Settings settings = settings_of(
      "\xef\xbb\xbf"
      "All = true\r\nMax_Overhead = 1.5\r\nsample = \"1 MiB\"\r\n");
  ASSERT_EQ(settings.rules.size(), 1U);
  EXPECT_TRUE(settings.rules[0].targets().all());
  EXPECT_EQ(settings.rules[0].capture().max_overhead_percent(), 1.5);
  EXPECT_EQ(settings.rules[0].capture().sample_bytes(), 1048576U);
}

TEST(Config, AnOverrideInheritsWhatItDoesNotContradict) {
  const Settings settings = settings_of(R"(
    all = true
    sample = 4096
    fast = true
    duration = "1h"
    [[override]]
    name = ["redis*", "nginx"]
    exact = true
    [[override]]
    unit = "cron"
    fast = false
  )");
  ASSERT_EQ(settings.rules.size(), 3U);
  const wire::AttachRequest &exact = settings.rules[1], &slow = settings.rules[2];
  EXPECT_THAT(exact.targets().names(), testing::ElementsAre("redis*", "nginx"));
  EXPECT_FALSE(exact.targets().all());
  EXPECT_TRUE(exact.capture().exact());
  EXPECT_FALSE(exact.capture().has_sample_bytes());
  EXPECT_EQ(exact.capture().duration_seconds(), 3600);
  EXPECT_FALSE(slow.capture().fast());
  EXPECT_EQ(slow.capture().sample_bytes(), 4096U);
}

TEST(Config, AnOverrideTurnsOffAnySwitch) {
  for (const std::string name : {"exact", "fast", "no-fast", "no-children"}) {
    std::string toml = name + " = true\n[[override]]\nname = 'a'\n";
    toml += name + " = false";
    const wire::AttachRequest rule = settings_of(toml).rules.at(0);
    EXPECT_FALSE(rule.capture().exact() || rule.capture().fast() || rule.targets().no_children()) << name;
    EXPECT_EQ(rule.capture().has_fast(), name == "fast") << name;
  }
}

// Left unset, the setting would mean a gate once uprobes cost too much.
TEST(Config, EachWayToForbidTheGateSetsFastToFalse) {
  for (const Settings& settings :
       {settings_of("pid = 1\nfast = false"), settings_of("pid = 1\nno-fast = true"),
        settings_of("pid = 1\nfast = true", {"--no-fast"})}) {
    const wire::CaptureSettings& capture = settings.rules.at(0).capture();
    EXPECT_TRUE(capture.has_fast() && !capture.fast());
  }
  EXPECT_FALSE(settings_of("pid = 1").rules.at(0).capture().has_fast());
}

TEST(Config, AnOverrideInheritsFromTheCommandLineToo) {
  const Settings settings = settings_of(
      "sample = 4096\n[[override]]\nname = 'a'\n[[override]]\nname = 'b'\nexact = false\nfast = false",
      {"--exact", "--fast"});
  const wire::CaptureSettings &plain = settings.rules.at(0).capture(), &off = settings.rules.at(1).capture();
  EXPECT_TRUE(plain.exact() && plain.fast());
  EXPECT_FALSE(plain.has_sample_bytes());
  EXPECT_FALSE(off.exact() || off.fast());
}

TEST(Config, AnAttachInheritsWhatItDoesNotContradict) {
  using Flags = std::vector<std::string>;
  const auto capture = [](const Flags& flags) { return parse_flags(flags).value().attach.capture(); };
  const std::vector<std::array<Flags, 3>> daemon_attach_and_result{
      {{{"--fast", "--sample=1m", "--duration=9"}, {}, {"--fast", "--sample=1m", "--duration=9"}}},
      {{{"--fast", "--sample=1m"}, {"--no-fast", "--sample=2m"}, {"--no-fast", "--sample=2m"}}},
      {{{"--fast", "--sample=1m", "--max-overhead=1"}, {"--exact"}, {"--fast", "--exact"}}},
      {{{"--exact"}, {"--sample=1m"}, {"--sample=1m"}}},
      {{{"--exact"}, {"--max-overhead=1"}, {"--max-overhead=1"}}},
      {{{"--max-overhead=1"}, {"--max-overhead=off"}, {"--max-overhead=off"}}},
      {{{"--probe=a: f(size)"}, {"--probe=b: g(size)"}, {"--probe=a: f(size)", "--probe=b: g(size)"}}}};
  for (const auto& [daemon, attach, result] : daemon_attach_and_result) {
    EXPECT_EQ(select::with_defaults(capture(attach), capture(daemon)).SerializeAsString(),
              capture(result).SerializeAsString())
        << testing::PrintToString(result);
  }
}

TEST(Config, TheCommandLineWins) {
  const Settings settings = settings_of("all = true\nsample = 4096\nsocket = '/a'\nlog-level = 'warn'",
                                        {"--pid", "7", "--exact", "--socket", "/b"});
  EXPECT_THAT(settings.rules.at(0).targets().pids(), testing::ElementsAre(7));
  EXPECT_FALSE(settings.rules[0].targets().all());
  EXPECT_FALSE(settings.rules[0].capture().has_sample_bytes());
  EXPECT_EQ(settings.options.socket, "/b");
  EXPECT_EQ(settings.options.log_level, "warn");
}

TEST(Config, EveryComplaintNamesTheLineAndTheKey) {
  using testing::StartsWith;
  EXPECT_THAT(complaint_about("\nsampel = 1"), StartsWith("a.toml: line 2: sampel: "));
  EXPECT_THAT(complaint_about("\n\nsample = 'lots'"), StartsWith("a.toml: line 3: sample: "));
  EXPECT_THAT(complaint_about("all = true\r\n  sample = 512k\r\n"), StartsWith("a.toml: line 2: sample: "));
  EXPECT_THAT(complaint_about("\nprobe = 'junk'"), StartsWith("a.toml: line 2: probe: "));
  EXPECT_THAT(complaint_about("all = 'yes'"), StartsWith("a.toml: line 1: all: "));
  EXPECT_THAT(complaint_about("sample = 1\nexact = true"), StartsWith("a.toml: line 2: exact: "));
  EXPECT_THAT(complaint_about("[[override]]\nname = 'a'\nsocket = '/a'"),
              StartsWith("a.toml: line 3: socket: "));
  EXPECT_THAT(complaint_about("\n[[override]]\nexact = true"), StartsWith("a.toml: line 2: override: "));
  EXPECT_THAT(complaint_about("[override]\nname = 'a'"), StartsWith("a.toml: line 1: override: "));
}

TEST(Config, ALineThatIsNotTomlGetsTheCureThatFitsIt) {
  using testing::HasSubstr;
  EXPECT_THAT(complaint_about("sample = 512k\r\n"), HasSubstr("needs plain quotes"));
  EXPECT_THAT(complaint_about("all = true\rfast = true\r"), HasSubstr("not CR alone"));
  EXPECT_THAT(complaint_about("fast\u00a0= true"), HasSubstr("no-break space"));
  EXPECT_THAT(complaint_about("```toml\nall = true"), HasSubstr("key = value"));
}

}  // namespace
}  // namespace allocprof
