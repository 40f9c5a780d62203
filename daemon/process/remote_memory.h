// Reads and writes another process's memory through /proc. Walking its tables takes many small reads, so
// those go through a cache of pages.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/proc.h"
#include "base/result.h"

namespace allocprof::process {

class RemoteMemory {
 public:
  // Bound to the image that the process runs now: after an exec nothing can be read or written.
  static Result<RemoteMemory> open(pid_t pid);

  // Through a cache that writes do not update. Gives zeros for what cannot be read.
  template <class T>
  T read(uint64_t address) {
    T value;
    read_cached(address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  // Takes over what an earlier cache holds of a range that cannot have changed since.
  void take_pages(RemoteMemory& earlier, uint64_t start, uint64_t end);
  // Stops at the first byte that cannot be read.
  std::string read_now(uint64_t address, size_t size) const;
  // For writable pages.
  Result<> write(uint64_t address, std::span<const std::byte> bytes) const;
  template <class T>
  Result<> write_value(uint64_t address, const T& value) const {
    return write(address, std::as_bytes(std::span(&value, 1)));
  }

  // A thread that was alive at open(), and its /proc folder. The first thread may have ended.
  Pid thread() const { return thread_; }
  const std::string& proc_folder() const { return proc_folder_; }
  uint64_t auxiliary_value(uint64_t type) const;

 private:
  void read_cached(uint64_t address, std::span<std::byte> bytes);

  Fd fd_;
  Pid thread_ = 0;
  std::string proc_folder_;
  std::string auxiliary_vector_;
  absl::flat_hash_map<uint64_t, std::string> pages_;
};

}  // namespace allocprof::process
