// What profiling OCaml costs, and how near the default comes to --exact on a real program.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <thread>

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

// Each site's estimate, in % of what the program is known to allocate there, with its error bar. The reading
// is the worst error.
Suite bias_suite(const std::string& form) {
  using BytesPerTurn = std::map<std::string, double>;
  const auto measure = [form](const std::string& loop, int turns, const BytesPerTurn& sites) {
    return [=]() -> Reading {
      Job job({{program("ocaml_puppet." + form)}, fmt::format("{} {}", loop, turns)});
      const Daemon daemon({"--pid", job.process().id(), "--max-overhead", "off"});
      job.work();
      const Json top = daemon.json({"top", "--by", "function", "--limit", "1000"});
      std::map<std::string, Json> rows;
      for (const Json& row : top.at("sites")) rows[row.at("function")] = row;
      Reading reading;
      for (const auto& [function, bytes] : sites) {
        const Json& row = rows.at("Ocaml_puppet.make_" + function);
        const auto percent = [&, truth = bytes * turns](const char* key) {
          return 100 * row.at(key).get<double>() / truth;
        };
        reading.value = std::max(reading.value, std::abs(percent("alloc_bytes") - 100));
        reading.note +=
            fmt::format("{} {:.0f}±{:.0f} ", function, percent("alloc_bytes"), percent("alloc_bytes_error"));
      }
      return reading;
    };
  };
  const BytesPerTurn periodic = {{"tuple", 32},  {"option", 32}, {"wide", 80},
                                 {"string", 32}, {"floats", 48}, {"closure.add", 32}};
  return {"ocaml-bias-" + form,
          "% off, worst site",
          {{"periodic", measure("periodic", 40'000'000, periodic)},
           {"uneven",
            measure("uneven", 8000, {{"wide", 1024 * 80}, {"tuple", 1152 * 32}, {"option", 336 * 16}})}}};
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

// The compiler's own milliseconds, which take in the wait for its probes. With `flags`, it leaves out.pb.gz.
double compile(const std::string& form, int modules, const std::optional<Args>& flags,
               const TempDir& folder) {
  write_file(folder / "large.ml", large_source(modules));
  const Args wrapper =
      flags ? Args{cli_path(), "run", "-o", folder / "out.pb.gz"} + *flags + Args{"--"} : Args{};
  const std::string timed = fmt::format("TIMEFORMAT=%R; {{ time ocamlc.{} -c large.ml; }} 2>seconds", form);
  Child compiler(wrapper + Args{"bash", "-c", timed}, {.directory = folder.path()});
  // Probing every allocation outlasts the patience of finish().
  while (compiler.running()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  if (compiler.finish().status != 0) throw std::runtime_error("the compile failed: " + compiler.errors());
  return 1000 * std::stod(contents(folder / "seconds"));
}

Suite compile_suite(const std::string& form, int modules, bool with_exact) {
  const auto measure = [=](const std::optional<Args>& flags) {
    return [=]() -> Reading { return {compile(form, modules, flags, TempDir())}; };
  };
  Suite suite{fmt::format("ocaml-compile-{}-{}", modules, form),
              "ms",
              {{kNative, measure(std::nullopt)}, {"default", measure(Args{})}}};
  if (with_exact) suite.contenders.push_back({"exact", measure(Args{"--exact"})});
  return suite;
}

using LiveSites = std::vector<std::pair<std::string, double>>;  // Largest first.

LiveSites live_sites(const std::string& form, int modules, const Args& flags) {
  const TempDir folder;
  compile(form, modules, flags, folder);
  LiveSites sites;
  const Json top = cli_json({"top", folder / "out.pb.gz", "--limit", "100000"});
  for (const Json& site : top.at("sites")) {
    sites.emplace_back(site.at("function").dump() + site.at("file").dump() + site.at("line").dump(),
                       site.at("live_bytes").get<double>());
  }
  return sites;
}

// The compiler allocates the same in each run, so one run with `reference_flags` serves every round.
Suite sites_suite(const std::string& form, int modules, const Args& reference_flags) {
  const auto measure = [=, reference = std::make_shared<LiveSites>()]() -> Reading {
    if (reference->empty()) *reference = live_sites(form, modules, reference_flags);
    const LiveSites sites = live_sites(form, modules, {});
    std::map<std::string, double> found(sites.begin(), sites.end());
    Reading reading{0, "% of the reference:"};
    for (const auto& [site, bytes] : std::span(*reference).first(std::min<size_t>(reference->size(), 10))) {
      const double percent = 100 * found[site] / bytes;
      reading.value = std::max(reading.value, std::abs(percent - 100));
      reading.note += fmt::format(" {:.0f}", percent);
    }
    return reading;
  };
  return {fmt::format("ocaml-sites-{}-{}", modules, form), "% off, worst of ten", {{"default", measure}}};
}

}  // namespace

void add_ocaml_suites(Suites& suites) {
  constexpr int kSmall = 300, kLarge = 3000;  // Modules of six lines.
  for (const char* form : {"byte", "opt"}) {
    suites.push_back(loop_suite(form));
    suites.push_back(bias_suite(form));
    suites.push_back(compile_suite(form, kSmall, true));
    suites.push_back(compile_suite(form, kLarge, false));
    suites.push_back(sites_suite(form, kSmall, {"--exact"}));
    // This probes every allocation too, and is within about 4% for such sites, in a fraction of the time.
    suites.push_back(sites_suite(form, kLarge, {"--sample", "4k"}));
  }
}

}  // namespace allocprof::test
