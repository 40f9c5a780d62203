// The first row names the user's own line, in programs whose blocks pass through wrappers, pools and
// libraries.
#include <filesystem>
#include <map>
#include <set>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class HostSites : public SystemTest {
 protected:
  using Sizes = std::map<std::string, int64_t>;

  std::string record(const Args& command, const Args& flags = {}, const std::string& name = "heap.pb.gz") {
    output_of(Args{cli_path(), "run", "-o", folder_ / name} + flags + Args{"--"} + command);
    return folder_ / name;
  }

  // What a terminal of 80 columns shows.
  static std::string table(const Args& command) {
    const std::string text = output_of(Args{cli_path()} + command, {.environment = {"COLUMNS=80"}});
    for (const std::string& line : lines_of(text)) EXPECT_LE(line.size(), 80) << line;
    return text;
  }

  static std::string first_row(const Args& command) {
    const std::vector<std::string> lines = lines_of(table(command));
    const auto titles =
        std::ranges::find_if(lines, [](const std::string& line) { return line.ends_with("  SITE"); });
    return lines.end() - titles > 1 ? titles[1] : "";
  }

  // "FILE:N" for the line of that program which has the text.
  static std::string line_with(const std::string& file, const std::string& text = "// The leak.") {
    const std::vector<std::string> lines = lines_of(contents(source_path("tests/programs/" + file)));
    const auto found =
        std::ranges::find_if(lines, [&](const std::string& line) { return line.find(text) != line.npos; });
    return file + ":" + std::to_string(found - lines.begin() + 1);
  }

  static Sizes live_by_function(const Args& command) {
    Sizes sizes;
    const Json view = cli_json(command);
    for (const Json& site : view.at("sites")) {
      if (site.at("live_bytes") != 0) sizes[site.at("function")] += site.at("live_bytes").get<int64_t>();
    }
    return sizes;
  }

  // These are read off wrappers.c.
  const Sizes wrapped_{{"site_checked", 1001},   {"site_header", 1002},     {"site_array", 1004},
                       {"site_resize", 1005},    {"site_aligned", 1006},    {"site_hook", 1007},
                       {"site_inlined", 1008},   {"site_carved", 1009},     {"site_pool", 1010},
                       {"site_keeps", 1011},     {"site_constructs", 1012}, {"site_table", 1013},
                       {"site_remembers", 1015}, {"site_caller1", 2101},    {"site_caller2", 2102},
                       {"site_caller3", 2103},   {"site_caller4", 2104},    {"site_caller5", 2105}};
};

TEST_F(HostSites, WrappersAreToldByTheirCodeFromEachCompiler) {
  for (const char* name : {"wrappers", "wrappers_unoptimised", "wrappers_clang"})
    EXPECT_EQ(live_by_function({"top", record({program(name)}, {"--exact"})}), wrapped_) << name;
}

TEST_F(HostSites, AStrippedProgramsWrappersAreSteppedOverBeforeAndAfterItIsNamed) {
  const std::string file = record({program("wrappers_stripped")}, {"--exact"});
  std::set<int64_t> sizes;
  for (const auto& [offset, size] : live_by_function({"top", file})) sizes.insert(size);
  // With no names, each call is a row, so the five callers' are split in two.
  EXPECT_THAT(sizes, testing::IsSupersetOf({100, 1001, 1002, 1004, 1005, 1015, 2001, 2005}));
  EXPECT_THAT(
      cli_json({"top", file}).at("notes"),
      ElementsAre(ContainsRegex("missing for wrappers_stripped: build with -g.*allocprof symbolize")));

  output_of({cli_path(), "symbolize", file, "--symbols", program("wrappers"), "-o", folder_ / "named"});
  EXPECT_EQ(live_by_function({"top", folder_ / "named"}), wrapped_);
  EXPECT_THAT(first_row({"top", folder_ / "named"}),
              testing::EndsWith("site_caller5  " + line_with("wrappers.c", "CALLER(5)")));
  EXPECT_THAT(cli_json({"top", folder_ / "named"}).at("notes"), IsEmpty());
}

TEST_F(HostSites, ADiffAgreesOnAWrapperThatOnlyOneSideHasTheCallersToShow) {
  const std::string brief = record({program("wrappers"), "one caller"}, {"--exact"}, "brief");
  ASSERT_EQ(live_by_function({"top", brief}).at("new_cell"), 100);
  EXPECT_EQ(live_by_function({"diff", brief, record({program("wrappers")}, {"--exact"})}),
            (Sizes{{"site_remembers", 812},
                   {"site_caller2", 2102},
                   {"site_caller3", 2103},
                   {"site_caller4", 2104},
                   {"site_caller5", 2105}}));
}

TEST_F(HostSites, SkipFocusAndCumulativeWorkInEveryView) {
  const std::string file = record({program("wrappers")}, {"--exact"});
  const std::string brief = record({program("wrappers"), "one caller"}, {"--exact"}, "brief");
  for (const char* command : {"top", "leaks"}) {
    EXPECT_EQ(live_by_function({command, file, "--focus", "CALLER2"}),
              (Sizes{{"site_caller2", 2102}, {"site_remembers", 203}}));
    EXPECT_EQ(
        live_by_function({command, file, "--focus", "caller2", "--skip", "*_rem*", "--skip", "other.c"}),
        (Sizes{{"site_caller2", 2305}}));
    EXPECT_EQ(live_by_function({command, file, "--focus", "caller2", "--cumulative"}),
              (Sizes{{"main", 2305}, {"site_caller2", 2305}, {"site_remembers", 203}}));
  }
  EXPECT_EQ(live_by_function(
                {"diff", brief, file, "--focus", "caller2", "--cumulative", "--skip", "site_remembers"}),
            (Sizes{{"main", 2305}, {"site_caller2", 2305}}));
  output_of({cli_path(), "export", file, "--focus", "caller2", "-o", folder_ / "part"});
  EXPECT_EQ(read_pprof(folder_ / "part").sum("inuse_space"), 2305);
  EXPECT_EQ(read_pprof(folder_ / "part").at("new_cell"), kept(1, 100));
  EXPECT_THAT(run({cli_path(), "top", file, "--skip", ""}), FailsWith(2, "--skip.*empty"));
}

TEST_F(HostSites, NestedContainersAndAJsonLibraryLeadToTheProgramsLine) {
  const std::string file = record({program("leaky_json")});
  EXPECT_THAT(first_row({"top", file}), HasSubstr("OrderHistory<>::record  " + line_with("leaky_json.cpp")));
  EXPECT_THAT(cli_json({"top", file}).at("sites").at(0).at("via").get<std::string>(), HasSubstr("nlohmann"));
  for (const std::string& line :
       lines_of(output_of({cli_path(), "top", file, "--cumulative", "--limit", "0"})))
    EXPECT_LT(line.size(), 300);
}

TEST_F(HostSites, ARustGlobalAllocatorIsSteppedOver) {
  for (const char* name : {"leaky_global_allocator", "leaky_global_allocator_unoptimised"}) {
    EXPECT_THAT(first_row({"top", record({program(name)})}),
                HasSubstr("remember_order  " + line_with("leaky_global_allocator.rs")));
  }
}

TEST_F(HostSites, APostgresExtensionIsNamedThroughPallocAndItsBackendByItsTitle) {
  const std::string bin = "/usr/lib/postgresql/15/bin/";
  const std::string extension = folder_.copy(program("leaky_extension.so"), "leaky.so");
  // PostgreSQL refuses to run as root.
  const Launch unprivileged{.directory = folder_.path(), .user = kNobody};
  ASSERT_EQ(chown(folder_.path().c_str(), kNobody, kNobody), 0);
  output_of({bin + "initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=shop", "data"},
            unprivileged);
  const Child server({bin + "postgres", "-D", "data", "-k", folder_.path(), "-p", "5432",
                      "--listen_addresses=", "--fsync=off", "--autovacuum=off", "--jit=off"},
                     unprivileged);
  ASSERT_TRUE(eventually([&] { return server.errors().find("ready to accept") != std::string::npos; }))
      << server.errors();
  const Daemon daemon({"--pid", server.id()});
  Child session({bin + "psql", "-h", folder_.path(), "-p", "5432", "-U", "shop", "-XAtq",
                 "--set=ON_ERROR_STOP=1", "postgres"});
  session.write_line("CREATE FUNCTION remember_plan() RETURNS bool LANGUAGE C AS '" + extension + "';");
  session.write_line("SELECT pg_backend_pid(), count(remember_plan()) FROM generate_series(1, 30000);");
  const std::string answer = session.read_line(), backend = answer.substr(0, answer.find('|'));

  EXPECT_THAT(first_row({"top", "--socket", daemon.socket()}),
              HasSubstr("remember_plan  " + line_with("leaky_extension.c")));
  EXPECT_THAT(daemon.status_of(backend).at("command_line").get<std::string>(),
              testing::StartsWith("postgres: shop postgres [local]"));
  // Without the extension, the pool's own functions are still not the site.
  const Json core = daemon.json({"top", "--skip", "leaky.so", "--focus", "remember_plan"}).at("sites").at(0);
  EXPECT_EQ(core.at("module"), "postgres");
  EXPECT_THAT(core.at("via").get<std::string>(), Not(HasSubstr("remember")));
  const Json stack =
      daemon.json({"top", "--by", "stack", "--focus", "remember_plan"}).at("sites").at(0).at("stack");
  EXPECT_EQ(stack.at(1).at("function"), "palloc");
  EXPECT_EQ(core.at("function"), stack.at(3).at("function"));
}

TEST_F(HostSites, AnNginxModuleIsNamedThroughItsPool) {
  write_file(folder_ / "nginx.conf",
             "load_module " + program("leaky_module.so") + "; daemon off; pid nginx.pid; events {}");
  Child server({"/usr/sbin/nginx", "-e", "stderr", "-p", folder_.path(), "-c", "nginx.conf"});
  ASSERT_EQ(server.read_line(), "up");
  const Daemon daemon({"--pid", server.id()});
  server.write_line("");
  ASSERT_EQ(server.read_line(), "done");
  EXPECT_THAT(first_row({"top", "--socket", daemon.socket()}),
              HasSubstr("note_visitor  " + line_with("leaky_module.c")));
  // A module that is installed beside nginx, or built into it, stands out only if the pool's functions are
  // wrappers.
  const Json stack = daemon.json({"top", "--by", "stack"}).at("sites").at(0).at("stack");
  ASSERT_EQ(stack.at(4).at("function"), "start_worker");
  EXPECT_EQ(daemon.json({"top", "--skip", "leaky_module.so"}).at("sites").at(0).at("function"),
            stack.at(5).at("function"));
}

TEST_F(HostSites, RedisGoesByTheNameThatStartedItAndItsDebugPackageIsNamed) {
  const Child server({"redis-server", "--port", "0", "--unixsocket", folder_ / "redis", "--dir",
                      folder_.path(), "--logfile", "/dev/stderr"});
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder_ / "redis"); }));
  ASSERT_EQ(std::filesystem::read_symlink("/proc/" + server.id() + "/exe").filename(), "redis-check-rdb");
  const Daemon daemon({"--pid", server.id()});
  output_of({"redis-cli", "-s", folder_ / "redis", "eval",
             "return redis.call('set', 'key', string.rep('x', 9999))", "0"});
  const std::string view = daemon.json({"top"}).dump();
  EXPECT_THAT(view, HasSubstr(R"("module":"redis-server")"));
  EXPECT_THAT(view, Not(HasSubstr("redis-check-rdb")));
  EXPECT_THAT(view, HasSubstr("missing for redis-server: install redis-tools-dbgsym"));
}

TEST_F(HostSites, AProcessKeepsItsOwnTitleAfterItHasEnded) {
  Child target({"perl", "-e", R"($| = 1; print "up\n";
      while (<STDIN>) { if (!fork) { $0 = "worker 7"; select undef, undef, undef, 0.6; exit } print wait, "\n" })"});
  ASSERT_EQ(target.read_line(), "up");
  const Daemon daemon({"--pid", target.id()});
  // No query comes while a worker runs, and a slow daemon gets another worker.
  EXPECT_TRUE(eventually([&] {
    target.write_line("");
    const int worker = std::stoi(target.read_line());
    return having(daemon.json({"tree"}).at("images"), "pid", worker).at(0).at("command_line") == "worker 7";
  }));
}

TEST_F(HostSites, APythonSiteIsTheUsersLineWithTheLibraryFunctionBesideIt) {
  std::filesystem::create_directories(folder_ / "site-packages/frames");
  write_file(folder_ / "site-packages/frames/__init__.py",
             "def _fill(n):\n    return bytes(n)\ndef read_csv(n):\n    return _fill(n)\n");
  write_file(folder_ / "app.py", "import base64, os, sys\nsys.path.append('" + folder_ / "site-packages" +
                                     "')\nimport frames\ntable = frames.read_csv(40_000_000)\ntext = "
                                     "base64.b64encode(bytes(15_000_000))\nos._exit(0)\n");
  const std::string text =
      table({"top", record({"/usr/bin/python3.11", "-S", folder_ / "app.py"}), "--limit", "2"});
  EXPECT_THAT(
      text,
      ContainsRegex("<module>  app.py:4  via frames.read_csv\n.*<module>  app.py:5  via base64.b64encode\n"));
}

}  // namespace
}  // namespace allocprof::test
