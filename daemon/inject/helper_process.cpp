#include "daemon/inject/helper_process.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdint>
#include <optional>

#include "base/fd.h"

namespace allocprof::inject {
namespace {

constexpr unsigned kLongestJobSeconds = 20;
constexpr timeval kLongestAnswer{.tv_sec = 1};

struct HelperMessage {
  enum class Kind : int32_t { kQuestion, kValue, kError };
  struct Header {
    Kind kind;
    int32_t code;
    uint64_t size;
  };
  Header header{};
  std::string text;
};

template <class Byte, class Transfer>
bool transfer_all(Byte* bytes, size_t size, Transfer transfer) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = transfer(bytes + done, size - done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    done += count > 0 ? count : 0;
  }
  return true;
}

bool send_message(int socket, HelperMessage::Kind kind, const std::string& text, int code = 0) {
  const HelperMessage::Header header{kind, code, text.size()};
  const auto send_some = [&](const char* bytes, size_t size) {
    return send(socket, bytes, size, MSG_NOSIGNAL);
  };
  return transfer_all(reinterpret_cast<const char*>(&header), sizeof header, send_some) &&
         transfer_all(text.data(), text.size(), send_some);
}

std::optional<HelperMessage> receive_message(int socket) {
  HelperMessage message;
  const auto receive_some = [&](char* bytes, size_t size) { return recv(socket, bytes, size, 0); };
  if (!transfer_all(reinterpret_cast<char*>(&message.header), sizeof message.header, receive_some)) return {};
  message.text.resize(message.header.size);
  if (!transfer_all(message.text.data(), message.text.size(), receive_some)) return {};
  return message;
}

void become_helper(int socket) {
  setsid();
  prctl(PR_SET_NAME, "gate-helper");
  sigset_t blocked;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGALRM);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  signal(SIGCHLD, SIG_DFL);
  signal(SIGALRM, SIG_DFL);
  alarm(kLongestJobSeconds);
  setpriority(PRIO_PROCESS, 0, -20);  // The target waits while we do.
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &kLongestAnswer, sizeof kLongestAnswer);
}

}  // namespace

Result<std::string> run_in_helper(const std::function<Result<std::string>(const AskDaemon&)>& job,
                                  const std::function<std::string()>& answer) {
  using Kind = HelperMessage::Kind;
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return fail_errno("cannot start a helper process");
  Fd daemon_end(ends[0]);
  Fd helper_end(ends[1]);
  const pid_t helper = fork();
  if (helper < 0) return fail_errno("cannot start a helper process");
  if (helper == 0) {
    daemon_end.reset();
    const int socket = helper_end.get();
    become_helper(socket);
    const auto result = job([&]() -> Result<std::string> {
      auto reply = send_message(socket, Kind::kQuestion, {}) ? receive_message(socket) : std::nullopt;
      if (!reply) return fail("the daemon was too busy to go on", ETIMEDOUT);
      return std::move(reply->text);
    });
    send_message(socket, result ? Kind::kValue : Kind::kError, result ? *result : result.error().message,
                 result ? 0 : result.error().code);
    _exit(0);
  }
  helper_end.reset();
  std::optional<HelperMessage> message;
  while ((message = receive_message(daemon_end.get())) && message->header.kind == Kind::kQuestion) {
    send_message(daemon_end.get(), Kind::kValue, answer());
  }
  while (waitpid(helper, nullptr, 0) < 0 && errno == EINTR) continue;
  if (!message) return fail("the helper process was killed");
  if (message->header.kind == Kind::kError) return fail(message->text, message->header.code);
  return std::move(message->text);
}

}  // namespace allocprof::inject
