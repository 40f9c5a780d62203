#include "daemon/app/preflight.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/text.h"
#include "cli/flags/flags.h"
#include "daemon/process/procfs.h"
#include "daemon/runtimes/custom/pools.h"
#include "daemon/select/settings.h"
#include "proto/channel.h"

namespace allocprof {
namespace {

// 0, or why the daemon could not use `path` in that way. It runs as root, whoever checks.
int access_error(const std::string& path, int mode) {
  if (::access(path.c_str(), geteuid() == 0 ? mode : F_OK) == 0) return 0;
  return errno == EACCES && geteuid() != 0 ? 0 : errno;
}

bool is_only_for_root(const std::string& path) {
  return geteuid() != 0 && ::access(path.c_str(), R_OK) != 0 && errno == EACCES;
}

std::filesystem::path folder_above(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// For a folder that the daemon makes if it is missing.
int folder_error(std::filesystem::path folder) {
  while (access_error(folder, F_OK) == ENOENT && folder != folder_above(folder))
    folder = folder_above(folder);
  return access_error(folder / ".", W_OK);
}

Result<> refuse_path(std::string_view flag, const std::string& path, int code) {
  if (code == 0) return {};
  return fail(fmt::format("cannot use {}: {}; choose another path with {}", printable(path),
                          std::generic_category().message(code), flag),
              code);
}

Result<> check_socket_path(const std::string& path) {
  if (const auto address = proto::socket_address(path); !address) return fail(address.error());
  if (struct stat status{}; ::lstat(path.c_str(), &status) == 0 && !S_ISSOCK(status.st_mode))
    return refuse_path("--socket", path, EEXIST);
  return refuse_path("--socket", path, folder_error(folder_above(path)));
}

int output_error(const std::string& path) {
  if (path.empty() || path == "-") return 0;
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return access_error(folder_above(path) / ".", W_OK);
  return S_ISDIR(status.st_mode) ? EISDIR : access_error(path, W_OK);
}

Result<> check_state_folder(const std::string& path) {
  return refuse_path("--state-dir", path, path.empty() ? 0 : folder_error(path));
}

Result<> check_token_file(const serve::HttpOptions& http) {
  if (http.address.host.empty() || is_only_for_root(http.token_file)) return {};
  return serve::HttpAccess::load(http).map([](const serve::HttpAccess&) {});
}

Result<> check_rules(const std::vector<wire::AttachRequest>& rules) {
  process::Modules modules;
  Pools pools;
  for (const wire::AttachRequest& rule : rules) {
    const auto& named_pids = rule.targets().pids();
    const auto pids = process::check_targets({named_pids.begin(), named_pids.end()});
    if (!pids) return fail(pids.error());
    // A file that this user cannot find may be there for root.
    const auto learnt = pools.learn(select::pools_of(rule), rule.launch(), *pids, modules);
    if (!learnt && (geteuid() == 0 || learnt.error().code != ENOENT)) return fail(learnt.error());
  }
  return {};
}

}  // namespace

Result<> preflight(const Settings& settings) {
  const DaemonOptions& options = settings.options;
  return refuse_path("--output", options.output, output_error(options.output))
      .and_then([&] { return check_socket_path(flags::socket_path(options.socket)); })
      .and_then([&] { return check_token_file(options.http); })
      .and_then([&] { return check_state_folder(options.history.folder); })
      .and_then([&] { return check_rules(settings.rules); });
}

}  // namespace allocprof
