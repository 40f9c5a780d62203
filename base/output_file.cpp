#include "base/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>

#include "base/files.h"
#include "base/text.h"

namespace allocprof {

Result<OutputFile> OutputFile::create(const std::string& path) {
  OutputFile file;
  file.path_ = path;
  if (path == "-" || path == "/dev/stdout") {
    file.stream_.reset(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
    if (!file.stream_) return file.write_error(errno);
    return file;
  }
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (!exists && (errno != ENOENT || path.empty() || path.ends_with('/'))) return file.write_error(errno);
  if (exists && !S_ISREG(status.st_mode)) {
    file.stream_.reset(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (!file.stream_) return file.write_error(errno);
    return file;
  }
  if (exists && ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) return file.write_error(errno);

  std::error_code error;
  const auto target =
      exists ? std::filesystem::canonical(path, error) : std::filesystem::absolute(path, error);
  if (error) return file.write_error(error.value());
  file.name_ = target.filename();
  file.folder_.reset(::open(target.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!file.folder_) return file.write_error(errno);
  // This only tests the folder. A temporary file that was kept until the commit would be left behind by kill
  // -9.
  const auto temporary = file.create_temporary();
  if (!temporary) return fail(temporary.error());
  ::unlinkat(file.folder_.get(), temporary->name.c_str(), 0);
  return file;
}

Result<> OutputFile::commit(std::string_view bytes) {
  if (stream_) {
    if (auto written = write_all(stream_.get(), bytes); !written) return write_error(written.error().code);
    return {};
  }
  const auto temporary = create_temporary();
  if (!temporary) return fail(temporary.error());
  auto done = fill_and_rename(*temporary, bytes);
  if (!done) ::unlinkat(folder_.get(), temporary->name.c_str(), 0);
  return done;
}

Result<OutputFile::Temporary> OutputFile::create_temporary() const {
  Temporary temporary;
  temporary.name = fmt::format(".allocprof-{}-{:08x}", ::getpid(), std::random_device()());
  temporary.fd.reset(
      ::openat(folder_.get(), temporary.name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_));
  if (!temporary.fd) return write_error(errno);
  return temporary;
}

Result<> OutputFile::fill_and_rename(const Temporary& temporary, std::string_view bytes) const {
  const int fd = temporary.fd.get();
  // Some file systems have neither owners nor modes; the contents matter more.
  if (struct stat old{}; ::fstatat(folder_.get(), name_.c_str(), &old, 0) == 0) {
    std::ignore = ::fchown(fd, old.st_uid, old.st_gid);
    std::ignore = ::fchmod(fd, old.st_mode & 0777);
  }
  if (owner_) std::ignore = ::fchown(fd, owner_->first, owner_->second);
  if (auto written = write_all(fd, bytes); !written) return write_error(written.error().code);
  if (::fsync(fd) != 0 && errno != EINVAL) return write_error(errno);
  if (::renameat(folder_.get(), temporary.name.c_str(), folder_.get(), name_.c_str()) != 0)
    return write_error(errno);
  return {};
}

Failure OutputFile::write_error(int code) const {
  const char* cure = code == ENOENT                     ? "create its folder, or choose another path"
                     : code == ENOSPC || code == EDQUOT ? "free some space, or choose another path"
                                                        : "choose another path";
  return fail(fmt::format("cannot write {}: {}; {}", path_ == "-" ? "to stdout" : printable(path_),
                          std::generic_category().message(code), cure),
              code);
}

}  // namespace allocprof
