#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <regex>

#include "tests/bench/suite.h"
#include "tests/system/support/environment.h"

namespace allocprof::test {
namespace {

Suites all_suites() {
  Suites suites;
  add_overhead_suites(suites);
  add_daemon_suites(suites);
  add_d_suites(suites);
  add_leak_suites(suites);
  add_lineage_suites(suites);
  add_gate_suites(suites);
  add_machine_suites(suites);
  add_page_suites(suites);
  add_inspect_suites(suites);
  add_ocaml_suites(suites);
  add_python_suites(suites);
  add_question_suites(suites);
  add_sampling_suites(suites);
  add_script_suites(suites);
  add_server_suites(suites);
  add_symbolize_suites(suites);
  return suites;
}

int run_benchmarks(const Args& args) {
  int rounds = 5;
  bool list = false;
  Args filters;
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i] == "--rounds" && i + 1 < args.size()) {
      rounds = std::atoi(args[++i].c_str());
    } else if (args[i] == "--bin" && i + 1 < args.size()) {
      setenv("ALLOCPROF_BIN", std::filesystem::canonical(args[++i]).c_str(), 1);
    } else if (args[i] == "--list") {
      list = true;
    } else {
      filters.push_back(args[i]);
    }
  }
  if (rounds < 1 || filters.size() > 2 || (!filters.empty() && filters[0].starts_with('-'))) {
    throw std::runtime_error(
        "usage: bench [--rounds N] [--bin FOLDER] [--list] [SUITE_REGEX [CONTENDER_REGEX]]");
  }
  if (!list && geteuid() != 0) throw std::runtime_error("probes need root; use tests/bench/run");
  filters.resize(2);
  isolate_environment();

  bool complete = true;
  for (Suite& suite : all_suites()) {
    if (!std::regex_search(suite.name, std::regex(filters[0]))) continue;
    std::erase_if(suite.contenders, [&](const Contender& contender) {
      return contender.name != kNative && contender.name != kFloor &&
             !std::regex_search(contender.name, std::regex(filters[1]));
    });
    if (list) {
      for (const Contender& contender : suite.contenders)
        fmt::print("{:<24} {}\n", suite.name, contender.name);
    } else if (!suite.contenders.empty()) {
      complete &= run_suite(suite, rounds);
    }
  }
  return complete ? 0 : 1;
}

}  // namespace
}  // namespace allocprof::test

int main(int argc, char** argv) {
  try {
    return allocprof::test::run_benchmarks({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
