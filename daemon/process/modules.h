// Opens the files that processes map, and shares each among all that map it. Stacks are unwound and named
// some time after they were taken, so a file is held open in case the process exits or the file is deleted.
//
// A mapping's record gives a device and an inode number, but those need not name one file: the subvolumes of
// a btrfs, and the layers of an overlay, share a device and repeat numbers. stat gives each a device of its
// own. So a file is known by what stat says, and a record is believed only where the two agree.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <sys/stat.h>

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "daemon/process/address_space.h"
#include "daemon/process/procfs.h"

namespace allocprof::process {

bool is_on_overlay(int file);

class Modules {
 public:
  Modules();

  // Never returns null. Call it as early as possible, since the process may be about to exit.
  std::shared_ptr<const Module> of_mapping(Pid pid, const MappedRange& range);
  // Takes a file that `pid` is opening now, and has not mapped yet.
  std::shared_ptr<const Module> of_descriptor(Pid pid, Fd fd, std::string path);
  // Closes files that nothing has used for a while.
  void release_unused(uint64_t now);

 private:
  struct Entry {
    std::shared_ptr<const Module> module;
    uint64_t device = 0;
    bool is_from_record = false;  // Its numbers are not stat's, so other files may have them too.
    int64_t overlay_change = 0;   // See overlay_change_of().
    uint64_t used_at = 0;
  };
  // A file's contents are identified by its device, inode, size, modification time, overlay_change_of(), and
  // build id or path.
  using Version = std::tuple<uint64_t, uint64_t, int64_t, int64_t, int64_t, std::string>;

  std::shared_ptr<const Module> find(uint64_t inode, uint64_t device);
  std::shared_ptr<const Module> add(Pid pid, Fd fd, std::string path);
  void remember_record(const MappedRange& range, const std::shared_ptr<const Module>& module);
  std::shared_ptr<const Module> without_file(const std::string& path, std::string problem);
  Result<Fd> open_mapped(Pid pid, const MappedRange& range);
  Result<Fd> open_for_ended(const MappedRange& range);
  std::shared_ptr<const Fd> root_of(Pid pid);
  uint32_t id_of(Version version);

  uint32_t last_id_ = 0;
  absl::flat_hash_map<uint64_t, std::vector<Entry>> by_inode_;
  // A file that is closed and opened again keeps its id, and so its stacks.
  absl::flat_hash_map<Version, uint32_t> ids_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const Fd>> roots_;  // By mount and inode.
  std::shared_ptr<const Fd> own_root_;
  std::shared_ptr<const Module> vdso_;
};

}  // namespace allocprof::process
