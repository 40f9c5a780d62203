#include "tests/system/support/memory.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "base/proc.h"

namespace allocprof::test {

std::vector<double> await_heap(Child& target) {
  std::istringstream line(target.read_line());
  const auto sleeps = [](Pid thread) { return status_field(thread, "State").starts_with('S'); };
  if (!eventually([&] { return std::ranges::all_of(list_threads(target.pid()), sleeps); }))
    throw std::runtime_error("the target never sleeps");
  return {std::istream_iterator<double>(line), std::istream_iterator<double>()};
}

const Json& part_of(const Json& explanation, const std::string& name) {
  for (const Json& part : explanation.at("parts")) {
    if (part.at("name") == name) return part;
  }
  throw std::runtime_error("there is no part named " + name);
}

double bytes_of(const Json& explanation, const std::string& name) {
  return part_of(explanation, name).at("bytes");
}

double lost_under_valgrind(const Args& command) {
  std::string log = run(Args{"valgrind", "--leak-check=summary"} + command).err;
  std::erase(log, ',');
  double bytes = 0;
  for (const std::string label : {"definitely lost:", "indirectly lost:"}) {
    const size_t at = log.find(label);
    if (at == std::string::npos) throw std::runtime_error("valgrind said: " + log);
    bytes += std::stod(log.substr(at + label.size()));
  }
  return bytes;
}

}  // namespace allocprof::test
