// The daemon's own memory.
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using HostFootprint = SystemTest;

int64_t anonymous_bytes(const Child& process) {
  const std::string status = contents("/proc/" + process.id() + "/status"), key = "RssAnon:";
  return std::stoll(status.substr(status.find(key) + key.size())) * 1024;
}

TEST_F(HostFootprint, ALiveStackTakesUnder650BytesEvenAfterAnExport) {
  constexpr int64_t kStacks = 100'000;
  Child target({program("many_stacks")});
  target.read_line();
  Daemon daemon({"--pid", target.id(), "--no-children", "--exact", "--ring-size", "128MiB"});
  const int64_t before = anonymous_bytes(daemon.process());
  target.write_line(std::to_string(kStacks));
  target.read_line();
  const Json sites = daemon.json({"top", "--by", "process"});
  ASSERT_EQ(sites.at("lost_events"), 0);
  daemon.answer({"export", "-o", folder_ / "out.pb.gz"});
  EXPECT_TRUE(eventually([&] { return anonymous_bytes(daemon.process()) - before < 650 * kStacks; }))
      << anonymous_bytes(daemon.process()) - before;
}

}  // namespace
}  // namespace allocprof::test
