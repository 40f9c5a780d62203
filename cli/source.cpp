#include "cli/source.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <mutex>

#include "profile/answers.h"
#include "profile/formats/profile_file.h"
#include "proto/channel.h"

namespace allocprof::cli {
namespace {

class DaemonSource : public Source {
 public:
  explicit DaemonSource(std::string path) : path_(std::move(path)) {}

  void cancel() override {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
    if (socket_) ::shutdown(socket_.get(), SHUT_RDWR);
  }

 private:
  Result<wire::Reply> ask(const wire::Request& request) override {
    const bool was_open = static_cast<bool>(socket_);
    auto reply = exchange(request);
    // The daemon closes idle connections.
    if (!reply && was_open && reply.error().code == kNoDaemon) reply = exchange(request);
    if (reply && reply->has_failure()) return fail(reply->failure().message(), reply->failure().code());
    return reply;
  }

  Result<> connect() {
    auto socket = proto::connect_socket(path_);
    const std::scoped_lock lock(mutex_);
    if (cancelled_) return fail("cancelled", ECANCELED);
    if (socket) {
      socket_ = std::move(*socket);
      return {};
    }
    const int code = socket.error().code;
    if (code == ENOENT || code == ECONNREFUSED) {
      return fail(fmt::format("no daemon answers at {}{}; start one with 'sudo allocprofd --pid PID'", path_,
                              code == ENOENT ? "" : " (the socket is stale)"),
                  kNoDaemon);
    }
    if (code == EACCES) return fail(fmt::format("you may not reach the socket {}; use sudo", path_), code);
    return fail(socket.error());
  }

  Result<wire::Reply> exchange(const wire::Request& request) {
    using namespace std::chrono_literals;
    if (auto connected = socket_ ? Result<>() : connect(); !connected) return fail(connected.error());
    // If sending fails the daemon has hung up, and may have said why.
    std::ignore = proto::send_message(socket_.get(), request, 10s);
    wire::Reply reply;
    // The first answer about a profile waits for its debug information to be read.
    const auto patience = request.has_status() ? 20s : 600s;
    const auto received = proto::receive_message(socket_.get(), reply, proto::kMaxReplyBytes, patience);
    if (received) return reply;
    const std::scoped_lock lock(mutex_);
    socket_.reset();
    const Error& error = received.error();
    if (error.code == ECONNRESET)
      return fail(fmt::format("the daemon at {} went away; see its log", path_), kNoDaemon);
    return fail(fmt::format("cannot use the daemon at {}: {}", path_, error.message), error.code);
  }

  std::string path_;
  std::mutex mutex_;  // Held to change the two below.
  Fd socket_;
  bool cancelled_ = false;
};

class ProfileSource : public Source {
 public:
  explicit ProfileSource(profile::Profile profile) : profile_(std::move(profile)) {}

 private:
  Result<wire::Reply> ask(const wire::Request& original) override {
    // A file holds ended images' blocks only if they were meant to be seen.
    wire::Request request = original;
    if (request.has_file()) request.mutable_file()->mutable_selection()->set_with_ended(true);
    for (int i = 0; i < request.view().queries_size(); ++i) {
      request.mutable_view()->mutable_queries(i)->mutable_selection()->set_with_ended(true);
    }
    return profile::answer_from(profile_, request, viewer_);
  }

  profile::Profile profile_;
  profile::Viewer viewer_;
};

}  // namespace

std::unique_ptr<Source> Source::of_daemon(const std::string& socket) {
  return std::make_unique<DaemonSource>(socket);
}

std::unique_ptr<Source> Source::of_profile(profile::Profile profile) {
  return std::make_unique<ProfileSource>(std::move(profile));
}

Result<std::unique_ptr<Source>> Source::open(const std::string& file, const std::string& socket,
                                             const wire::Moment& moment) {
  auto source = file.empty() ? of_daemon(socket) : profile::read_profile(file).map(of_profile);
  if (source) (*source)->set_moment(moment);
  return source;
}

template <class Message>
Result<Message> Source::ask_for(wire::Request request, Message* (wire::Reply::*field)()) {
  if (moment_.kind() != wire::Moment::NOW) *request.mutable_at() = moment_;
  auto reply = ask(request);
  if (!reply) return fail(reply.error());
  // A reply's field has the number of its request's.
  if (int{reply->kind_case()} != int{request.kind_case()})
    return fail("the daemon answered another question", EPROTO);
  return std::move(*(*reply.*field)());
}

Result<wire::Status> Source::status() {
  wire::Request request;
  request.mutable_status();
  return ask_for(request, &wire::Reply::mutable_status);
}

Result<wire::Status> Source::ping() {
  wire::Request request;
  request.mutable_status()->set_ping(true);
  return ask_for(request, &wire::Reply::mutable_status);
}

Result<wire::AttachReply> Source::attach(const wire::AttachRequest& attach) {
  wire::Request request;
  *request.mutable_attach() = attach;
  return ask_for(request, &wire::Reply::mutable_attach);
}

Result<wire::DetachReply> Source::detach(const wire::Targets& targets) {
  wire::Request request;
  *request.mutable_detach()->mutable_targets() = targets;
  return ask_for(request, &wire::Reply::mutable_detach);
}

Result<wire::ViewReply> Source::views(const wire::ViewRequest& queries) {
  wire::Request request;
  *request.mutable_view() = queries;
  auto reply = ask_for(request, &wire::Reply::mutable_view);
  if (reply && reply->views_size() != queries.queries_size())
    return fail("the daemon left out an answer", EPROTO);
  for (int i = 0; reply && i < reply->views_size(); ++i) symbol_advice_.add_to(*reply->mutable_views(i));
  return reply;
}

Result<wire::View> Source::view(const wire::Query& query) {
  wire::ViewRequest queries;
  *queries.add_queries() = query;
  auto reply = views(queries);
  if (!reply) return fail(reply.error());
  return std::move(*reply->mutable_views(0));
}

Result<wire::Explanation> Source::explain(uint32_t pid) {
  wire::Request request;
  request.mutable_explain()->set_pid(pid);
  return ask_for(request, &wire::Reply::mutable_explain);
}

Result<wire::LiveBlocks> Source::live_blocks(const wire::LiveBlocksRequest& blocks) {
  wire::Request request;
  *request.mutable_live_blocks() = blocks;
  return ask_for(request, &wire::Reply::mutable_live_blocks);
}

Result<wire::Lineage> Source::lineage(const wire::Selection& selection) {
  wire::Request request;
  *request.mutable_lineage() = selection;
  return ask_for(request, &wire::Reply::mutable_lineage);
}

Result<wire::ExportReply> Source::export_file(const wire::ExportRequest& file) {
  wire::Request request;
  *request.mutable_file() = file;
  return ask_for(request, &wire::Reply::mutable_file);
}

}  // namespace allocprof::cli
