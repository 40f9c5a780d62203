// What profiling OCaml costs, and how near the default comes to --exact on a real program.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "tests/bench/instruments.h"

namespace allocprof::test {
namespace {

Suite loop_suite(const std::string& form) {
  constexpr int kBlocksPerTurn = 7;
  const auto measure = [form](int turns, const Args& flags) {
    return [=]() -> Reading {
      Job job({{program("ocaml_puppet." + form)}, fmt::format("periodic {}", turns)});
      const auto work = [&] { return job.work() * 1e6 / turns / kBlocksPerTurn; };
      if (flags.empty()) return {work()};
      Daemon daemon(Args{"--pid", job.process().id()} + flags);
      return observed_by(daemon, work);
    };
  };
  const auto empty_trap = []() -> Reading {
    Job job({{program("churn")}, "1 200"});
    const Fd probe = empty_uprobe(job.process().pid());
    return {job.work()};
  };
  return {"ocaml-loop-" + form,
          "ns an allocation",
          {{kNative, measure(2'000'000, {})},
           {kFloor, empty_trap},
           {"exact", measure(30'000, {"--exact"})},
           {"default", measure(20'000'000, {"--max-overhead", "off"})}}};
}

std::string large_source(int modules) {
  std::string source;
  for (int number = 0; number < modules; number++) {
    source += fmt::format(
        "module M{0} = struct\n"
        "  type t = Leaf of int | Named of string * t | Pair of t * t\n"
        "  let rec size = function Leaf n -> n + {0} | Named (_, t) -> size t | Pair (a, b) -> size a + size "
        "b\n"
        "  let build names = List.fold_left (fun t name -> Pair (Named (name, t), Leaf {0})) (Leaf 0) names\n"
        "  let show t = Printf.sprintf \"%d of {0}\" (size t)\n"
        "end\n",
        number);
  }
  return source;
}

using LiveSites = std::map<std::string, double>;

// Largest first.
std::vector<std::pair<std::string, double>> live_sites(const std::string& file) {
  std::vector<std::pair<std::string, double>> sites;
  const Json top = cli_json({"top", file, "--limit", "100000"});
  for (const Json& site : top.at("sites")) {
    sites.emplace_back(site.at("function").dump() + site.at("file").dump() + site.at("line").dump(),
                       site.at("live_bytes").get<double>());
  }
  return sites;
}

// The exact run comes first in each round, and the default is compared with it.
Suite compile_suite(const std::string& form) {
  const auto exact = std::make_shared<std::vector<std::pair<std::string, double>>>();
  const auto compile = [=](const std::optional<Args>& flags) {
    return [=]() -> Reading {
      const TempDir folder;
      write_file(folder / "large.ml", large_source(300));
      const Args wrapper =
          flags ? Args{cli_path(), "run", "-o", folder / "out.pb.gz"} + *flags + Args{"--"} : Args{};
      const double elapsed = milliseconds_of([&] {
        output_of(wrapper + Args{"ocamlc." + form, "-c", "large.ml"}, {.directory = folder.path()});
      });
      if (!flags) return {elapsed};
      const auto sites = live_sites(folder / "out.pb.gz");
      if (!flags->empty()) *exact = sites;
      const LiveSites found(sites.begin(), sites.end());
      std::string note = flags->empty() ? "ten largest, % of exact:" : "ten largest, KB:";
      for (size_t rank = 0; rank < std::min<size_t>(exact->size(), 10); rank++) {
        const auto& [site, bytes] = (*exact)[rank];
        const double seen = found.contains(site) ? found.at(site) : 0;
        note += fmt::format(" {:.0f}", flags->empty() ? 100 * seen / bytes : bytes / 1000);
      }
      return {elapsed, note};
    };
  };
  return {
      "ocaml-compile-" + form,
      "ms",
      {{kNative, compile(std::nullopt)}, {"exact", compile(Args{"--exact"})}, {"default", compile(Args{})}},
      3};
}

}  // namespace

void add_ocaml_suites(Suites& suites) {
  for (const char* form : {"byte", "opt"}) {
    suites.push_back(loop_suite(form));
    suites.push_back(compile_suite(form));
  }
}

}  // namespace allocprof::test
