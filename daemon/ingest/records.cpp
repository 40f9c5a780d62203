#include "daemon/ingest/records.h"

#include <algorithm>

#include "bpf/core/sampling.h"
#include "bpf/core/strata.h"

namespace allocprof::ingest {
namespace {

std::span<const std::byte> part_of(std::span<const std::byte> bytes, size_t offset, size_t length) {
  bytes = bytes.subspan(std::min(offset, bytes.size()));
  return bytes.first(std::min(length, bytes.size()));
}

}  // namespace

double chance_of(const ap_block& block) {
  if (block.size != 0 && block.weighted_size > block.size)
    return static_cast<double>(block.size) / static_cast<double>(block.weighted_size);
  return static_cast<double>(ap_chance(block.size, block.interval)) / AP_CERTAIN;
}

heap::Sampling sampling_of(const ap_block& block) {
  // A program that samples itself gives no interval, but a small block stands for about one.
  if (block.weighted_size > block.size) return {.interval = block.weighted_size - block.size};
  return {block.interval, block.stratum, ap_level_interval(block.level)};
}

RecordedStack::RecordedStack(const ap_stack& stack, std::span<const std::byte> bytes)
    : captured_{.ip = stack.ip,
                .ip_is_return_address = stack.ip_is_return_address != 0,
                .memory = {{{stack.base[0], part_of(bytes, 0, stack.length[0])},
                            {stack.base[1], part_of(bytes, stack.second_offset, stack.length[1])}}}} {
  std::ranges::copy(stack.registers, captured_.registers.begin());
  size_t count = 0;
  for (const ap_diverted_return& one :
       std::span(stack.diverted, std::min<size_t>(stack.diverted_count, AP_MAX_DIVERTED))) {
    if (one.slot != 0) diverted_[count++] = {one.slot, one.address};
  }
  captured_.diverted_returns = std::span(diverted_).first(count);
}

}  // namespace allocprof::ingest
