// Reads pprof files from the wire format, sharing no code with the product.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace allocprof::test {

struct Frame {
  std::string function;  // Without its parameter list.
  std::string file;
  int64_t line = 0;
};

struct Sample {
  std::vector<Frame> frames;  // Leaf first.
  std::map<std::string, int64_t> values;
  std::map<std::string, std::string> labels;

  // Whether the stack has these functions in this order, leaf first, with any others between.
  bool passes_through(const std::vector<std::string>& functions) const;
};

struct Totals {
  int64_t alloc_objects = 0;
  int64_t alloc_space = 0;
  int64_t inuse_objects = 0;
  int64_t inuse_space = 0;

  bool operator==(const Totals&) const = default;
};
std::ostream& operator<<(std::ostream& stream, const Totals& totals);
// `count` blocks of `size` bytes, all live.
Totals kept(int64_t count, int64_t size);

struct Profile {
  std::vector<std::string> columns;
  std::vector<Sample> samples;
  std::vector<std::string> comments;

  Profile where(const std::function<bool(const Sample&)>& wanted) const;
  Profile through(const std::vector<std::string>& functions) const;
  Profile labelled(const std::string& key, const std::string& value) const;

  int64_t sum(const std::string& column) const;
  Totals totals() const;
  // The totals of the stacks that contain `function`.
  Totals at(const std::string& function) const { return through({function}).totals(); }
};

// Throws on a file that is not gzipped or that refers to something it lacks.
Profile read_pprof(const std::string& path);

}  // namespace allocprof::test
