// Names frames on a thread of its own, in the order that they come. Reading debug information can take
// seconds, and the event thread cannot wait that long without losing events.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "daemon/stacks/downloader.h"
#include "daemon/stacks/module_namer.h"

namespace allocprof::stacks {

class Namer {
 public:
  explicit Namer(Stacks::Options options);
  ~Namer();

  // Call it from one thread only. It never waits for naming.
  void submit(NewFrames frames);
  Names names();

 private:
  using Job = std::function<void(NamedFrames&)>;

  void enqueue(Job job);
  void run();
  std::optional<Job> next_job();
  void publish(NamedFrames named);
  bool start_download(const process::Module& module);

  const Stacks::Options options_;
  Cancellation cancellation_;

  // Only the naming thread uses these two.
  NameClient client_{options_, cancellation_};
  ModuleNamer modules_{client_, [this](const process::Module& module) { return start_download(module); }};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  uint64_t jobs_queued_ = 0;
  uint64_t jobs_done_ = 0;
  size_t downloads_running_ = 0;
  std::chrono::steady_clock::time_point download_wait_ends_;
  bool stopping_ = false;

  std::mutex names_mutex_;  // A second lock, so that copying the names never holds up submit().
  Names names_;

  std::optional<Downloader> downloader_;
  std::thread thread_;
};

}  // namespace allocprof::stacks
