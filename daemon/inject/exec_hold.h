// Holds a process, unseen, as it opens a program or library, so that the file can be probed before its code
// runs and kept after it is deleted. If the daemon dies, the kernel lets every open go on.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::inject {

class ExecHold {
 public:
  // Covers the local file systems in the mount namespace of `pid`, which must be one made for it.
  // `wake` is called, on another thread, whenever an open starts to wait.
  static Result<std::unique_ptr<ExecHold>> start(uint32_t pid, std::function<void()> wake);
  ExecHold(Fd group, std::function<void()> wake);
  ExecHold(const ExecHold&) = delete;
  ExecHold& operator=(const ExecHold&) = delete;
  ~ExecHold();

  struct Open {
    uint32_t pid = 0;
    Fd file;
  };
  // Each must be passed to release().
  std::vector<Open> take_waiting();
  // With `for_good`, later opens of this file are not held until it is written again.
  void release(const Open& open, bool for_good) const;

 private:
  void listen();
  bool sort_next_open();

  Fd group_;
  Fd stop_;
  std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<Open> waiting_;
  // The daemon's own opens are held too, so they are answered by a thread that opens nothing.
  std::thread listener_;
};

}  // namespace allocprof::inject
