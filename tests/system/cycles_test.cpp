// Attaches to a busy, forking, dlopening process with no flags, again and again. ALLOCPROF_TEST_CYCLES asks
// for a longer run. It speaks to the socket itself, since starting a client takes seconds in a guest.
#include <random>
#include <thread>

#include "proto/channel.h"
#include "proto/requests.pb.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class Cycles : public SystemTest {
 protected:
  Fd send(const wire::Request& request) const {
    Fd socket = proto::connect_socket(daemon_->socket()).value();
    EXPECT_TRUE(proto::send_message(socket.get(), request, patience()));
    return socket;
  }
  wire::Reply ask(const wire::Request& request) const {
    wire::Reply reply;
    EXPECT_TRUE(proto::receive_message(send(request).get(), reply, proto::kMaxReplyBytes, patience()));
    return reply;
  }
  bool has_gate(pid_t pid) const {
    wire::Request request;
    request.mutable_status();
    return std::ranges::any_of(ask(request).status().processes(), [&](const wire::Image& image) {
      return image.pid() == static_cast<uint32_t>(pid) && image.observation() == wire::Image::GATE;
    });
  }

  std::unique_ptr<Daemon> daemon_;
};

TEST_F(Cycles, OfAttachingAndKillingLeaveABusyProcessUnharmed) {
  const bool is_guest = !guest_kernel().empty();
  const char* wanted = std::getenv("ALLOCPROF_TEST_CYCLES");
  const int cycles = wanted != nullptr ? std::atoi(wanted) : is_guest ? 2 : 20;
  const int kill_every = is_guest ? 20 : 4;  // A daemon takes as long to start there as many cycles take.
  // A guest has one processor, which the target would keep from everything else.
  Puppet target(
      {"sh", "-c", is_guest ? "renice -n 10 -p $$; exec $0 busy" : "exec $0 busy", program("gate_target")});
  wire::Request attach, detach;
  attach.mutable_attach()->mutable_targets()->add_pids(target.pid());
  detach.mutable_detach()->mutable_targets()->add_pids(target.pid());
  daemon_ = std::make_unique<Daemon>(Args{});
  std::mt19937 random(1);
  std::chrono::nanoseconds attach_time{};

  for (int cycle = 1; cycle <= cycles; ++cycle) {
    if (cycle % kill_every == 0) {
      // Somewhere in the attach, or soon after.
      const Fd waiting = send(attach);
      std::this_thread::sleep_for(attach_time * (random() % 1000) / 800);
      daemon_->stop(SIGKILL);
      daemon_ = std::make_unique<Daemon>(Args{});
    } else {
      const auto start = std::chrono::steady_clock::now();
      ASSERT_TRUE(ask(attach).has_attach());
      ASSERT_TRUE(eventually([&] { return has_gate(target.pid()); })) << daemon_->status_of(target.id());
      attach_time = std::chrono::steady_clock::now() - start;
      target.tell("check");
      ASSERT_TRUE(ask(detach).has_detach());
    }
    target.tell("check");
    if (cycle % 50 == 0) std::cout << cycle << " cycles\n" << std::flush;
  }
  EXPECT_THAT(lines_of(contents("/proc/" + target.id() + "/maps")),
              Contains(ContainsRegex("r-xp.*allocprof-gate")).Times(1));
}

}  // namespace
}  // namespace allocprof::test
