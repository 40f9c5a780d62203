// Where a command's answers come from: a daemon's socket or a saved file. Both take the same requests, so a
// command is written once and works on either.
#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "cli/symbol_advice.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::cli {

// The error code of a daemon that is absent or has gone away.
constexpr int kNoDaemon = ENOTCONN;

class Source {
 public:
  // It connects at the first request, and again after losing the daemon.
  static std::unique_ptr<Source> of_daemon(const std::string& socket);
  static std::unique_ptr<Source> of_profile(profile::Profile profile);
  // Opens the file, or the daemon if `file` is empty.
  static Result<std::unique_ptr<Source>> open(const std::string& file, const std::string& socket,
                                              const wire::Moment& moment = {});

  virtual ~Source() = default;

  // Views, lineage and exports are of this moment from now on.
  void set_moment(const wire::Moment& moment) { moment_ = moment; }

  Result<wire::Status> status();
  // Only finds out whether a daemon answers; the status may be empty.
  Result<wire::Status> ping();
  Result<wire::AttachReply> attach(const wire::AttachRequest& attach);
  Result<wire::DetachReply> detach(const wire::Targets& targets);
  Result<wire::ViewReply> views(const wire::ViewRequest& queries);
  Result<wire::View> view(const wire::Query& query);
  Result<wire::Explanation> explain(uint32_t pid);
  Result<wire::LiveBlocks> live_blocks(const wire::LiveBlocksRequest& blocks);
  Result<wire::Lineage> lineage(const wire::Selection& selection);
  Result<wire::ExportReply> export_file(const wire::ExportRequest& file);

  // Makes the call under way, and every later one, fail soon. Any thread may call it.
  virtual void cancel() {}

 private:
  virtual Result<wire::Reply> ask(const wire::Request& request) = 0;
  template <class Message>
  Result<Message> ask_for(wire::Request request, Message* (wire::Reply::*field)());

  wire::Moment moment_;
  SymbolAdvice symbol_advice_;
};

}  // namespace allocprof::cli
