// The main function of the worker process, which is allocprofd run with --symbol-worker. Its first request
// decides whether it downloads one file, or enters the sandbox and names frames.
#include <poll.h>
#include <sys/prctl.h>

#include <csignal>

#include "daemon/binary/byte_reader.h"
#include "daemon/stacks/downloader.h"
#include "daemon/stacks/name_service.h"
#include "daemon/stacks/sandbox.h"
#include "daemon/stacks/stacks.h"

namespace allocprof::stacks {
namespace {

// PR_SET_PDEATHSIG sends nothing if the daemon died before it was set, so the socket is checked for a
// hang-up.
bool daemon_is_gone() {
  pollfd socket{STDIN_FILENO, 0};
  return poll(&socket, 1, 0) > 0;
}

[[noreturn]] void serve_names(Message first_request) {
  if (!enter_sandbox() || daemon_is_gone()) _exit(1);
  NameServer server(/*may_map=*/true);
  Result<Message> request = std::move(first_request);
  while (request && send_message(STDIN_FILENO, server.answer(std::move(*request)))) {
    request = receive_message(STDIN_FILENO);
  }
  _exit(0);  // Exit handlers may need what the sandbox forbids.
}

}  // namespace

int run_symbol_worker() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "allocprof-names");
  auto request = receive_message(STDIN_FILENO);
  if (!request || daemon_is_gone()) return 1;
  if (binary::ByteReader(request->bytes).read<RequestKind>() == RequestKind::kDownload) {
    return send_message(STDIN_FILENO, answer_download(*request)) ? 0 : 1;
  }
  serve_names(std::move(*request));
}

}  // namespace allocprof::stacks
