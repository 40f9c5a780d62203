// What profiling costs a real server that is attached to late, under load.
//
// A machine's speed drifts by more than the costs sought. So two copies of the server run at once on one
// core, each under its own steady load, and the scheduler gives them turns of a few milliseconds at most. One
// is profiled, and its processor time a request is compared with the other's over the same seconds.
#include <fmt/format.h>

#include <future>
#include <set>
#include <thread>

#include "base/clock.h"
#include "tests/bench/instruments.h"
#include "tests/bench/servers.h"
#include "tests/bench/stop_watcher.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using std::chrono::steady_clock;

// Long enough for connections to be made, caches to fill and Redis to have all its keys.
constexpr milliseconds kWarmUp{500};
constexpr seconds kFirstSpell{5};
constexpr int kSteadySeconds = 3;
// The budget allows a burst before it acts. This bounds the wait for that, since it may never act.
constexpr seconds kLongestBurst{20};

struct Work {
  double requests = 0;
  double milliseconds = 0;  // Of processor time.

  Work operator-(const Work& earlier) const {
    return {requests - earlier.requests, milliseconds - earlier.milliseconds};
  }
  double each() const { return milliseconds / requests; }
};

// What the two servers have done up to a moment, or between two.
struct Progress {
  Work plain;
  Work profiled;
  double elapsed_milliseconds = 0;

  Progress operator-(const Progress& earlier) const {
    const Progress spell{plain - earlier.plain, profiled - earlier.profiled,
                         elapsed_milliseconds - earlier.elapsed_milliseconds};
    // A few of the requests are the suite's own, which ask for the count.
    if (std::min(spell.plain.requests, spell.profiled.requests) < 10)
      throw std::runtime_error("the load stalled");
    return spell;
  }
  double ratio() const { return profiled.each() / plain.each(); }
  double percent_of_core(double used_milliseconds) const {
    return 100 * used_milliseconds / elapsed_milliseconds;
  }
  // What the profiled server took beyond what its requests would have taken the other.
  double added_percent() const {
    return percent_of_core(profiled.milliseconds - profiled.requests * plain.each());
  }
};

class Twins {
 public:
  explicit Twins(const ServerFactory& start) : plain_(start()), profiled_(start()) {
    plain_->start_load();
    profiled_->start_load();
    std::this_thread::sleep_for(kWarmUp);
  }

  std::string profiled_id() const { return profiled_->id(); }
  Progress progress() {
    return {work_of(*plain_), work_of(*profiled_), static_cast<double>(monotonic_nanos()) / kMillisecond};
  }

 private:
  static Work work_of(Server& server) { return {server.requests(), server.milliseconds_used()}; }

  std::unique_ptr<Server> plain_;
  std::unique_ptr<Server> profiled_;
};

// What `status` says of all the server's processes together.
struct Claim {
  explicit Claim(const Daemon& daemon) {
    const Json status = daemon.json({"status"});
    for (const Json& process : status.at("processes")) {
      overhead_percent += process.at("overhead_percent").get<double>();
      modes.insert(process.at("mode").get<std::string>());
      in_windows |= process.at("mode") == "windows" || process.at("coverage") < 0.9;
    }
  }

  double overhead_percent = 0;
  std::set<std::string> modes;
  bool in_windows = false;
};

// When the steady state is taken to begin.
enum class Settles { kAtOnce, kAfterFirstSpell, kInWindows };

// The noise of the method: the same measurement with no daemon.
Reading between_unprofiled(const ServerFactory& start) {
  Twins twins(start);
  const Progress before = twins.progress();
  std::this_thread::sleep_for(seconds(kSteadySeconds));
  const Progress spell = twins.progress() - before;
  return {spell.ratio(),
          fmt::format("{:.1f} us a request", 1000 * spell.plain.each()),
          {{"measured cost, % of a core", spell.added_percent()}}};
}

Reading cost_of(const ServerFactory& start, const Args& flags, Settles settles) {
  Twins twins(start);
  std::vector<Figure> details;
  const Progress unattached = twins.progress();
  const auto attach_time = steady_clock::now();
  Daemon daemon(Args{"--pid", twins.profiled_id()} + flags);
  if (settles != Settles::kAtOnce) {
    std::this_thread::sleep_until(attach_time + kFirstSpell);
    details.push_back({"in the first 5 s", (twins.progress() - unattached).ratio()});
  }
  while (settles == Settles::kInWindows && !Claim(daemon).in_windows &&
         steady_clock::now() < attach_time + kLongestBurst) {
    std::this_thread::sleep_for(milliseconds(250));
  }
  // `overhead_percent` looks back, so it needs a moment to forget the change.
  if (settles != Settles::kAfterFirstSpell) std::this_thread::sleep_for(seconds(1));

  const double daemon_before = processor_milliseconds(daemon.process().pid());
  const Progress before = twins.progress();
  double claimed = 0;
  std::set<std::string> modes;
  for (int second = 0; second < kSteadySeconds; ++second) {
    std::this_thread::sleep_for(seconds(1));
    Claim claim(daemon);
    claimed += claim.overhead_percent / kSteadySeconds;
    modes.merge(claim.modes);
  }
  const Progress spell = twins.progress() - before;
  const double daemon_used = processor_milliseconds(daemon.process().pid()) - daemon_before;
  details.push_back({"measured cost, % of a core", spell.added_percent()});
  details.push_back({"overhead_percent", claimed});
  details.push_back({"the server, % of a core", spell.percent_of_core(spell.profiled.milliseconds)});
  details.push_back({"the daemon, % of a core", spell.percent_of_core(daemon_used)});
  return {spell.ratio(), fmt::format("modes: {}", fmt::join(modes, ", ")), details};
}

// One server alone, so that it waits for no twin. The delays are those of a client that asks every
// millisecond.
Reading pause_of(const ServerFactory& start) {
  const std::unique_ptr<Server> server = start();
  server->start_load();
  std::this_thread::sleep_for(kWarmUp);
  const StopWatcher watcher(server->processes());
  // Asks for 1.5 s, and then for as long as `goes_on` holds.
  const auto longest_delay = [&](const std::function<bool()>& goes_on) {
    double longest = 0;
    for (const auto end = steady_clock::now() + milliseconds(1500); steady_clock::now() < end || goes_on();) {
      longest = std::max(longest, milliseconds_of([&] { server->requests(); }));
      std::this_thread::sleep_for(milliseconds(1));
    }
    return longest;
  };
  const double before = longest_delay([] { return false; });

  std::atomic<bool> placed = false;
  const auto deadline = steady_clock::now() + seconds(10);
  const auto is_pending = [&] { return !placed && steady_clock::now() < deadline; };
  auto attaching = std::async(std::launch::async, [&] { return longest_delay(is_pending); });
  const Daemon daemon({"--pid", server->id()});
  while (is_pending()) {
    std::this_thread::sleep_for(milliseconds(500));
    placed = reported_pause(daemon).has_value();
  }
  const double during = attaching.get();
  const std::optional<double> reported = reported_pause(daemon);
  if (!placed || !reported) throw std::runtime_error("the daemon placed no gate within 10 s");
  return {watcher.longest_milliseconds(),
          "",
          {{"as the daemon reports it", *reported},
           {"a client's longest wait", during},
           {"the same, before the attach", before}}};
}

// It is quiet at the attach, so the live heap has to survive the change from uprobes to the gate.
Reading redis_live_bytes() {
  Redis redis;
  const Daemon daemon({"--pid", redis.id()});
  const double before = redis.used_memory();
  redis.fill();
  const double growth = redis.used_memory() - before;
  const auto live = static_cast<double>(daemon.profile({"--size", "real"}).sum("inuse_space"));
  return {live / growth,
          fmt::format("modes: {}", fmt::join(Claim(daemon).modes, ", ")),
          {{"growth of used_memory, MiB", growth / (1 << 20)}}};
}

}  // namespace

void add_server_suites(Suites& suites) {
  const ServerFactory nginx = start_nginx;
  const ServerFactory redis = [] { return std::make_unique<Redis>(); };
  const ServerFactory postgres = [] { return start_postgres(1); };
  const ServerFactory postgres_8 = [] { return start_postgres(8); };
  const char* const unit = "times unprofiled";

  const auto costing = [](const std::string& name, const ServerFactory& start, const Args& flags,
                          Settles settles) {
    return Contender{name, [=] { return cost_of(start, flags, settles); }};
  };
  const auto noise = [](const ServerFactory& start) {
    return Contender{"no daemon", [=] { return between_unprofiled(start); }};
  };
  const auto add = [&](const std::string& name, const ServerFactory& start) {
    suites.push_back({"server-" + name,
                      unit,
                      {noise(start), costing("no flags", start, {}, Settles::kAfterFirstSpell),
                       costing("--no-fast", start, {"--no-fast"}, Settles::kInWindows),
                       costing("--no-fast --max-overhead off", start, {"--no-fast", "--max-overhead", "off"},
                               Settles::kAtOnce)}});
  };
  add("nginx", nginx);
  add("redis", redis);
  add("postgres", postgres);
  // The budget is each process's own, so a load that is spread over many is a case apart.
  suites.push_back({"server-postgres-8",
                    unit,
                    {noise(postgres_8), costing("no flags", postgres_8, {}, Settles::kAfterFirstSpell)}});

  const Args palloc{"--probe",
                    std::string(kPostgresFolder) +
                        "postgres: palloc(size), palloc0(size), repalloc(address, size), pfree(address)"};
  suites.push_back(
      {"server-palloc",
       unit,
       {costing("pgbench", postgres, palloc, Settles::kInWindows),
        costing("a heavy query", start_postgres_with_heavy_query, palloc, Settles::kInWindows)}});

  const auto pausing = [](const std::string& name, const ServerFactory& start) {
    return Contender{name, [=] { return pause_of(start); }};
  };
  suites.push_back({"server-pause",
                    "ms held by ptrace",
                    {pausing("nginx", nginx), pausing("redis", redis), pausing("postgres", postgres)}});
  suites.push_back({"server-live", "live bytes over growth", {{"redis", redis_live_bytes}}});
}

}  // namespace allocprof::test
