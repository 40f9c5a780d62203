// A file that is written whole or not at all.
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

  // Who is to own the file, if it is a regular one.
  void set_owner(uid_t uid, gid_t gid) { owner_ = {uid, gid}; }
  // A new file is for its owner alone, whatever the umask.
  void keep_private() { mode_ = 0600; }
  Result<> commit(std::string_view bytes);

  const std::string& path() const { return path_; }
  bool is_terminal() const { return stream_ && ::isatty(stream_.get()); }

 private:
  struct Draft {
    Fd fd;
    std::string name;
  };
  Result<Draft> create_draft() const;
  Result<> fill_and_rename(const Draft& draft, std::string_view bytes) const;
  Failure refusal(int code) const;

  std::string path_;
  Fd stream_;  // Either this, or the folder and the name in it.
  Fd folder_;
  std::string name_;
  std::optional<std::pair<uid_t, gid_t>> owner_;
  mode_t mode_ = 0666;
};

}  // namespace allocprof
