#include "base/files.h"

#include <fcntl.h>

#include <array>

namespace allocprof {

Result<Fd> open_file(const std::string& path, int flags) {
  Fd fd(::open(path.c_str(), flags | O_CLOEXEC));
  if (const int code = errno; !fd) return fail_errno("cannot open " + path, code);
  return fd;
}

Result<std::string> read_file(const std::string& path, size_t max_bytes) {
  auto fd = open_file(path, O_RDONLY);
  if (!fd) return fail(fd.error());
  auto bytes = read_all(fd->get(), max_bytes);
  if (!bytes) return fail_errno("cannot read " + path, bytes.error().code);
  return bytes;
}

Result<std::string> read_all(int fd, size_t max_bytes) {
  std::string bytes;
  std::array<char, 16384> chunk;
  while (true) {
    const ssize_t got = ::read(fd, chunk.data(), chunk.size());
    if (got == 0) return bytes;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return fail_errno("cannot read");
    if (bytes.size() + got > max_bytes) return fail_errno("cannot read", EFBIG);
    bytes.append(chunk.data(), got);
  }
}

Result<> write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::write(fd, bytes.data(), bytes.size());
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) return fail_errno("cannot write");
    bytes.remove_prefix(put);
  }
  return {};
}

}  // namespace allocprof
