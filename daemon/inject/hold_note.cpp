#include "daemon/inject/hold_note.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace allocprof::inject {
namespace {

struct NoteEnvelope {
  explicit NoteEnvelope(HoldNote& note) : data{&note, sizeof note} {}

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  iovec data;
  msghdr header{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

bool send_note(int socket, HoldNote note, int file) {
  NoteEnvelope envelope(note);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  *rights = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  if (file < 0) envelope.header.msg_controllen = 0;
  return sendmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof note;
}

std::optional<HoldNote> receive_note(int socket, Fd& file) {
  HoldNote note;
  NoteEnvelope envelope(note);
  ssize_t size = 0;
  while ((size = recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) continue;
  if (size != sizeof note) return std::nullopt;
  int received = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header))
    std::memcpy(&received, CMSG_DATA(rights), sizeof received);
  file.reset(received);
  return note;
}

}  // namespace allocprof::inject
