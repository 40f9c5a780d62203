// Keeps a profile's error bars through a tool that drops our extras, such as `go tool pprof -proto`.
//
// Such a tool keeps comments and labels. A label that changed between two exports would stop `pprof -base`
// and scrapers from matching their samples, so the bars go in a comment. It gives each stack's variance for
// each byte, which still holds when samples are merged or some are left out.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"

namespace allocprof::profile {

// Adds a frame to the key of a stack, from the leaf up. pprof may move a mapping, but only by whole pages.
uint32_t extend_stack_key(uint32_t key, uint64_t address);

// Rounded to a thousandth or so, and ordered as the numbers are: the variance for each allocated and for each
// live byte, the interval, and the lost events.
using ErrorCodes = std::array<uint16_t, 4>;

class ErrorCommentWriter {
 public:
  // The samples of one stack must come together.
  void add(uint32_t key, const Amount& allocated, const Amount& live);
  std::string finish() &&;

 private:
  struct Stack {
    uint32_t key = 0;
    Amount allocated;
    Amount live;
  };
  void keep_heaviest();

  std::vector<Stack> stacks_;
  ErrorCodes widest_{};
};

class ErrorCommentReader {
 public:
  // Passes over other comments. A merged file has one from each of its parts.
  void read(std::string_view comment);
  bool has_any() const { return has_any_; }
  // A stack that was too light to be listed gets the widest errors of all.
  void restore(uint32_t key, Sample& sample) const;

 private:
  absl::flat_hash_map<uint32_t, ErrorCodes> listed_;
  ErrorCodes widest_{};
  bool has_any_ = false;
};

}  // namespace allocprof::profile
