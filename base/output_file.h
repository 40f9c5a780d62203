// A file that is written whole or not at all: the bytes go to a temporary file beside it, which is then
// renamed. It is checked when it is created, so a bad path is refused before a long recording rather than
// after it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof {

class OutputFile {
 public:
  // Fails now if `path` cannot be written, and changes nothing on disk.
  // "-" is stdout; devices and FIFOs are written directly; a symbolic link is followed.
  static Result<OutputFile> create(const std::string& path);

  // The owner is applied only to a regular file.
  void set_owner(uid_t uid, gid_t gid) { owner_ = {uid, gid}; }
  // Makes a new file readable by its owner alone, whatever the umask.
  void keep_private() { mode_ = 0600; }
  Result<> commit(std::string_view bytes);

  const std::string& path() const { return path_; }
  bool is_terminal() const { return stream_ && ::isatty(stream_.get()); }

 private:
  struct Temporary {
    Fd fd;
    std::string name;
  };
  Result<Temporary> create_temporary() const;
  Result<> fill_and_rename(const Temporary& temporary, std::string_view bytes) const;
  Failure write_error(int code) const;

  std::string path_;
  Fd stream_;  // For stdout, a device or a FIFO. A regular file has the next two instead.
  Fd folder_;
  std::string name_;
  std::optional<std::pair<uid_t, gid_t>> owner_;
  mode_t mode_ = 0666;
};

}  // namespace allocprof
