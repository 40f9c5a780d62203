// Keeps the past for `--at TIME` and `--at oom`: periodic snapshots, and the last profile of each process
// that the OOM killer ended. Trouble is mostly noticed after it has passed, and often after the process has
// gone.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "daemon/serve/backend.h"
#include "daemon/serve/caller.h"
#include "daemon/serve/snapshot_folder.h"
#include "proto/requests.pb.h"

namespace allocprof::serve {

struct HistoryOptions {
  std::string folder;  // Empty: no snapshots, and OOM kills are kept in memory alone.
  double interval_seconds = 60;
  Retention retention;
  bool can_be_asked = true;  // False for a private daemon, whose log should not say how to ask it.
};

class History {
 public:
  using Warn = std::function<void(const std::string&)>;
  using SharedProfile = std::shared_ptr<const profile::Profile>;

  // `oom_kills` is an eventfd that counts up when the backend has seen one.
  static Result<std::unique_ptr<History>> start(const HistoryOptions& options, Backend& backend,
                                                int oom_kills, Warn warn);
  // Takes a last snapshot.
  ~History();

  // Returns the profile of a TIME or an OOM kill. Kills that `caller` may not see are passed over, but the
  // profile is not cut down to the caller's part. Any thread may call.
  Result<SharedProfile> at(const wire::Moment& moment, const Caller& caller);

 private:
  History(Backend& backend, int oom_kills, Warn warn);
  void run(double interval_seconds);
  void take_snapshot();
  void save_oom_kills();
  void save_oom_kill(const profile::Profile& profile, const wire::Image& image);
  Result<SharedProfile> snapshot_at(int64_t unix_nanos);
  Result<SharedProfile> oom_kill_of(const wire::Selection& subject, const Caller& caller);
  Result<SharedProfile> load(const SavedProfile& saved);

  Backend& backend_;
  int oom_kills_;
  Warn warn_;
  Fd stop_;
  std::optional<SnapshotFolder> folder_;
  bool can_be_asked_ = true;
  uint64_t saved_ends_ = 0;  // Status::ended_images at the last snapshot.
  bool is_failing_ = false;

  std::mutex kills_mutex_;
  std::set<uint32_t> saved_kills_;                              // Images.
  std::deque<std::pair<SavedProfile, std::string>> unwritten_;  // Kills that are in no file, oldest first.

  std::mutex loaded_mutex_;
  std::string loaded_name_;
  std::weak_ptr<const profile::Profile> loaded_;
  std::thread thread_;
};

}  // namespace allocprof::serve
