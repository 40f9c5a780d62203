// The folder of `--state-dir`, where the history is kept. Snapshots are plain pprof files named by their
// time, so that any tool can open one. They are thinned with age and bounded in size, so the folder needs no
// care.
#pragma once

#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::serve {

struct SavedProfile {
  int64_t unix_nanos = 0;  // Whole milliseconds.
  uint32_t oom_pid = 0;    // 0 for a periodic snapshot.
  uint64_t bytes = 0;

  std::string name() const;
};

struct Retention {
  uint64_t max_bytes = uint64_t{1} << 30;
  double max_seconds = 7 * 86400;
};

// Returns which of `saved`, which is oldest first, to delete. Snapshots thin to one in about a sixteenth of
// their age. When room is short they go before OOM kills do, and the newest file always stays.
std::vector<SavedProfile> choose_expired(const std::vector<SavedProfile>& saved, const Retention& retention,
                                         int64_t now_unix_nanos);

class SnapshotFolder {
 public:
  // Creates it if need be, keeps other daemons out, and deletes drafts that a killed one left.
  static Result<SnapshotFolder> open(const std::string& path, const Retention& retention);

  // Oldest first. Other files in the folder are neither listed nor ever deleted.
  std::vector<SavedProfile> list() const;
  std::string path_of(const SavedProfile& saved) const { return path_ + "/" + saved.name(); }
  // Writes the file whole or not at all, and only then deletes those that have expired.
  Result<> save(const SavedProfile& saved, std::string_view contents) const;

 private:
  std::string path_;
  Retention retention_;
  Fd lock_;
};

}  // namespace allocprof::serve
