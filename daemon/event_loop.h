// The event thread. It owns the pipeline, reads the ring, and in between runs timers and the jobs that other
// threads post. A query only takes a snapshot here, and adds it up on its own thread, so that a slow client
// cannot make the ring overflow.
#pragma once

#include <thread>

#include "daemon/pipeline.h"

namespace allocprof {

class EventLoop {
 public:
  EventLoop(std::unique_ptr<capture::Kernel> kernel, std::optional<capture::Mechanism> mechanism,
            const RecorderOptions& options, std::function<void(const std::string&)> announce);
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();  // Detaches from every process.

  Mailbox& mailbox() { return mailbox_; }
  Pipeline& pipeline() { return pipeline_; }
  // Runs `job` once every file that was mapped before now has been examined, so that its gaps are known.
  template <class Job>
  auto query(Job job) {
    return mailbox_.call(job, [this, needed = std::optional<uint64_t>()]() mutable {
      if (!needed) needed = pipeline_.observer.catalog().requested();
      return pipeline_.observer.has_taken_in(*needed);
    });
  }
  // For a job that has added a rule.
  void note_targets() { has_had_targets_ = true; }
  // Becomes readable once there have been targets and none is left.
  int finished_descriptor() const { return finished_.get(); }

 private:
  void run(const std::stop_token& stop);
  void turn();
  bool run_jobs();
  void sleep_until(uint64_t time);
  Fd watch_sources(std::vector<int> descriptors);

  Mailbox mailbox_;
  Pipeline pipeline_;
  Fd sources_;
  Fd urgent_sources_;
  Fd finished_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::vector<Mailbox::Job> waiting_jobs_;
  uint64_t next_tick_ = 0;
  bool has_had_targets_ = false;
  std::jthread thread_;
};

}  // namespace allocprof
