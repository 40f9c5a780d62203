// The processor's four watchpoints, kept on random words of one process, with a program on their writes.
#pragma once

#include <array>
#include <random>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "daemon/binary/elf_file.h"

namespace allocprof::capture {

class Watchpoints {
 public:
  static constexpr size_t kCount = 4;

  // New threads inherit them; children do not.
  static Result<Watchpoints> open(int program, const std::vector<uint32_t>& threads,
                                  binary::AddressRange range);
  Result<> scatter(binary::AddressRange range);

 private:
  uint64_t random_word(binary::AddressRange range);

  std::array<std::vector<Fd>, kCount> events_;  // Each watches one word, in every thread.
  std::mt19937_64 random_{std::random_device()()};
};

}  // namespace allocprof::capture
