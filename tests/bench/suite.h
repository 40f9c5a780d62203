// A benchmark is a table: contenders that each take one reading, again and again, in turn.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace allocprof::test {

struct Figure {
  std::string name;
  double value = 0;
};

struct Reading {
  double value = 0;
  std::string note;             // Printed after the row; the last round's stands.
  std::vector<Figure> details;  // Printed under the row. Every round gives the same names in the same order.
};

struct Contender {
  std::string name;
  std::function<Reading()> measure;  // Throws if it cannot.
};

// Rows are compared with these two where a suite has them, round by round. No filter leaves them out.
constexpr const char* kNative = "native";
constexpr const char* kFloor = "empty uprobe";

struct Suite {
  std::string name;
  std::string unit;
  std::vector<Contender> contenders;
  int max_rounds = 1000;  // For suites too slow to repeat often.
};
using Suites = std::vector<Suite>;

// Prints the suite's table; false if a contender failed.
bool run_suite(const Suite& suite, int rounds);

void add_overhead_suites(Suites& suites);
void add_daemon_suites(Suites& suites);
void add_d_suites(Suites& suites);
void add_leak_suites(Suites& suites);
void add_lineage_suites(Suites& suites);
void add_gate_suites(Suites& suites);
void add_machine_suites(Suites& suites);
void add_page_suites(Suites& suites);
void add_inspect_suites(Suites& suites);
void add_ocaml_suites(Suites& suites);
void add_python_suites(Suites& suites);
void add_question_suites(Suites& suites);
void add_sampling_suites(Suites& suites);
void add_script_suites(Suites& suites);
void add_server_suites(Suites& suites);
void add_symbolize_suites(Suites& suites);

}  // namespace allocprof::test
