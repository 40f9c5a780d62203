#include "daemon/observe/gate_jobs.h"

#include <condition_variable>
#include <future>

#include "daemon/capture/attach_calls.h"

namespace allocprof::observe {
namespace {

// What the worker and the event thread share about one placement.
struct Progress {
  std::mutex mutex;
  std::condition_variable changed;
  int stops = 0;  // An attempt that fails late is followed by another.
  std::optional<Result<inject::PlacedGate>> outcome;
  bool is_reported = false;
};

}  // namespace

Result<GateJobs::ProbedFile> GateJobs::probe(Result<std::unique_ptr<inject::GateFile>> file) {
  if (!file) return fail(file.error());
  ProbedFile probed{std::move(*file), kernel_.attacher().new_handles()};
  const inject::GateLayout& layout = probed.file->layout();
  const std::vector<uint64_t> offsets{layout.freed, layout.resizing, layout.noticed, layout.allocated};
  const std::string path = capture::path_of_descriptor(probed.file->fd());
  const int program = kernel_.programs().gate_program();
  const bool in_one_link = kernel_.programs().has_sessions();
  for (const uint64_t offset : offsets) {
    auto link = in_one_link ? capture::link_uprobes(program, capture::kUprobeMulti, path, offsets, 0, 0)
                            : capture::link_perf_uprobe(program, path, offset, false, 0, 0);
    if (!link) return fail(link.error());
    probed.probes->descriptors.push_back(std::move(*link));
    if (in_one_link) break;
  }
  return probed;
}

Result<std::string> GateJobs::prepare_preload(inject::GateInterval interval) {
  auto probed = probe(inject::GateFile::create_on_disk(interval));
  if (!probed) return fail(probed.error());
  return preloaded_.emplace_back(std::move(*probed)).file->path();
}

void GateJobs::place(Pid pid, inject::GateInterval interval, PlaceCalls calls) {
  if (!placed_.file) {
    auto probed = probe(inject::GateFile::create_in_memory());
    if (!probed) return calls.on_done(fail(probed.error()));
    placed_ = std::move(*probed);
  }
  is_idle_ = false;
  const auto progress = std::make_shared<Progress>();
  const auto report = [this, progress, on_done = std::move(calls.on_done)] {
    if (std::exchange(progress->is_reported, true)) return;
    is_idle_ = true;
    on_done(*progress->outcome);
  };
  const auto while_stopped = [this, progress, report, live_blocks = std::move(calls.live_blocks)] {
    const auto blocks = std::make_shared<std::promise<std::vector<uint64_t>>>();
    auto answer = blocks->get_future();
    const int stop = [&] {
      const std::lock_guard lock(progress->mutex);
      progress->changed.notify_all();
      return ++progress->stops;
    }();
    post_([progress, report, live_blocks, blocks, stop] {
      blocks->set_value(live_blocks());
      // What is left of the job takes about a millisecond, and the ring must wait for its outcome.
      std::unique_lock lock(progress->mutex);
      progress->changed.wait(lock, [&] { return progress->outcome || progress->stops != stop; });
      const bool is_done = progress->outcome.has_value();
      lock.unlock();
      if (is_done) report();
    });
    return answer.get();
  };
  worker_.run([this, pid, interval, progress, report, while_stopped] {
    auto outcome = inject::place_gate(static_cast<pid_t>(pid), *placed_.file, {interval, while_stopped});
    {
      const std::lock_guard lock(progress->mutex);
      progress->outcome = std::move(outcome);
      progress->changed.notify_all();
    }
    post_(report);
  });
}

void GateJobs::remove(Pid pid, std::function<void(const Result<>&)> on_done) {
  is_idle_ = false;
  worker_.run([this, pid, done = std::move(on_done)] {
    post_([this, done, removed = inject::remove_gate(static_cast<pid_t>(pid), *placed_.file)] {
      is_idle_ = true;
      done(removed);
    });
  });
}

}  // namespace allocprof::observe
