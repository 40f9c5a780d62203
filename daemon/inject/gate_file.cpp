#include "daemon/inject/gate_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/files.h"
#include "daemon/binary/elf_file.h"
#include "gate/python_state.h"

extern "C" const char allocprof_gate_image[], allocprof_gate_image_end[];

namespace allocprof::inject {
namespace {

constexpr const char* kGateName = "allocprof-gate";

std::string_view gate_image() { return {allocprof_gate_image, allocprof_gate_image_end}; }

Result<GateLayout> read_layout(int fd) {
  const auto file = binary::ElfFile::open(Fd(fcntl(fd, F_DUPFD_CLOEXEC, 0)), kGateName);
  if (!file) return fail(file.error());
  GateLayout layout;
  const std::pair<std::string_view, uint64_t*> wanted[] = {
      {"allocprof_gate_allocated", &layout.allocated},
      {"allocprof_gate_resizing", &layout.resizing},
      {"allocprof_gate_freed", &layout.freed},
      {"allocprof_gate_noticed", &layout.noticed},
      {"allocprof_gate_stubs", &layout.stubs},
      {"allocprof_gate_interval", &layout.interval},
      {"allocprof_gate_state", &layout.state},
      {"allocprof_gate_python", &layout.python_state},
      {"allocprof_gate_python_stubs", &layout.python_stubs}};
  for (const auto& [name, offset] : wanted) {
    const auto symbols = (*file)->find_symbols({name});
    if (symbols.empty()) return fail(fmt::format("the built-in gate has no {}: rebuild allocprof", name));
    *offset = symbols.front().address;
  }
  const auto whole_pages = [](uint64_t bytes) { return (bytes + gate::kPageBytes - 1) & -gate::kPageBytes; };
  layout.code_bytes = whole_pages((*file)->code_range().end);
  layout.total_bytes = whole_pages(
      std::max(layout.state + sizeof(gate::State), layout.python_state + sizeof(gate::PythonState)));
  return layout;
}

// Only its owner may write to the folder: a name in LD_PRELOAD can outlive the file.
Result<Fd> open_gate_folder(const std::string& path) {
  if (mkdir(path.c_str(), 0755) != 0 && errno != EEXIST) return fail_errno("cannot create " + path);
  auto folder = open_file(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!folder) return folder;
  struct stat status{};
  struct statvfs mount{};
  if (fstat(folder->get(), &status) != 0 || fstatvfs(folder->get(), &mount) != 0) return fail_errno(path);
  if ((mount.f_flag & ST_NOEXEC) != 0) return fail(path + " is mounted noexec");
  if (status.st_uid != geteuid()) return fail(path + " belongs to another user");
  if (fchmod(folder->get(), 0755) != 0) return fail_errno("cannot set the mode of " + path);
  return folder;
}

void remove_abandoned_gates(const std::string& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!GateFile::is_gate_path(entry->path().native())) continue;
    const auto file = open_file(entry->path(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (file && flock(file->get(), LOCK_EX | LOCK_NB) == 0) unlink(entry->path().c_str());
  }
}

}  // namespace

Result<std::unique_ptr<GateFile>> GateFile::create_in_memory() {
  constexpr unsigned kExecutable = 0x10;  // MFD_EXEC, which kernels before 6.3 refuse and do not need.
  auto file = std::make_unique<GateFile>();
  file->fd_.reset(memfd_create(kGateName, MFD_CLOEXEC | MFD_ALLOW_SEALING | kExecutable));
  if (!file->fd_) file->fd_.reset(memfd_create(kGateName, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file->fd_) return fail_errno("cannot create the gate's file");
  if (auto filled = file->fill(file->fd(), std::nullopt); !filled) return fail(filled.error());
  if (fcntl(file->fd(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    return fail_errno("cannot seal the gate's file");
  }
  return file;
}

Result<std::unique_ptr<GateFile>> GateFile::create_on_disk(GateInterval interval,
                                                           const std::vector<std::string>& folders) {
  std::vector<std::string> reasons;
  for (const std::string& folder : folders) {
    auto file = std::make_unique<GateFile>();
    const auto created = file->create_in(folder, interval);
    if (created) return file;
    reasons.push_back(created.error().message);
  }
  return fail(fmt::format("no folder can hold the gate ({})", fmt::join(reasons, "; ")));
}

Result<> GateFile::create_in(const std::string& folder, GateInterval interval) {
  const auto opened = open_gate_folder(folder);
  if (!opened) return fail(opened.error());
  remove_abandoned_gates(folder);
  // The file gets the name that others sweep only once it is locked.
  std::string draft = folder + "/XXXXXXXX";
  const Fd writable(mkostemp(draft.data(), O_CLOEXEC));
  if (!writable) return fail_errno("cannot create a file in " + folder);
  path_ = draft;
  if (auto filled = fill(writable.get(), interval); !filled) return filled;
  fd_.reset(open(draft.c_str(), O_RDONLY | O_CLOEXEC));
  lock_.reset(open(draft.c_str(), O_RDONLY | O_CLOEXEC));
  const std::string name = fmt::format("{}/{}-{}.so", folder, kGateName, draft.substr(draft.size() - 6));
  if (!fd_ || !lock_ || flock(lock_.get(), LOCK_SH) != 0 || fchmod(writable.get(), 0444) != 0 ||
      renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, name.c_str(), RENAME_NOREPLACE) != 0) {
    return fail_errno("cannot create " + name);
  }
  path_ = name;
  return {};
}

Result<> GateFile::fill(int fd, GateInterval interval) {
  if (auto written = write_all(fd, gate_image()); !written) return written;
  const auto layout = read_layout(fd);
  if (!layout) return fail(layout.error());
  layout_ = *layout;
  const uint64_t value = interval.value_or(gate::kAdaptive);
  if (pwrite(fd, &value, sizeof value, static_cast<off_t>(layout_.interval)) != sizeof value) {
    return fail_errno("cannot write the gate's file");
  }
  return {};
}

GateFile::~GateFile() {
  if (!path_.empty()) unlink(path_.c_str());
}

bool GateFile::is_gate_path(std::string_view path) {
  constexpr std::string_view kInMemory = "memfd:";
  path.remove_prefix(path.rfind('/') + 1);
  if (path.starts_with(kInMemory)) path.remove_prefix(kInMemory.size());
  return path.starts_with(kGateName);
}

bool GateFile::has_same_code(std::string code) const {
  const std::string_view own = gate_image().substr(0, layout_.code_bytes);
  if (code.size() != own.size()) return false;
  for (const uint64_t probe : {layout_.allocated, layout_.resizing, layout_.freed, layout_.noticed}) {
    code[probe] = own[probe];
  }
  own.copy(&code[layout_.interval], sizeof(uint64_t), layout_.interval);
  return code == own;
}

}  // namespace allocprof::inject
