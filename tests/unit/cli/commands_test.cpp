// The allocprof program, on a saved file and on a daemon with a fake backend.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "daemon/serve/socket_server.h"
#include "profile/formats/profile_file.h"
#include "tests/system/support/terminal.h"
#include "tests/unit/daemon/serve/fake_backend.h"

namespace allocprof::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Commands : public testing::Test {
 protected:
  Commands() {
    isolate_environment();
    write_file(file_, profile::encode_pprof(shop_profile()).value());
    serve(backend_);
  }
  void serve(serve::Backend& backend) {
    server_.reset();
    server_ = serve::SocketServer::listen(socket_).value();
    server_->start(backend);
  }
  Args cli(const Args& args) const { return Args{cli_path(), "--socket", socket_} + args; }
  nlohmann::json json(const Args& args) const {
    return nlohmann::json::parse(output_of(cli(args + Args{"--json"})));
  }
  void expect_error(const Args& args, int status, const std::string& words) const {
    const Outcome outcome = run(cli(args));
    EXPECT_EQ(outcome.status, status) << outcome;
    EXPECT_THAT(lines_of(outcome.err), testing::ElementsAre(HasSubstr(words)));
    EXPECT_EQ(outcome.out, "");
  }

  TempDir folder_;
  std::string file_ = folder_ / "shop.pb.gz";
  std::string socket_ = folder_ / "sock";
  FakeBackend backend_;
  FakeBackend whole_machine_{true};
  std::unique_ptr<serve::SocketServer> server_;
};

TEST_F(Commands, TopPrintsATableOrJson) {
  EXPECT_THAT(output_of(cli({"top"})),
              ContainsRegex("1.00 MiB +256 +1.17 MiB +300 +cache_insert  shop.c:70"));
  const auto top = json({"top", file_, "--sort", "ALLOC-COUNT", "--limit", "1"});
  EXPECT_EQ(top["exact"], true);
  EXPECT_EQ(top["lost_events"], 0);
  ASSERT_EQ(top["sites"].size(), 1);
  const nlohmann::json expected = {
      {"function", "parse_request"}, {"file", "/src/shop.c"}, {"line", 40},           {"live_bytes", 320},
      {"live_objects", 5},           {"alloc_bytes", 64320},  {"alloc_objects", 1005}};
  for (const auto& field : expected.items())
    EXPECT_EQ(top["sites"][0][field.key()], field.value()) << field.key();
}

TEST_F(Commands, EndedProcessesAreLiveInAFileButNotInTheDaemon) {
  EXPECT_EQ(json({"top", file_})["total"]["live_bytes"], 1312040);
  EXPECT_EQ(json({"top"})["total"]["live_bytes"], 1049896);
  output_of(cli({"export", "-o", folder_ / "now.pb.gz"}));
  EXPECT_EQ(json({"top", folder_ / "now.pb.gz"})["total"]["live_bytes"], 1049896);
}

TEST_F(Commands, TreeShowsLineage) {
  EXPECT_THAT(output_of(cli({"tree", file_})),
              ContainsRegex("102 +256 KiB +256 KiB +256 KiB +2.0s +exit 3 +`-gzip -v"));
  const auto images = json({"tree", file_})["images"];
  ASSERT_EQ(images.size(), 4);
  EXPECT_TRUE(images[0]["end"].is_null());
  EXPECT_EQ(images[1]["live_bytes"], 1049896);
  EXPECT_EQ(images[2]["end"], "exec");
  EXPECT_EQ(images[3]["origin"], "exec");
  EXPECT_EQ(images[3]["parent"], 3);
}

TEST_F(Commands, GoToolPprofReadsAnExport) {
  const auto pprof = [&](const Args& args) {
    return output_of(Args{"go", "tool", "pprof", "-unit=B"} + args,
                     {.environment = {"HOME=" + folder_.path()}});
  };
  EXPECT_THAT(pprof({"-top", file_}), ContainsRegex("of 1312040B total.* 1048576B [^\n]* cache_insert"));
  EXPECT_THAT(pprof({"-top", "-sample_index=alloc_space", "-tagfocus=comm=gzip", file_}),
              HasSubstr("for 262144B"));
  pprof({"-proto", "-output=" + folder_ / "rewritten", file_});
  EXPECT_EQ(json({"top", folder_ / "rewritten"})["total"]["alloc_bytes"], 1556264);
}

TEST_F(Commands, RealSizesAreRefusedWhereAFileHasNone) {
  const std::string rewritten = folder_ / "rewritten", again = folder_ / "again.pb.gz";
  output_of({"go", "tool", "pprof", "-proto", "-output=" + rewritten, file_},
            {.environment = {"HOME=" + folder_.path()}});
  output_of(cli({"export", rewritten, "-o", again}));
  for (const std::string& file : {rewritten, again}) {
    expect_error({"top", file, "--size", "real"}, 1, "no real sizes");
    expect_error({"export", file, "--size", "real", "-o", "-"}, 1, "no real sizes");
    expect_error({"export", file_, "--base", file, "--size", "real", "-o", folder_ / "a.html"}, 1,
                 "no real sizes");
    expect_error({"diff", file_, file, "--size", "real"}, 1, file + ": this profile has no real sizes");
    EXPECT_EQ(json({"top", file, "--size", "requested"})["total"]["live_bytes"], 1312040);
  }
  EXPECT_EQ(json({"top", file_, "--size", "real"})["total"]["live_bytes"], 1312040);
}

TEST_F(Commands, ExportFollowsTheExtension) {
  output_of(cli({"export", file_, "--pid", "100", "-o", folder_ / "a.folded"}));
  EXPECT_EQ(contents(folder_ / "a.folded"), "main;load_config;xmalloc 1000\n");
  EXPECT_EQ(output_of(cli({"export", "--pid", "100", "--format", "folded", "-o", "-"})),
            contents(folder_ / "a.folded"));
}

TEST_F(Commands, AnExtensionMatchesInAnyCase) {
  for (const auto& [name, words] : {std::pair{"a.Folded", "main;load_config;xmalloc 1000\n"},
                                    {"A.HTML", "<script"},
                                    {"a.SpeedScope.JSON", "speedscope.app"}}) {
    output_of(cli({"export", file_, "-o", folder_ / name}));
    EXPECT_THAT(contents(folder_ / name), HasSubstr(words)) << name;
  }
}

TEST_F(Commands, AttachPassesItsFlagsOn) {
  EXPECT_EQ(output_of(cli({"attach", "--pid", "5,6", "--pid", "7 8", "--name", "[a,b]", "--sample", "512K",
                           "--no-fast", "--max-overhead", "2.5%", "--duration", "1h30m"})),
            "attached to processes 5, 6, 7, 8\n");
  const wire::AttachRequest request = backend_.attached();
  EXPECT_THAT(request.targets().names(), testing::ElementsAre("[a,b]"));
  EXPECT_EQ(request.capture().sample_bytes(), 524288);
  EXPECT_TRUE(request.capture().has_fast() && !request.capture().fast());
  EXPECT_EQ(request.capture().max_overhead_percent(), 2.5);
  EXPECT_EQ(request.capture().duration_seconds(), 5400);
  EXPECT_EQ(json({"status"})["processes"][0]["allocators"][0], "glibc");
}

TEST_F(Commands, WrongUsageIsOneLineAndStatus2) {
  expect_error({"attach"}, 2, "--pid, --name");
  expect_error({"attach", "--pid", "x"}, 2, "'x' is not a process id");
  expect_error({"attach", "--pid", "1", "--sample", "lots"}, 2, "not a size");
  expect_error({"attach", "--pid", "1", "--sample", "1k", "--exact"}, 2, "excludes");
  expect_error({"attach", "--pid", "1", "--max-overhead", "5", "--exact"}, 2, "excludes");
  expect_error({"attach", "--pid", "1", "--fast", "--no-fast"}, 2, "excludes");
  expect_error({"top", "--sort", "size"}, 2, "live, live-count");
  expect_error({"top", "--limit", "-1"}, 2, "--limit");
  expect_error({"export"}, 2, "--output");
  expect_error({"run"}, 2, "name a command");
  expect_error({"run", "--exakt", "--", "true"}, 2, "--exakt");
  expect_error({"frob\x1b"}, 2, R"(frob\x1b)");
}

TEST_F(Commands, AMistypedCommandIsNamedWithTheNearestOne) {
  for (const auto& [typed, meant] : {std::pair{"tpo", "top"},
                                     {"leak", "leaks"},
                                     {"exprot", "export"},
                                     {"STATUS", "status"},
                                     {"doc", "doctor"},
                                     {"dettach", "detach"},
                                     {"atach", "attach"}}) {
    expect_error({typed, "--pid", "1", "file"}, 2,
                 std::string("'") + typed + "' is not a command; did you mean '" + meant + "'?");
  }
  expect_error({"tpo", "--help"}, 2, "did you mean 'top'?");
  expect_error({"help"}, 2, "did you mean --help?");
  expect_error({"frobnicate"}, 2, "'frobnicate' is not a command; use one of run, top,");
  expect_error({"--pid", "1", "top"}, 2, "--pid belongs to a command");
}

TEST_F(Commands, AMistypedFlagIsNamedWithTheNearestOne) {
  expect_error({"top", "--srot", "alloc", "a", "b"}, 2, "there is no flag --srot; did you mean --sort?");
  expect_error({"top", "-json"}, 2, "did you mean --json?");
  expect_error({"attach", "--pid", "1", "--nofast"}, 2, "did you mean --no-fast?");
  expect_error({"run", "--sampel=1k", "--", "true"}, 2, "there is no flag --sampel; did you mean --sample?");
  // The missing --output is only the result of the slip.
  expect_error({"export", "--ouput", "a"}, 2, "did you mean --output?");
  expect_error({"status", "--frobnicate"}, 2,
               "there is no flag --frobnicate (see 'allocprof status --help')");
  expect_error({"top", "first", "second", "third"}, 2, "unexpected argument 'second' (");
}

TEST_F(Commands, AttachLeavesTheGateToTheDaemonUnlessTold) {
  output_of(cli({"attach", "--pid", "5"}));
  EXPECT_FALSE(backend_.attached().capture().has_fast());
}

TEST_F(Commands, FailureIsOneLineAndStatus1) {
  expect_error({"top", "--pid", "9"}, 1, "process 9 is not in this profile");
  expect_error({"top", folder_ / "absent"}, 1, "No such file");
  expect_error({"export", "-o", folder_ / "absent/out"}, 1, "create its folder");
  expect_error({"detach"}, 1, "nothing to detach");
  server_.reset();
  expect_error({"status"}, 1, "sudo allocprofd");
}

TEST_F(Commands, TopBrowsesAFileOnATerminal) {
  const Terminal terminal(cli({"top", file_}));
  terminal.await("256 KiB[^\n]*deflate_init");
  terminal.press({"/", "config", "Enter", "Enter"});
  terminal.await("> load_config.*xmalloc.*main");
  terminal.resize(30, 8);
  terminal.await("Enlarge");
  terminal.resize(120, 30);
  terminal.await("ALLOCS");
  terminal.press({"e", "C-u", "saved.folded", "Enter"});
  terminal.await("Wrote saved.folded");
  EXPECT_THAT(contents(terminal.folder() / "saved.folded"), HasSubstr("main;deflate_init 262144\n"));
  terminal.press({"q"});
  EXPECT_THAT(terminal.await("exit status 0"), Not(HasSubstr("q quit")));
}

TEST_F(Commands, TopOutlivesItsDaemon) {
  const Terminal terminal(cli({"top"}));
  terminal.await("cache_insert");
  server_.reset();
  EXPECT_THAT(terminal.await("DISCONNECTED.*retrying"), HasSubstr("cache_insert"));
  serve(backend_);
  EXPECT_TRUE(eventually([&] { return terminal.screen().find("DISCONNECTED") == std::string::npos; }));
  terminal.press({"C-c"});
  terminal.await("exit status 0");
}

TEST_F(Commands, TopOfAWholeMachineOpensOnProcesses) {
  serve(whole_machine_);
  const Terminal terminal(cli({"top"}));
  terminal.await("by process, sorted by growth.*glibc[^\n]*worker");
  terminal.press({"Enter"});
  terminal.await("> worker \\(101\\).*cache_insert");
}

}  // namespace
}  // namespace allocprof::test
