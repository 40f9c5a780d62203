// Serves the example profile on the socket that follows --socket, until SIGTERM. It probes nothing.
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "daemon/serve/socket_server.h"
#include "tests/unit/daemon/serve/fake_backend.h"

namespace {

class PreloadingBackend : public allocprof::test::FakeBackend {
  allocprof::Result<allocprof::wire::AttachReply> attach(
      const allocprof::wire::AttachRequest& request) override {
    if (const char* notice = std::getenv("STAND_IN_NOTICE")) {
      const allocprof::wire::CaptureSettings& capture = request.capture();
      const char* fast = !capture.has_fast() ? "unset" : capture.fast() ? "true" : "false";
      std::fprintf(stderr, "allocprofd: %s; fast is %s\n", notice, fast);
    }
    allocprof::wire::AttachReply reply;
    if (const char* library = std::getenv("STAND_IN_PRELOAD")) reply.set_preload(library);
    return reply;
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (const char* complaint = std::getenv("STAND_IN_FAILURE"); complaint || argc < 3) {
    std::fprintf(stderr, "allocprofd: %s\n", complaint ? complaint : "no socket");
    return 1;
  }
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigprocmask(SIG_BLOCK, &stop, nullptr);
  PreloadingBackend backend;
  const auto server = allocprof::serve::SocketServer::listen(argv[2]).value();
  server->start(backend);
  return sigwaitinfo(&stop, nullptr) == SIGTERM ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
