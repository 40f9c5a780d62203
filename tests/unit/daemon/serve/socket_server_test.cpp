#include "daemon/serve/socket_server.h"

#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/files.h"
#include "cli/source.h"
#include "daemon/serve/work_clock.h"
#include "proto/channel.h"
#include "tests/system/support/environment.h"
#include "tests/unit/daemon/serve/fake_backend.h"

namespace allocprof::serve {
namespace {

using namespace std::string_view_literals;
using testing::HasSubstr;

class Socket : public testing::Test {
 protected:
  Socket() { restart(); }
  void restart() {
    server_.reset();
    server_ = SocketServer::listen(path_).value();
    server_->start(backend_);
  }
  Fd connect() { return proto::connect_socket(path_).value(); }
  static wire::Reply reply_on(const Fd& socket) {
    wire::Reply reply;
    EXPECT_TRUE(proto::receive_message(socket.get(), reply, proto::kMaxReplyBytes, test::patience()));
    return reply;
  }
  std::string refusal_of(std::string_view bytes) {
    const Fd socket = connect();
    EXPECT_TRUE(write_all(socket.get(), bytes));
    return reply_on(socket).failure().message();
  }

  test::TempDir folder_;
  std::string path_ = folder_ / "new/folder/sock";
  test::FakeBackend backend_;
  std::unique_ptr<SocketServer> server_;
  std::unique_ptr<cli::Source> client_ = cli::Source::of_daemon(path_);
};

TEST_F(Socket, CarriesAnswersAndErrors) {
  EXPECT_EQ(client_->status()->version(), "9.9");
  EXPECT_EQ(client_->view({})->total().live().bytes(), 1049896);
  EXPECT_EQ(client_->lineage({})->nodes_size(), 4);
  const Error error = client_->detach({}).error();
  EXPECT_EQ(error.message, "nothing to detach");
  EXPECT_EQ(error.code, ESRCH);
}

TEST_F(Socket, IsOpenToAllWhateverTheUmaskAndGoesWithTheServer) {
  using std::filesystem::perms;
  const mode_t former = ::umask(0077);
  path_ = folder_ / "strict/sock";
  client_ = cli::Source::of_daemon(path_);
  restart();
  EXPECT_EQ(::umask(former), 0077U);
  EXPECT_EQ(std::filesystem::status(path_).permissions(), perms{0666});
  EXPECT_EQ(std::filesystem::status(folder_ / "strict").permissions(), perms{0755});
  server_.reset();
  EXPECT_FALSE(std::filesystem::exists(path_));
  EXPECT_EQ(client_->status().error().code, cli::kNoDaemon);
}

TEST_F(Socket, RefusesASecondDaemon) {
  EXPECT_EQ(SocketServer::listen(path_).error().code, EADDRINUSE);
  EXPECT_TRUE(client_->status());
}

TEST_F(Socket, ReplacesAStaleSocketButNoOtherFile) {
  server_.reset();
  const sockaddr_un address = proto::socket_address(path_).value();
  ASSERT_EQ(::bind(Fd(::socket(AF_UNIX, SOCK_STREAM, 0)).get(), reinterpret_cast<const sockaddr*>(&address),
                   sizeof address),
            0);
  EXPECT_THAT(client_->status().error().message, HasSubstr("stale"));
  restart();
  EXPECT_TRUE(client_->status());

  test::write_file(folder_ / "notes", "keep");
  EXPECT_EQ(SocketServer::listen(folder_ / "notes").error().code, EEXIST);
  EXPECT_EQ(test::contents(folder_ / "notes"), "keep");
  EXPECT_EQ(SocketServer::listen(folder_ / std::string(120, 'x')).error().code, ENAMETOOLONG);
}

TEST_F(Socket, AClientOutlivesARestart) {
  ASSERT_TRUE(client_->status());
  restart();
  EXPECT_TRUE(client_->status());
}

TEST_F(Socket, SaysWhyItRefusesAMessage) {
  EXPECT_THAT(refusal_of("GET / HTTP/1.0\r\n\r\n"), HasSubstr("does not speak"));
  EXPECT_THAT(refusal_of("APF\2\0\0\0\0"sv), HasSubstr("protocol 2, not 1"));
  EXPECT_THAT(refusal_of("APF\1\0\0\0\1"sv), HasSubstr("limit of 1.00 MiB"));
  EXPECT_THAT(refusal_of("APF\1\1\0\0\0\xff"sv), HasSubstr("damaged"));
  EXPECT_THAT(refusal_of("APF\1\0\0\0\0"sv), HasSubstr("does not know that request"));
  EXPECT_TRUE(client_->status());
}

TEST_F(Socket, StuckClientsHoldUpNeitherOthersNorTheEnd) {
  const Fd half_a_message = connect();
  ASSERT_TRUE(write_all(half_a_message.get(), "APF\1"));
  const Fd never_reads = connect();
  wire::Request request;
  request.mutable_view()->add_queries()->set_by(wire::BY_STACK);
  while (proto::send_message(never_reads.get(), request, std::chrono::milliseconds(50))) {
  }
  EXPECT_TRUE(client_->view({}));
  server_.reset();
}

TEST_F(Socket, LimitsClients) {
  std::vector<Fd> idle(SocketServer::kMaxClients);
  for (Fd& socket : idle) socket = connect();
  EXPECT_EQ(cli::Source::of_daemon(path_)->status().error().code, EBUSY);
  idle.clear();
  EXPECT_TRUE(test::eventually([&] { return client_->status().has_value(); }));
}

TEST_F(Socket, LimitsTheRate) {
  int answered = 0;
  Result<wire::Status> status;
  while (answered < 100'000 && (status = client_->status())) ++answered;
  ASSERT_FALSE(status);
  EXPECT_EQ(status.error().code, EAGAIN);
  EXPECT_GE(answered, RateLimit::kBurst);
}

TEST_F(Socket, WorkOnAnotherThreadCountsTowardsTheLimit) {
  struct : test::FakeBackend {
    Result<wire::Status> status() override {
      WorkClock::add_delegated(3600 * kSecond);
      return wire::Status();
    }
  } costly;
  const auto server = SocketServer::listen(folder_ / "costly").value();
  server->start(costly);
  const auto client = cli::Source::of_daemon(folder_ / "costly");
  EXPECT_TRUE(client->status());
  const auto refused = client->status();
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error().message, HasSubstr("too many requests"));
}

}  // namespace
}  // namespace allocprof::serve
