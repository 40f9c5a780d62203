// Wires capture, lineage, stacks and the ledger together, and runs them on one event thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/serve/backend.h"

namespace allocprof {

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

  Result<proto::Profile> profile() override;
  Result<wire::Status> status() override;
  Result<wire::Explanation> explain(uint32_t pid) override;
  Result<wire::AttachReply> attach(const wire::AttachRequest& request) override;
  Result<wire::DetachReply> detach(const wire::DetachRequest& request) override;

  // Attaches as these ask, and lets go of what only the rules given before asked for.
  Result<wire::AttachReply> set_rules(const std::vector<wire::AttachRequest>& rules);
  // Becomes readable once there have been targets and none is left.
  int finished_descriptor() const;

 private:
  class Parts;
  explicit Recorder(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

}  // namespace allocprof
