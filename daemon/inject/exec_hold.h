// Holds a process, unseen, as it opens a program or library, so that the file can be probed before its code
// runs and kept after it is deleted. If the daemon dies or is stopped, every open goes on.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "daemon/inject/open_holder.h"

namespace allocprof::inject {

class ExecHold {
 public:
  // Covers the local file systems in the mount namespace of `pid`, which must be one made for it.
  // `wake` is called, on another thread, whenever an open starts to wait.
  static Result<std::unique_ptr<ExecHold>> start(uint32_t pid, std::function<void()> wake,
                                                 uint64_t longest_hold = kLongestHold);
  ExecHold(pid_t holder, Fd channel, std::function<void()> wake);
  ExecHold(const ExecHold&) = delete;
  ExecHold& operator=(const ExecHold&) = delete;
  ~ExecHold();

  struct Open {
    uint32_t pid = 0;
    Fd file;
    uint64_t number = 0;
    uint64_t since = 0;

    // Otherwise the holder may have let it go on.
    bool is_surely_held() const;
  };
  // Each must be passed to release().
  std::vector<Open> take_waiting();
  // With `for_good`, later opens of this file are not held until it is written again.
  void release(const Open& open, bool for_good) const;

 private:
  void listen();

  pid_t holder_;  // See open_holder.h.
  Fd channel_;
  std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<Open> waiting_;
  std::thread listener_;
};

}  // namespace allocprof::inject
