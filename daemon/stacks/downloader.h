// Fetches debug files from debuginfod servers, one at a time. Each download has a process of its own,
// which keeps a network stack out of the daemon and can be ended at any moment.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "daemon/binary/debug_files.h"
#include "daemon/stacks/stacks.h"
#include "daemon/stacks/worker_process.h"

namespace allocprof::stacks {

class Downloader {
 public:
  // Called on the downloader's thread. That no server has the file is no failure: the result is empty.
  using Done = std::function<void(Result<binary::DebugFiles>)>;

  explicit Downloader(const Stacks::Options& options);
  ~Downloader();

  // False if too many are waiting.
  bool request(std::string build_id, Done done);

 private:
  void run();
  Result<binary::DebugFiles> download_all(const std::string& build_id);
  Result<std::shared_ptr<binary::ElfFile>> download(const std::string& build_id);

  const Stacks::Options& options_;
  Cancellation cancellation_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<std::string, Done>> waiting_;
  bool stopping_ = false;
  std::thread thread_;
};

// The worker's half.
Message answer_download(const Message& request);

}  // namespace allocprof::stacks
