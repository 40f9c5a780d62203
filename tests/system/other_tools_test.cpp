// Files that other profilers have written just now. The reference for their totals is `go tool pprof`.
#include <map>

#include "tests/system/support/go_pprof.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

// These need no root.
class HostOtherTools : public testing::Test {
 protected:
  void run_here(const Args& argv, const Args& environment = {}) const {
    output_of(argv, {.directory = folder_.path(), .environment = environment});
  }
  Json top_like_pprof(const std::string& name) const {
    Json top = cli_json({"top", folder_ / name});
    const std::map<std::string, std::string> types{{"live_bytes", "inuse_space"},
                                                   {"live_objects", "inuse_objects"},
                                                   {"alloc_bytes", "alloc_space"},
                                                   {"alloc_objects", "alloc_objects"}};
    for (const auto& [key, type] : types)
      EXPECT_EQ(top.at("total").at(key), go_pprof_total(folder_ / name, type)) << name << " " << key;
    return top;
  }
  Outcome top_of(const std::string& name) const { return run({cli_path(), "top", folder_ / name}); }

  TempDir folder_;
};

TEST_F(HostOtherTools, GoIsExactOnlyWhenItRecordedEveryAllocation) {
  for (const std::string rate : {"524288", "1"}) {
    run_here({program("go_heap_files"), rate});
    for (const char* name : {"heap.pb.gz", "heap.txt"}) {
      const Json top = top_like_pprof(name);
      EXPECT_EQ(top.at("exact"), rate == "1") << name;
      EXPECT_THAT(top.at("absent"), IsEmpty());
      const Json& site = top.at("sites").at(0);
      EXPECT_EQ(site.at("function"), "main.keepBlocks");
      EXPECT_THAT(lines_of(contents(site.at("file"))).at(site.at("line").get<size_t>() - 1),
                  HasSubstr("make("));
    }
  }
}

TEST_F(HostOtherTools, GperftoolsIsReadAndNamed) {
  run_here({program("basket_fixed")}, {"LD_PRELOAD=libtcmalloc.so.4", "HEAPPROFILE=basket"});
  const std::string file = folder_ / "basket.0001.heap";
  const Json top = cli_json({"top", file});
  // pprof gives the sample types these names when nothing was freed.
  const bool has_both = go_pprof({"-raw", file}).find("inuse_space") != std::string::npos;
  EXPECT_EQ(top.at("total").at("live_bytes"), go_pprof_total(file, has_both ? "inuse_space" : "space"));
  EXPECT_EQ(top.at("exact"), true);

  const auto symbolize = [&](const std::string& symbols) {
    return run({cli_path(), "symbolize", file, "--symbols", symbols, "-o", folder_ / "named"});
  };
  EXPECT_THAT(symbolize(folder_.copy(program("puppet"), "basket_fixed")), FailsWith(1, "does not match"));
  EXPECT_THAT(symbolize(program("basket_fixed")).err, HasSubstr("matched by name alone"));
  EXPECT_EQ(read_pprof(folder_ / "named").at("shop::fill_basket"), kept(3, 4000));
}

TEST_F(HostOtherTools, ARefusalSaysWhatTheFileIs) {
  run_here({program("go_heap_files"), "524288"});
  EXPECT_THAT(top_of("goroutines.pb.gz"), FailsWith(1, "a pprof profile of 'goroutine', not of a heap"));
  EXPECT_THAT(top_of("goroutines.txt"), FailsWith(1, "Go's text profile of goroutines"));
  EXPECT_THAT(top_of("mutex.txt"), FailsWith(1, "lock contention"));
  run_here({program("basket")}, {"LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=prof:true,prof_final:true"});
  run_here({"sh", "-c", "mv jeprof.*.heap jemalloc && xz -k heap.txt"});
  EXPECT_THAT(top_of("jemalloc"), FailsWith(1, "jemalloc's own heap profile"));
  EXPECT_THAT(top_of("heap.txt.xz"), FailsWith(1, "compressed with xz"));
  run_here({"valgrind", "--tool=massif", "--massif-out-file=massif", "true"});
  EXPECT_THAT(top_of("massif"), FailsWith(1, "massif, not a pprof"));
  write_file(folder_ / "stacks", "start 7\r\nmain;work 12\r\n");
  EXPECT_THAT(top_of("stacks"), FailsWith(1, "it is folded stacks"));
  write_file(folder_ / "notes", "first; chapter 1\nand more\n");
  EXPECT_THAT(top_of("notes"), FailsWith(1, "it is text"));
  for (const auto& [format, what] : std::map<std::string, std::string>{
           {"folded", "folded stacks"}, {"speedscope", "speedscope's JSON"}, {"html", "an HTML page"}}) {
    run_here({cli_path(), "export", "heap.pb.gz", "--format", format, "-o", "exported"});
    EXPECT_THAT(top_of("exported"), FailsWith(1, "it is " + what));
  }
}

}  // namespace
}  // namespace allocprof::test
