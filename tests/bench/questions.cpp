// What queries cost: how soon leaks, diff and --at peak answer, whether a query about one process pays for
// the others, and how much memory exports take.
#include <fmt/core.h>
#include <sys/resource.h>

#include <future>
#include <list>

#include "tests/bench/instruments.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

// One capture serves every contender of a suite.
class ManyStacks {
 public:
  explicit ManyStacks(int stacks, const std::string& ring_size = "512m")
      : job_({{program("many_stacks")}, std::to_string(stacks)}),
        daemon_({"--pid", job_.process().id(), "--no-children", "--exact", "--ring-size", ring_size}) {
    job_.work();
    if (daemon_.json({"top"}).at("total").at("live_objects") < stacks)
      throw std::runtime_error("events were lost");
    daemon_.answer({"export", "-o", folder_ / "heap"});
  }

  Reading time(Args query) const {
    std::ranges::replace(query, std::string("FILE"), folder_ / "heap");
    return {milliseconds_of([&] { daemon_.answer(query); })};
  }

  // Returns the most that the daemon had resident, in MiB, while it answered that many exports at once.
  Reading peak_of_exports(int count) {
    const std::string process = "/proc/" + daemon_.process().id();
    write_file(process + "/clear_refs", "5");  // This resets VmHWM.
    const double before = resident_mib(daemon_.process().pid());
    const double elapsed = milliseconds_of([&] {
      std::vector<std::future<std::string>> exports;
      exports.reserve(count);
      for (int at = 0; at < count; at++) {
        exports.push_back(std::async(std::launch::async, [this, at] {
          return daemon_.answer({"export", "-o", folder_ / std::to_string(at)});
        }));
      }
      for (auto& one : exports) one.get();
    });
    const std::string status = contents(process + "/status"), key = "VmHWM:";
    return {std::stod(status.substr(status.find(key) + key.size())) / 1024,
            fmt::format("{:.0f} MiB before; {:.0f} ms for all", before, elapsed)};
  }

 private:
  TempDir folder_;
  Job job_;
  Daemon daemon_;
};

// One daemon with many processes, each of which has allocated from the same few hundred stacks.
class ManyProcesses {
 public:
  explicit ManyProcesses(int count) {
    // Every hit pays for each process that has probes of its own on the file, so more would take minutes.
    constexpr int kStacks = 200;
    std::string pids;
    for (int at = 0; at < count; at++) {
      Job& job = jobs_.emplace_back(Workload{{program("many_stacks")}, std::to_string(kStacks)});
      pids += (pids.empty() ? "" : ",") + job.process().id();
    }
    daemon_.emplace(Args{"--pid", pids, "--no-children", "--exact"});
    for (Job& job : jobs_) job.work();
    if (daemon_->json({"top"}).at("total").at("live_objects") < count * kStacks)
      throw std::runtime_error("events were lost");
  }

  // The processor time of client and daemon together, which other load on the machine hardly changes.
  Reading cost_of_top() {
    constexpr int kQueries = 50;
    const auto clients = [] {
      rusage usage{};
      getrusage(RUSAGE_CHILDREN, &usage);
      return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e3 +
             static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e3;
    };
    const double clients_before = clients(), daemon_before = processor_milliseconds(daemon_->process().pid());
    const double elapsed = milliseconds_of([&] {
      for (int at = 0; at < kQueries; at++) daemon_->answer({"top", "--pid", jobs_.front().process().id()});
    });
    const double in_daemon = processor_milliseconds(daemon_->process().pid()) - daemon_before;
    return {(clients() - clients_before + in_daemon) / kQueries,
            fmt::format("{:.2f} ms of it in the daemon; {:.2f} ms by the clock", in_daemon / kQueries,
                        elapsed / kQueries)};
  }

 private:
  std::list<Job> jobs_;
  std::optional<Daemon> daemon_;
};

Suite one_process_suite() {
  Suite suite{"top-one-process", "ms of processor time"};
  for (const int count : {1, 500}) {
    const auto capture = std::make_shared<std::optional<ManyProcesses>>();
    suite.contenders.push_back({count == 1 ? "alone" : "among 500", [=] {
                                  return (*capture ? **capture : capture->emplace(count)).cost_of_top();
                                }});
  }
  return suite;
}

Suite export_memory_suite() {
  Suite suite{.name = "export-memory", .unit = "MiB resident, at most", .max_rounds = 2};
  const auto capture = std::make_shared<std::optional<ManyStacks>>();
  for (const int count : {1, 3}) {
    suite.contenders.push_back(
        {fmt::format("{} at once, 1M stacks", count), [=] {
           return (*capture ? **capture : capture->emplace(1'000'000, "128m")).peak_of_exports(count);
         }});
  }
  return suite;
}

}  // namespace

void add_question_suites(Suites& suites) {
  suites.push_back(one_process_suite());
  suites.push_back(export_memory_suite());
  for (const int stacks : {100'000, 1'000'000}) {
    Suite suite{"questions-" + std::to_string(stacks), "ms"};
    const auto capture = std::make_shared<std::optional<ManyStacks>>();
    for (const Args& query : std::vector<Args>{{"top"},
                                               {"top", "--cumulative"},
                                               {"top", "--focus", "left", "--skip", "right"},
                                               {"top", "FILE"},
                                               {"leaks"},
                                               {"leaks", "--by", "stack"},
                                               {"leaks", "FILE"},
                                               {"diff", "peak", "now"},
                                               {"diff", "FILE", "FILE"},
                                               {"diff", "FILE", "FILE", "--by", "stack"}}) {
      std::string name;
      for (const std::string& word : query) name += (name.empty() ? "" : " ") + word;
      suite.contenders.push_back(
          {name, [=] { return (*capture ? **capture : capture->emplace(stacks)).time(query); }});
    }
    suites.push_back(std::move(suite));
  }
}

}  // namespace allocprof::test
