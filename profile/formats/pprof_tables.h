// A file's bytes taken as far as pprof's messages: unpacked, converted if they are text, and parsed but for
// the samples, which would take gigabytes as objects. Reading a profile and renaming its frames both start
// here.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "proto/pprof.pb.h"

namespace allocprof::profile {

// An empty entry takes two bytes in a file and a hundred in memory, so size alone is no bound.
constexpr size_t kMaxEntries = 8'000'000;
constexpr const char* kTooManyEntries = "it has more than the limit of 8 million entries";
constexpr const char* kDamagedTables = "it is damaged: its tables do not agree";

// The comments that say what a tool which drops our extras must not lose.
constexpr std::string_view kExactComment = "allocprof: exact";
constexpr std::string_view kInexactComment = "allocprof: not exact";
constexpr std::string_view kWarningComment = "warning: ";

struct PprofTables {
  pprof::Profile file;                    // Its strings are printable, and there is at least one.
  std::vector<std::string_view> samples;  // Each is a serialized pprof::Sample.
  std::unique_ptr<std::string> unpacked;  // What `samples` point into, unless that is the caller's bytes.

  // Returns an empty string for an index that the table lacks.
  std::string_view text(int64_t index) const {
    return has_text(index) ? file.string_table(static_cast<int>(index)) : std::string_view();
  }
  bool has_text(int64_t index) const { return index >= 0 && index < file.string_table_size(); }
};

Result<PprofTables> read_tables(std::string_view bytes);

// Adds to a file's table of strings, each once.
class StringTable {
 public:
  explicit StringTable(pprof::Profile& file);

  int64_t intern(std::string_view text);

 private:
  pprof::Profile& file_;
  absl::flat_hash_map<std::string, int64_t> numbers_;
};

}  // namespace allocprof::profile
