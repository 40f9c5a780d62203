#include "tests/system/support/daemon.h"

#include <gtest/gtest.h>

#include <iostream>
#include <sstream>

namespace allocprof::test {
namespace {

bool says_ready(const std::string& log) {
  for (size_t at = log.find("ready"); at != std::string::npos; at = log.find("ready", at + 1)) {
    if (at == 0 || !std::isalpha(static_cast<unsigned char>(log[at - 1]))) return true;
  }
  return false;
}

}  // namespace

Daemon::Daemon(const Args& flags, const Args& wrapper)
    : process_(std::make_unique<Child>(wrapper + Args{daemon_path(), "--socket", socket()} + flags)) {
  if (!eventually([&] { return says_ready(log()) || !process_->running(); }) || !says_ready(log())) {
    throw std::runtime_error("allocprofd did not get ready: " + log());
  }
}

Daemon::~Daemon() {
  if (!process_ || !(testing::Test::HasFailure() || std::uncaught_exceptions() > 0)) return;
  try {
    std::cerr << "allocprofd's log:\n" << log();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
}

int Daemon::stop(int signal) {
  process_->signal(signal);
  const int status = process_->wait();
  process_.reset();
  return status;
}

Outcome Daemon::cli(const Args& args) const { return run(Args{cli_path()} + args, client()); }

std::string Daemon::answer(const Args& args) const { return output_of(Args{cli_path()} + args, client()); }

Json Daemon::json(const Args& args) const { return Json::parse(answer(args + Args{"--json"})); }

Profile Daemon::profile(const Args& view) const {
  const std::string path = folder_ / "export.pb.gz";
  answer(Args{"export", "-o", path} + view);
  return read_pprof(path);
}

Json Daemon::status_of(const std::string& pid) const {
  const Json status = json({"status"});
  const auto found = having(status.at("processes"), "pid", std::stoi(pid));
  if (found.size() != 1) throw std::runtime_error("status should list " + pid + " once: " + status.dump());
  return found[0];
}

Json cli_json(const Args& args) { return Json::parse(output_of(Args{cli_path()} + args + Args{"--json"})); }

Profile profile_run(const Args& flags, const Args& command, const Launch& launch) {
  const TempDir folder;
  const std::string path = folder / "run.pb.gz";
  output_of(Args{cli_path(), "run", "-o", path} + flags + Args{"--"} + command, launch);
  return read_pprof(path);
}

pid_t daemon_of(const Child& run) {
  std::istringstream children(contents("/proc/" + run.id() + "/task/" + run.id() + "/children"));
  for (std::string child; children >> child;) {
    if (contents("/proc/" + child + "/comm") == "allocprofd\n") return std::stoi(child);
  }
  throw std::runtime_error("run has no daemon");
}

std::vector<Json> having(const Json& list, const std::string& key, const Json& value) {
  std::vector<Json> found;
  for (const Json& item : list) {
    if (item.at(key) == value) found.push_back(item);
  }
  return found;
}

}  // namespace allocprof::test
