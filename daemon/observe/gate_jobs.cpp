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
  int failed_attempts = 0;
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

inject::PauseOptions GateJobs::begin_job() {
  // The allowance bounds waiting, and the work that follows takes up to a few milliseconds more.
  constexpr std::chrono::milliseconds kAllowance{15};
  is_idle_ = false;
  return {kAllowance, [this](std::chrono::nanoseconds pause) {
            pause_nanos_ = std::max<uint64_t>(pause_nanos_, pause.count());
          }};
}

void GateJobs::place(Pid pid, inject::PlacementOptions options, PlaceCalls calls) {
  pause_nanos_ = 0;
  if (!placed_.file) {
    auto probed = probe(inject::GateFile::create_in_memory());
    if (!probed) return calls.on_done(fail(probed.error()));
    placed_ = std::move(*probed);
  }
  options.pause = begin_job();
  const auto progress = std::make_shared<Progress>();
  const auto report = [this, progress, on_done = std::move(calls.on_done)] {
    if (std::exchange(progress->is_reported, true)) return;
    is_idle_ = true;
    on_done(*progress->outcome);
  };
  options.on_retry = [progress] {
    const std::lock_guard lock(progress->mutex);
    progress->failed_attempts++;
    progress->changed.notify_all();
  };
  options.while_stopped = [this, progress, report, live_blocks = std::move(calls.live_blocks)] {
    const auto blocks = std::make_shared<std::promise<std::vector<uint64_t>>>();
    auto answer = blocks->get_future();
    post_([progress, report, live_blocks, blocks, attempt = progress->failed_attempts] {
      blocks->set_value(live_blocks());
      // What is left of the attempt takes a few milliseconds, and the ring must wait for its outcome.
      std::unique_lock lock(progress->mutex);
      progress->changed.wait(lock, [&] { return progress->outcome || progress->failed_attempts != attempt; });
      const bool is_done = progress->outcome.has_value();
      lock.unlock();
      if (is_done) report();
    });
    return answer.get();
  };
  worker_.run([this, pid, progress, report, how = std::move(options)] {
    auto outcome = inject::place_gate(static_cast<pid_t>(pid), *placed_.file, how);
    {
      const std::lock_guard lock(progress->mutex);
      progress->outcome = std::move(outcome);
      progress->changed.notify_all();
    }
    post_(report);
  });
}

void GateJobs::remove(Pid pid, std::function<void(const Result<>&)> on_done) {
  pause_nanos_ = 0;
  worker_.run([this, pid, pause = begin_job(), done = std::move(on_done)] {
    post_([this, done, removed = inject::remove_gate(static_cast<pid_t>(pid), *placed_.file, pause)] {
      is_idle_ = true;
      done(removed);
    });
  });
}

void GateJobs::enter_python(Pid pid, std::function<void(const Result<inject::PythonStatus>&)> on_done) {
  pause_nanos_ = 0;
  worker_.run([this, pid, file = &any_file(), pause = begin_job(), done = std::move(on_done)] {
    post_([this, done, status = inject::place_python_gate(static_cast<pid_t>(pid), *file, pause)] {
      is_idle_ = true;
      done(status);
    });
  });
}

}  // namespace allocprof::observe
