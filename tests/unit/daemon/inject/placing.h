// The fixture for tests that place the gate in a process of their own, with no daemon.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "daemon/inject/placement.h"
#include "daemon/process/remote_memory.h"
#include "gate/state.h"
#include "tests/system/support/child.h"

namespace allocprof::inject {

using test::Puppet;

inline std::string own_program(const std::string& name) {
  return test::build_path("tests/unit/daemon/inject/bin/" + name);
}

class Placing : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "placing the gate needs root";
    file_ = GateFile::create_in_memory().value();
  }

  static constexpr auto kAmple = std::chrono::seconds(10);  // An allowance that no pause reaches.

  static std::string target(const std::string& variant = "") { return own_program("gate_target" + variant); }

  // A loaded machine can make every attempt too slow, and the daemon would try again too.
  template <class Try>
  static std::invoke_result_t<Try> patiently(Try attempt) {
    std::invoke_result_t<Try> result;
    (void)test::eventually([&] { return (result = attempt()) || result.error().code != EAGAIN; });
    return result;
  }

  Result<> remove(const Puppet& process) const {
    return patiently([&] { return remove_gate(process.pid(), *file_); });
  }

  PlacedGate place(const Puppet& process, const PlacementOptions& options = {.interval = 0}) {
    auto placement = patiently([&] { return place_gate(process.pid(), *file_, options); });
    if (!placement) throw std::runtime_error(placement.error().message);
    address_ = placement->address;
    return *placement;
  }

  int64_t tracked(const Puppet& process) const {
    auto memory = process::RemoteMemory::open(process.pid()).value();
    const auto workspace = memory.read<gate::State>(address_ + file_->layout().state).workspace;
    return memory.read<int64_t>(workspace + offsetof(gate::Workspace, filter.size));
  }

  int64_t change_by(Puppet& process, const std::string& command) const {
    const int64_t before = tracked(process);
    process.tell(command);
    return tracked(process) - before;
  }

  static auto descriptors(const Puppet& process) {
    return std::distance(std::filesystem::directory_iterator("/proc/" + process.id() + "/fd"), {});
  }

  std::unique_ptr<GateFile> file_;
  uint64_t address_ = 0;
};

}  // namespace allocprof::inject
