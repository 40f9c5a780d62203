// What clients send: messages on the socket, and HTTP requests. Both go through a socket pair to a backend
// that has one fixed profile.
#include <fmt/core.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/files.h"
#include "daemon/serve/http_exchange.h"
#include "daemon/serve/session.h"
#include "proto/channel.h"
#include "tests/fuzz/target.h"
#include "tests/unit/daemon/serve/fake_backend.h"

namespace allocprof::fuzz {
namespace {

class RecordedBackend : public test::FakeBackend {
 public:
  Result<profile::Profile> profile(const serve::ProfileNeeds&) override {
    static const profile::Profile recorded = recorded_profile();
    return recorded;
  }
};

// The client has sent its bytes and closed its side.
struct Connection {
  explicit Connection(Bytes sent) {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "no descriptor is leaked");
    client.reset(ends[0]);
    server.reset(ends[1]);
    send(client.get(), sent.data(), sent.size(), 0);
    shutdown(client.get(), SHUT_WR);
  }
  Fd client, server;
};

std::vector<wire::Request> example_requests() {
  const profile::Profile recorded = recorded_profile();
  std::vector<wire::Request> requests(7);
  requests[0].mutable_status();
  requests[1].mutable_attach()->mutable_targets()->add_pids(1);
  requests[2].mutable_lineage()->add_trees(recorded.images.front().pid());
  requests[3].mutable_file()->set_format(wire::ExportRequest::FOLDED);
  requests[3].mutable_file()->set_measure(wire::ALLOC);
  requests[4].mutable_file()->mutable_selection()->add_pids(recorded.images.back().pid());
  requests[4].mutable_at()->set_kind(wire::Moment::PEAK);
  requests[5].mutable_view()->add_queries()->set_question(wire::Query::LEAKS);
  requests[6].mutable_view()->set_baseline(1);
  wire::Query& query = *requests[6].mutable_view()->add_queries();
  query.set_by(wire::BY_STACK);
  query.set_order(wire::GROWTH);
  query.set_limit(2);
  query.set_filter("a");
  query.mutable_within()->set_by(wire::BY_PROCESS);
  query.mutable_within()->set_key(1);
  query.mutable_selection()->add_images(recorded.images.back().id());
  return requests;
}

// Returns whether the request had an answer.
bool serve_requests(const std::vector<wire::Request>& requests, const serve::Caller& caller) {
  RecordedBackend backend;
  serve::Session session(backend, caller);
  bool was_answered = false;
  for (const wire::Request& request : requests) {
    const auto reply = session.answer(request);
    require(!reply || wire::Reply().ParseFromString(reply->SerializeAsString()), "a reply can be parsed");
    require(reply || !reply.error().message.empty(), "a refusal gives its cause");
    was_answered |= reply.has_value();
  }
  return was_answered;
}

// As a user who sees only a part, and as root.
bool serve_requests(const std::vector<wire::Request>& requests) {
  serve_requests(requests, {.uid = 1000});
  return serve_requests(requests, {.sees_all = true, .controls = true});
}

Seeds request_seeds() {
  Seeds seeds;
  for (const wire::Request& request : example_requests()) seeds.push_back(request.SerializeAsString());
  return seeds;
}

// Twice, since a session compares with its earlier answers.
bool run_request(Bytes input) {
  const google::protobuf::LogSilencer quiet;
  wire::Request request;
  return request.ParseFromString(std::string(text_of(input))) && serve_requests({request, request});
}

Seeds stream_seeds() {
  std::string stream;
  for (const std::string& body : request_seeds())
    stream += "APF" + packed(proto::kProtocolVersion, static_cast<uint32_t>(body.size())) + body;
  return {stream};
}

bool run_stream(Bytes input) {
  const Connection connection(input);
  std::vector<wire::Request> requests;
  wire::Request request;
  while (proto::receive_message(connection.server.get(), request, proto::kMaxRequestBytes, {}))
    requests.push_back(request);
  return serve_requests(requests);
}

constexpr std::string_view kFuzzToken = "0123456789abcdef";

Seeds http_seeds() {
  Seeds seeds;
  const profile::Profile recorded = recorded_profile();
  for (const std::string& path :
       Seeds{fmt::format("/metrics?tree={}", recorded.images.front().pid()), "/targets", "/page.json",
             fmt::format("/debug/pprof/allocs?pid={}&gc=1", recorded.images.back().pid())}) {
    seeds.push_back(fmt::format("GET {} HTTP/1.1\r\nHost: localhost:1\r\nAuthorization: Bearer {}\r\n\r\n",
                                path, kFuzzToken));
  }
  seeds.emplace_back(
      "HEAD /debug/pprof/heap HTTP/1.0\r\nHost: [::1]\r\nRange: bytes=1-2\r\nAccept-Encoding: br\r\n"
      "Authorization: Basic dTowMTIzNDU2Nzg5YWJjZGVm\r\n\r\n");
  return seeds;
}

bool run_http(Bytes input) {
  static const serve::HttpAccess access = [] {
    const Fd token = file_holding(bytes_of(kFuzzToken));
    fchmod(token.get(), 0600);
    return serve::HttpAccess::load({.token_file = fmt::format("/proc/self/fd/{}", token.get())}).value();
  }();
  const Connection connection(input);
  const int room = 1 << 20;  // For the whole reply, which is read afterwards.
  setsockopt(connection.server.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  const Fd never(eventfd(0, 0));
  RecordedBackend backend;
  serve::HttpRoutes routes(backend);
  serve::answer_http({connection.server.get(), never.get()}, access, routes);
  std::string status(12, '\0');
  recv(connection.client.get(), status.data(), status.size(), 0);
  return status == "HTTP/1.1 200";
}

constexpr Part kProtocolParts[] = {
    {request_seeds, run_request}, {stream_seeds, run_stream}, {http_seeds, run_http}};

}  // namespace

const FuzzTarget kProtocol{"protocol", [] { return seeds_of(kProtocolParts); },
                           [](Bytes input) { return run_one_of(kProtocolParts, input); }};

}  // namespace allocprof::fuzz
