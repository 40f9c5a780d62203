#include "tests/system/support/script.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::Le;

constexpr const char* kRuby = "/usr/bin/ruby3.1";

class Ruby : public SystemTest {
 protected:
  // Its first line is line 1.
  std::string script(const std::string& name, const std::string& text) const {
    write_file(folder_ / name, text.substr(text.starts_with('\n') ? 1 : 0));
    return folder_ / name;
  }

  Profile profile_of(const std::string& text, const Args& flags = {"--exact"},
                     const Args& ruby = {kRuby, "--disable-gems"}) {
    output_ = output_of(Args{cli_path(), "run", "-o", file_} + flags + Args{"--"} + ruby +
                            Args{script("main.rb", text + "\n$stdout.flush; exit!(0)\n")},
                        {.directory = folder_.path()});
    return read_pprof(file_);
  }

  Json top(const std::string& by) const {
    return cli_json({"top", file_, "--by", by, "--sort", "alloc-count", "--limit", "100000"});
  }

  static Profile objects(const Profile& profile, const std::string& type, int64_t line) {
    return on_line(profile, "main.rb", line).labelled("allocator", "ruby").labelled("type", type);
  }

  void write_large_file(const std::string& name, const std::string& ending = "") const {
    std::string text;
    for (int i = 0; i < 500; i++) text += "def m" + std::to_string(i) + "(a) = [a, 'text', a.size].first\n";
    script(name, text + ending);
  }

  std::string file_ = folder_ / "ruby.pb.gz";
  std::string output_;
};
using HostRuby = Ruby;

TEST_F(Ruby, NamesMethodsClassesAndTheLinesOfMallocs) {
  const Profile profile = profile_of(R"(
module Shop; class Item; end; end
def stock
  Array.new(100) { Shop::Item.new }
end
def pad = "x" * 100_000
KEPT = [stock, pad]
stock
GC.start)");
  const Profile items = objects(profile, "Shop::Item", 3);
  EXPECT_EQ(items.sum("alloc_objects"), 200);
  EXPECT_THAT(items.sum("inuse_objects"), AllOf(Ge(100), Le(102)));
  EXPECT_EQ(
      items.through({"new", "block in stock", "initialize", "new", "stock", "<main>"}).sum("alloc_space"),
      200 * 40);
  const Profile body =
      on_line(profile, "main.rb", 5).through({"rb_str_times", "*", "pad", "<main>", "ruby_run_node"});
  EXPECT_EQ(body.totals(), kept(1, 100'001));
}

TEST_F(HostRuby, TotalsAreThoseOfGcStatInARealLoad) {
  // After counting, `finish` still makes the caches for two calls.
  const Profile profile = profile_of(R"(
require "rdoc"
RDoc::Markup
def finish(now) = (count = GC.stat(:total_allocated_objects); exit!(now && report(count)) if now)
def report(count) = ($stdout.syswrite(count.to_s); 0)
finish(false); finish(true))",
                                     {"--exact"}, {kRuby});
  const Profile all = profile.labelled("allocator", "ruby");
  const Profile afterwards =
      all.where([](const Sample& sample) { return sample.passes_through({"report"}); });
  EXPECT_THAT(all.sum("alloc_objects") - afterwards.sum("alloc_objects") - std::stoll(output_),
              AllOf(Ge(0), Le(4)));

  const Json files = top("file");
  EXPECT_GT(sum_for_file(files, "/rdoc.rb", "alloc_objects"), 300);
  EXPECT_GT(sum_for_file(files, "/rdoc/markup.rb", "alloc_objects"), 100);
  // What `require` itself allocates must never be left on the line that called it.
  EXPECT_THAT(profile
                  .where([](const Sample& sample) {
                    const auto first = std::ranges::find_if(sample.frames, [](const Frame& frame) {
                      return frame.function == "require" || frame.function.starts_with("<require");
                    });
                    return first != sample.frames.end() && first->function == "require" &&
                           first->file.empty();
                  })
                  .samples,
              IsEmpty());
}

TEST_F(HostRuby, ALoadIsChargedToItsFileUnderAWrapper) {
  write_large_file("large.rb");
  profile_of(R"(
module Kernel
  alias plain_require require
  def require(name) = plain_require(name.dup)
end
$LOAD_PATH.unshift(Dir.pwd)
require "large")");
  const Profile load = read_pprof(file_).labelled("allocator", "ruby");
  const int64_t all = on_line(load, "main.rb", 3).sum("alloc_objects");
  const Profile inside = load.through({"<require " + folder_ / "large.rb>", "require", "require", "<main>"});
  EXPECT_GT(all, 1000);
  EXPECT_THAT(all - inside.sum("alloc_objects"), AllOf(Ge(1), Le(10)));
  EXPECT_GT(sum_for_file(top("file"), "/large.rb", "alloc_objects"), all * 9 / 10);
}

TEST_F(HostRuby, EveryKindOfLoadHasItsFrame) {
  for (const char* name : {"relative.rb", "loaded.rb", "inner.rb"}) write_large_file(name);
  write_large_file("auto.rb", "Auto = 1\n");
  write_large_file("raises.rb", "raise 'no'\n");
  write_large_file("broken.rb", "def (\n");
  script("outer.rb", "require_relative 'inner'\n");
  const Profile profile = profile_of(R"(
require_relative "relative"
load "#{Dir.pwd}/loaded.rb"
autoload :Auto, "#{Dir.pwd}/auto"; Auto
require_relative "outer"
begin; require_relative "raises"; rescue RuntimeError; end
begin; require_relative "broken"; rescue SyntaxError; end
require "etc.so"
begin; require "absent"; rescue LoadError; end
Array.new(1000) { Object.new })");
  const auto frame = [&](const std::string& name) { return "<require " + folder_ / name + ">"; };
  int64_t line = 0;
  for (const char* name : {"relative.rb", "loaded.rb", "auto.rb", "inner.rb", "raises.rb", "broken.rb"}) {
    const Profile all = on_line(profile, "main.rb", ++line).labelled("allocator", "ruby");
    EXPECT_GT(all.at(frame(name)).alloc_objects, std::max<int64_t>(400, all.sum("alloc_objects") * 9 / 10))
        << name;
    EXPECT_GT(profile.labelled("allocator", "glibc").at(frame(name)).alloc_space, 100'000) << name;
  }
  EXPECT_FALSE(profile.through({frame("inner.rb"), "require_relative", frame("outer.rb")}).samples.empty());
  EXPECT_GT(sum_for_file(top("file"), "/etc.so", "alloc_objects"), 100);
  EXPECT_GT(profile.at("<require absent>").alloc_objects, 0);
  EXPECT_EQ(on_line(profile, "main.rb", 9)
                .where([](const Sample& sample) {
                  return std::ranges::any_of(
                      sample.frames, [](const Frame& one) { return one.function.starts_with("<require"); });
                })
                .sum("alloc_objects"),
            0);
}

TEST_F(HostRuby, LiveObjectsAreFollowedThroughCompaction) {
  const Profile profile = profile_of(R"(
class Kept; end; class Later; end; class Lost; end
kept = []; later = []; lost = []
20_000.times { |i| lost << Lost.new; (kept << Kept.new; later << Later.new) if i % 4 == 0 }
lost.clear
puts GC.compact[:moved][:T_OBJECT]
later.clear
30_000.times { Object.new }
GC.start)");
  EXPECT_GT(std::stoll(output_), 1000) << "too few objects moved for the test to mean anything";
  EXPECT_EQ(objects(profile, "Kept", 3).totals(), kept(5000, 40));
  EXPECT_LE(objects(profile, "Later", 3).sum("inuse_objects"), 2);
  EXPECT_LE(objects(profile, "Lost", 3).sum("inuse_objects"), 2);
}

TEST_F(HostRuby, ThreadsFibersForksAndCollectedCodeKeepTheirNames) {
  const Profile profile = profile_of(R"(
class Mark; end
Array.new(4) { Thread.new { 250.times { Mark.new; Thread.pass } } }.each(&:join)
fiber = Fiber.new { loop { Mark.new; Fiber.yield } }
300.times { fiber.resume }
Process.wait(fork { $kept = Array.new(400) { Mark.new }; GC.start; exit!(0) })
30.times { |i| eval("Mark.new", nil, "made_#{i}.rb", 7); GC.start })");
  EXPECT_EQ(objects(profile, "Mark", 2).sum("alloc_objects"), 1000);
  EXPECT_EQ(objects(profile, "Mark", 3).sum("alloc_objects"), 300);
  EXPECT_EQ(objects(profile, "Mark", 5).totals(), kept(400, 40));
  for (int i = 0; i < 30; i++) {
    EXPECT_EQ(on_line(profile, "made_" + std::to_string(i) + ".rb", 7)
                  .labelled("type", "Mark")
                  .sum("alloc_objects"),
              1)
        << i;
  }
}

TEST_F(HostRuby, ALineCostsItsBodiesTooUnderTheGate) {
  const Profile profile = profile_of(R"(
KEPT = []
20.times do
  KEPT << "x" * 20_000_000
  KEPT << Array.new(2_500_000)
  KEPT.clear
end)",
                                     {"--fast"});
  EXPECT_NEAR(real_sum(on_line(profile, "main.rb", 3), "alloc_space"), 400e6, 20e6);
  EXPECT_NEAR(real_sum(on_line(profile, "main.rb", 4), "alloc_space"), 400e6, 20e6);
  const Json first = cli_json({"top", file_, "--sort", "alloc"}).at("sites").at(0);
  EXPECT_EQ(first.at("function"), "block in <main>");
  EXPECT_EQ(first.at("file"), folder_ / "main.rb");
}

// Each body is made in the scratch heap, and then moves to malloc, outgrows itself, or dies.
TEST_F(HostRuby, ALineHoldsWhatMemsizeSaysOfItsObjects) {
  const std::string text = R"(
require "objspace"; Six = Struct.new(*%i[a b c d e f]); KEPT = Array.new(7) { Array.new(1000) }
class Wide; def initialize = (@a = @b = @c = @d = @e = 1); end; Wide.new; Wide.new
1000.times { |i| KEPT[0][i] = [i, i, i, i, i, i] }
1000.times { |i| KEPT[1][i] = {a: i} }
1000.times { |i| KEPT[2][i] = Six.new }
1000.times { |i| KEPT[3][i] = Wide.new }
1000.times { |i| KEPT[4][i] = []; 100.times { KEPT[4][i] << i } }
1000.times { |i| KEPT[5][i] = {a: i}; [i, i, i, i] }
4.times { GC.start; Thread.pass }
KEPT[5].each { |hash| 20.times { hash[_1] = 1 } }
GC.compact; GC.start
KEPT.first(6).each { |all| puts all.sum { ObjectSpace.memsize_of(_1) } })";
  for (const Args& flags : {Args{"--exact"}, Args{"--exact", "--fast"}}) {
    const Profile profile = profile_of(text, flags);
    const auto live = [&](int64_t line) {
      return real_sum(on_line(profile, "main.rb", line), "inuse_space");
    };
    const std::vector<std::string> sizes = lines_of(output_);
    // The rest is the lines' caches.
    for (int kind = 0; kind < 5; kind++) EXPECT_NEAR(live(3 + kind), std::stod(sizes.at(kind)), 1500) << kind;
    EXPECT_NEAR(live(8), 1000 * 40, 3000);
    EXPECT_NEAR(live(8) + live(10), std::stod(sizes.at(5)), 3000);
    EXPECT_LT(live(9), 60'000) << "more than the collector's own tables";
    const Profile bodies = on_line(profile, "main.rb", 8).labelled("allocator", "ruby-bodies");
    EXPECT_EQ(bodies.labelled("type", "(body of Array)").sum("alloc_space"), 1000 * 4 * 8);
    EXPECT_LT(profile.sum("inuse_space"), 16 << 20) << "the scratch heap itself must not count";
  }
}

// The scratch heap holds 32 MiB, and then refuses.
TEST_F(HostRuby, ABodyCountsOnceWhenTheScratchHeapIsFull) {
  const Profile profile = profile_of("GC.disable\n20_000.times { Array.new(250) }");
  EXPECT_NEAR(real_sum(on_line(profile, "main.rb", 2), "alloc_space"), 20'000 * (40 + 250 * 8), 400'000);
  EXPECT_GT(on_line(profile, "main.rb", 2).labelled("allocator", "glibc").sum("alloc_space"), 5'000'000);
}

TEST_F(HostRuby, ABodyIsNotChargedToTheLineBefore) {
  const Profile profile = profile_of(R"(
1000.times do |i|
  [
    i, i, i,
    {a: i},
    {b: 1},
    {c: i}
  ]
end)")
                              .labelled("allocator", "ruby-bodies");
  EXPECT_EQ(on_line(profile, "main.rb", 2).sum("alloc_space"), 1000 * 6 * 8);
  for (const int line : {4, 5, 6})
    EXPECT_EQ(on_line(profile, "main.rb", line).sum("alloc_objects"), 1000) << line;
}

TEST_F(HostRuby, AttachingGivesLinesAndPauses) {
  Child ruby({kRuby, "--disable-gems", script("main.rb", R"(
$stdout.sync = true; text = +""; piece = "x" * 1000; puts "up"; $stdin.getbyte
5000.times { text << piece }
before = GC.count; kept = Array.new(700) { Object.new }; 3.times { GC.start }
puts GC.count - before; $stdin.read)")});
  ruby.read_line();
  const Daemon daemon({"--pid", ruby.id(), "--exact"});
  ruby.write_line("");
  const int64_t collections = std::stoll(ruby.read_line());
  const Profile profile = daemon.profile();
  EXPECT_GE(on_line(profile, "main.rb", 2).sum("inuse_space"), 5'000'000);
  EXPECT_EQ(objects(profile, "Object", 3).totals(), kept(700, 40));
  const Json pauses = daemon.status_of(ruby.id()).at("collections").at(0);
  EXPECT_EQ(pauses.at("count"), collections);
}

// The search for the transient heap's entry looks for its `add $0x17,%rsi`, which `sub $-0x17,%rsi` equals.
TEST_F(HostRuby, FramesAreWalkedEvenIfItsAllocatorHasAnUnknownForm) {
  const TempDir libraries;
  copy_replacing("/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1", libraries / "libruby-3.1.so.3.1",
                 "\x48\x83\xc6\x17", "\x48\x83\xee\xe9");
  const Profile profile = profile_of("require 'etc'\ndef pad = 'x' * 100_000\nKEPT = pad", {"--exact"},
                                     {"env", "LD_LIBRARY_PATH=" + libraries.path(), kRuby, "--disable-gems"});
  EXPECT_THAT(cli_json({"tree", file_}).dump(),
              ContainsRegex("The objects and pauses of the Ruby .* small bodies"));
  EXPECT_THAT(profile.labelled("allocator", "ruby").samples, IsEmpty());
  EXPECT_EQ(on_line(profile, "main.rb", 2).through({"rb_str_times", "*", "pad", "<main>"}).totals(),
            kept(1, 100'001));
}

TEST_F(HostRuby, AnotherVersionOrLayoutGivesNativeFramesAndSaysSo) {
  using std::string_literals::operator""s;
  const std::string library = "/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1";
  const std::tuple<std::string, std::string, std::string> changes[] = {
      {"3.1.2\0"s, "3.9.2\0"s, "Ruby 3.9.2 .*only 3.1"},
      // In rb_gc_count, the offset of the count.
      {"\x48\x8b\x80\xb8\x01\0\0\xc3"s, "\x48\x8b\x80\xc0\x01\0\0\xc3"s, "Ruby 3.1.2 .*rb_gc_count"}};
  for (const auto& [from, to, message] : changes) {
    const TempDir libraries;
    copy_replacing(library, libraries / "libruby-3.1.so.3.1", from, to);
    const Profile profile =
        profile_of("KEPT = 'x' * 100_000", {"--exact"},
                   {"env", "LD_LIBRARY_PATH=" + libraries.path(), kRuby, "--disable-gems"});
    EXPECT_THAT(cli_json({"tree", file_}).dump(), ContainsRegex(message));
    EXPECT_THAT(profile.labelled("allocator", "ruby").samples, IsEmpty());
    EXPECT_THAT(profile.through({"<main>"}).samples, IsEmpty());
    EXPECT_GE(profile.at("rb_str_times").alloc_space, 100'001);
  }
}

}  // namespace
}  // namespace allocprof::test
