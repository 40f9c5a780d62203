#include "cli/invoker.h"

#include <grp.h>
#include <pwd.h>

#include <charconv>
#include <cstdlib>

namespace allocprof::cli {
namespace {

std::optional<uint32_t> id_from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value ? value : "";
  uint32_t id = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id);
  if (error != std::errc() || end != text.end() || id == UINT32_MAX) return std::nullopt;
  return id;
}

}  // namespace

std::optional<Invoker> find_invoker() {
  const auto uid = id_from_environment("SUDO_UID");
  if (::geteuid() != 0 || uid.value_or(0) == 0) return std::nullopt;
  const passwd* account = ::getpwuid(*uid);
  Invoker invoker{*uid, id_from_environment("SUDO_GID").value_or(account ? account->pw_gid : *uid)};
  invoker.groups = {invoker.gid};
  if (!account) return invoker;
  invoker.name = account->pw_name;
  invoker.home = account->pw_dir;
  int count = 1;
  while (::getgrouplist(invoker.name.c_str(), invoker.gid, invoker.groups.data(), &count) < 0) {
    invoker.groups.resize(count);
  }
  invoker.groups.resize(count);
  return invoker;
}

Result<OutputFile> create_output(const std::string& path) {
  auto file = OutputFile::create(path);
  if (const auto invoker = find_invoker(); file && invoker) file->set_owner(invoker->uid, invoker->gid);
  return file;
}

}  // namespace allocprof::cli
