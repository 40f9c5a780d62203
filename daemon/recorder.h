// What the servers and `main` see of the daemon: it turns their requests into jobs for the event thread, and
// builds the answers on their own threads.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "daemon/serve/backend.h"

namespace allocprof {

class EventLoop;
class ProfileBuilder;
namespace inspect {
struct Records;
}

struct RecorderOptions {
  std::string mechanism = "auto";
  size_t ring_bytes = size_t{16} << 20;
  size_t max_live_blocks = size_t{1} << 24;
  std::vector<std::string> only_files;
  std::vector<std::string> profiles;  // Empty for the usual ones.
};

class Recorder final : public serve::Backend {
 public:
  // Call before any thread starts.
  static Result<std::unique_ptr<Recorder>> start(const RecorderOptions& options);
  ~Recorder() override;  // Removes every probe.

  Result<profile::Profile> profile(const serve::ProfileNeeds& needs) override;
  serve::History* history() override { return history_; }
  Result<wire::Status> status() override;
  Result<wire::Explanation> explain(uint32_t named) override;
  Result<wire::LiveBlocks> live_blocks(const wire::LiveBlocksRequest& request) override;
  Result<wire::AttachReply> attach(const wire::AttachRequest& request) override;
  Result<wire::DetachReply> detach(const wire::DetachRequest& request) override;

  // Attaches as these ask, and lets go of what only the rules given before asked for.
  Result<wire::AttachReply> set_rules(const std::vector<wire::AttachRequest>& rules);
  // For what later calls of attach() leave unsaid.
  void set_capture_defaults(const wire::CaptureSettings& defaults);
  // Takes the lines that say what was done to a process, beginning with those so far.
  void set_log(std::function<void(const std::string&)> log);
  // Returns once the event thread has come round its loop.
  Result<> wait_for_a_turn();
  // Becomes readable once there have been targets and none is left.
  int finished_descriptor() const;
  // An eventfd that counts OOM kills of targets.
  int oom_descriptor() const;
  // Before any server starts.
  void set_history(serve::History* history) { history_ = history; }

 private:
  Recorder();
  Result<inspect::Records> records_of(uint32_t named);
  void announce(const std::string& line);

  std::unique_ptr<ProfileBuilder> builder_;
  const int64_t started_at_;
  serve::History* history_ = nullptr;
  std::mutex mutex_;  // For the next three.
  wire::CaptureSettings capture_defaults_;
  std::function<void(const std::string&)> log_;
  std::vector<std::string> unlogged_;
  std::unique_ptr<EventLoop> loop_;  // Last, so that it stops first.
};

}  // namespace allocprof
