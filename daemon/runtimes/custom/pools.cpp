#include "daemon/runtimes/custom/pools.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "daemon/binary/target_files.h"
#include "daemon/runtimes/custom/custom.h"

namespace allocprof {
namespace {

constexpr size_t kMaxPools = 64;

// As the process would find it; with no process, as the daemon does.
std::shared_ptr<const process::Module> open_as(Pid pid, const std::string& path, process::Modules& modules) {
  const auto root = open_file(proc_path(pid, "root"), O_PATH);
  const std::string whole = path.starts_with('/') ? path : process::read_working_folder(pid) + '/' + path;
  Fd file = root ? binary::open_in_root(root->get(), whole) : Fd();
  if (!file) return nullptr;
  std::error_code error;
  const std::string resolved =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file.get()), error);
  return modules.of_descriptor(pid, std::move(file), resolved);
}

}  // namespace

bool Pools::Pool::is_in(const process::Module& module) const {
  if (!module.file) return false;
  if (module.path == resolved_path || module.path == spec.file) return true;
  if (spec.file.find('/') != std::string::npos) return false;
  return fnmatch(spec.file.c_str(), std::string(base_name(module.path)).c_str(), 0) == 0 ||
         module.file->soname() == spec.file;
}

Result<std::vector<std::string>> Pools::learn(const std::vector<std::string>& specs, bool is_launch,
                                              const std::vector<Pid>& pids, process::Modules& modules) {
  std::vector<Pool> pools = pools_;
  std::vector<std::string> warnings;
  for (const std::string& text : specs) {
    auto spec = runtimes::parse_pool_spec(text);
    if (!spec) return fail(spec.error());
    Pool pool{text, std::move(*spec)};
    auto module = open_as(pids.empty() ? getpid() : pids[0], pool.spec.file, modules);
    if (!module && !is_launch) module = open_as(getpid(), pool.spec.file, modules);
    if (module) pool.resolved_path = module->path;
    for (const Pid pid : pids) {
      for (const process::MappedRange& range : process::read_executable_maps(pid)) {
        auto mapped = modules.of_mapping(process::live_thread(pid), range);
        if (pool.is_in(*mapped)) module = std::move(mapped);
      }
    }
    const std::string file = printable(pool.spec.file);
    if (module && module->file) {
      runtimes::Findings findings;
      if (auto added = runtimes::add_pool(*module->file, pool.spec, findings); !added)
        return fail("--probe: " + printable(added.error().message), EINVAL);
    } else if (file.find('/') != std::string::npos) {
      return fail(
          fmt::format("--probe: {} is not a program or library; give its full path, or its name alone", file),
          ENOENT);
    } else {
      warnings.push_back(
          fmt::format("--probe: no file named {} is loaded yet; it is probed if one is.", file));
    }
    std::erase_if(pools, [&](const Pool& old) {
      return old.spec.name == pool.spec.name && old.spec.file == pool.spec.file;
    });
    pools.push_back(std::move(pool));
    if (pools.size() > kMaxPools) return fail("a daemon takes at most 64 --probe pools; restart it");
  }
  pools_ = std::move(pools);
  return warnings;
}

void Pools::recognise(const process::Module& module, runtimes::Findings& findings) const {
  for (const Pool& pool : pools_) {
    if (!pool.is_in(module)) continue;
    if (const auto added = runtimes::add_pool(*module.file, pool.spec, findings); !added)
      findings.gaps.push_back(
          fmt::format("The {} heap is not covered: {}.", pool.spec.name, added.error().message));
  }
}

std::string Pools::description_for(const process::Module& module) const {
  std::string description;
  for (const Pool& pool : pools_) {
    if (pool.is_in(module)) description += pool.text + '\n';
  }
  return description;
}

}  // namespace allocprof
