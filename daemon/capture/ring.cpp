#include "daemon/capture/ring.h"

#include <algorithm>

namespace allocprof::capture {

Result<Ring> Ring::open(int map_fd, size_t bytes) {
  // The second copy need only be as long as a record.
  constexpr size_t kLongestRecord = size_t{128} << 10;
  auto consumer = MappedMemory::map(map_fd, 0, kPage, PROT_READ | PROT_WRITE);
  if (!consumer) return fail(consumer.error());
  auto producer =
      MappedMemory::map(map_fd, kPage, kPage + bytes + std::min(bytes, kLongestRecord), PROT_READ);
  if (!producer) return fail(producer.error());
  Ring ring;
  ring.consumer_ = std::move(*consumer);
  ring.producer_ = std::move(*producer);
  ring.mask_ = bytes - 1;
  return ring;
}

}  // namespace allocprof::capture
