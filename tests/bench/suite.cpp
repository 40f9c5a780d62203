#include "tests/bench/suite.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace allocprof::test {
namespace {

struct Row {
  std::vector<double> values;  // One a round.
  std::string note;
  bool failed = false;
  std::vector<std::vector<Figure>> details;  // One list a round.
};

// "median (least..most)" over the rounds.
std::string spread(size_t rounds, const std::function<double(size_t)>& figure) {
  std::vector<double> values(rounds);
  for (size_t round = 0; round < rounds; ++round) values[round] = figure(round);
  std::ranges::sort(values);
  const double median = (values[rounds / 2] + values[(rounds - 1) / 2]) / 2;
  const int digits = median >= 100 ? 0 : median >= 2 ? 2 : 3;
  return fmt::format("{1:.{0}f} ({2:.{0}f}..{3:.{0}f})", digits, median, values.front(), values.back());
}

void print_table(const Suite& suite, const std::map<std::string, Row>& rows, size_t rounds) {
  const auto reference = [&](const char* name) {
    return rows.contains(name) && !rows.at(name).failed ? &rows.at(name).values : nullptr;
  };
  const auto* native = reference(kNative);
  const auto* floor = native ? reference(kFloor) : nullptr;
  const auto print = [](auto... cells) { fmt::print("  {:<36} {:<24} {:<22} {:<19} {}\n", cells...); };

  fmt::print("\n{}: median (least..most) of {} rounds\n", suite.name, rounds);
  print("", suite.unit, native ? "times native" : "", floor ? "empty traps added" : "", "");
  for (const Contender& contender : suite.contenders) {
    const Row& row = rows.at(contender.name);
    if (row.failed) {
      print(contender.name, "FAILED", "", "", row.note);
      continue;
    }
    const auto ratio = [&](size_t i) { return row.values[i] / (*native)[i]; };
    const auto traps = [&](size_t i) {
      return (row.values[i] - (*native)[i]) / ((*floor)[i] - (*native)[i]);
    };
    print(contender.name, spread(rounds, [&](size_t i) { return row.values[i]; }),
          native ? spread(rounds, ratio) : "", floor ? spread(rounds, traps) : "", row.note);
    for (size_t detail = 0; detail < row.details[0].size(); ++detail) {
      print("  " + row.details[0][detail].name,
            spread(rounds, [&](size_t i) { return row.details[i].at(detail).value; }), "", "", "");
    }
  }
  std::fflush(stdout);
}

}  // namespace

bool run_suite(const Suite& suite, int rounds) {
  rounds = std::min(rounds, suite.max_rounds);
  std::map<std::string, Row> rows;
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < suite.contenders.size(); ++turn) {
      // Each round starts one further on, so that no contender always follows the same one.
      const Contender& contender = suite.contenders[(turn + round) % suite.contenders.size()];
      Row& row = rows[contender.name];
      if (row.failed) continue;
      try {
        const Reading reading = contender.measure();
        row.values.push_back(reading.value);
        row.note = reading.note;
        row.details.push_back(reading.details);
      } catch (const std::exception& error) {
        row = {{}, error.what(), true};
      }
    }
  }
  print_table(suite, rows, rounds);
  return std::ranges::none_of(rows, [](const auto& row) { return row.second.failed; });
}

}  // namespace allocprof::test
