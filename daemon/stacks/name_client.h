// The daemon's side of the conversation with the symbol worker. It starts the worker when names are needed,
// tracks which files the worker has open, and replaces it when it fails.
#pragma once

#include <functional>
#include <optional>

#include "daemon/stacks/name_service.h"
#include "daemon/stacks/stacks.h"
#include "daemon/stacks/worker_process.h"

namespace allocprof::stacks {

class NameClient {
 public:
  struct Question {
    const process::Module& module;
    std::span<const uint64_t> offsets;
    bool use_dwarf = true;
    std::function<binary::DebugFiles()> find_debug_files;  // Called if the worker does not have them open.
  };

  NameClient(const Stacks::Options& options, const Cancellation& cancellation)
      : options_(options), cancellation_(cancellation) {}

  // Fails with EAGAIN if the fault is not the file's, so that the caller does not give up on the file.
  Result<NameAnswer> ask(const Question& question);
  void forget(uint32_t module_id);

  // Returns how long an idle worker should be kept, or nothing if none is running. The worker holds much
  // memory, but the longer it took to read its files, the more a restart costs.
  std::optional<std::chrono::steady_clock::duration> idle_time() const;
  void stop_worker();

 private:
  struct Slot {
    uint32_t module_id = 0;
    uint64_t last_use = 0;
  };
  Result<NameAnswer> ask_once(const Question& question);
  Result<> start_worker();
  bool is_running() const { return worker_ || own_server_; }

  const Stacks::Options& options_;
  const Cancellation& cancellation_;
  std::unique_ptr<WorkerProcess> worker_;
  std::optional<NameServer> own_server_;
  std::array<Slot, kSymbolSlots> slots_;
  uint64_t uses_ = 0;
  std::chrono::steady_clock::duration longest_answer_{};
};

}  // namespace allocprof::stacks
