#include "daemon/process/program_name.h"

#include <sys/stat.h>

#include "base/text.h"
#include "daemon/binary/target_files.h"
#include "daemon/process/procfs.h"

namespace allocprof::process {

std::string shown_path(const Module& module) {
  if (!module.is_program || !module.file || !module.root) return module.path;
  const std::string_view name = base_name(module.path);
  const size_t dash = name.find('-');
  if (dash == std::string_view::npos) return module.path;
  // A name such as "busybox" or "python3.11" is true of every process that runs the file, so it stays.
  const std::string started = read_comm(module.first_pid);
  if (!started.starts_with(name.substr(0, dash + 1)) || name.starts_with(started) ||
      started.find('/') != std::string::npos)
    return module.path;
  const std::string link = module.path.substr(0, module.path.size() - name.size()) + started;
  const Fd handle = binary::find_in_root(module.root->get(), link);
  struct stat linked{}, own{};
  const bool is_same_file = handle && !binary::is_on_fuse(handle.get()) &&
                            fstat(handle.get(), &linked) == 0 && fstat(module.file->fd(), &own) == 0 &&
                            linked.st_dev == own.st_dev && linked.st_ino == own.st_ino;
  return is_same_file ? link : module.path;
}

}  // namespace allocprof::process
