// Fetches the debug files of stripped libraries from debuginfod servers, one at a time. Each download has a
// process of its own, which keeps curl and TLS out of the daemon and can be ended at any moment.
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
  // This is called on the downloader's thread. If no server has the file, the result is empty, not an error.
  using Done = std::function<void(Result<binary::DebugFiles>)>;

  explicit Downloader(const Stacks::Options& options);
  ~Downloader();

  // Returns false if too many downloads are waiting.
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

// Does one download. This runs in the worker process.
Message answer_download(const Message& request);

}  // namespace allocprof::stacks
