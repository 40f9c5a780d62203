// An mmap region that unmaps itself, such as a ring buffer or a BPF map that is shared with the kernel.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

#include "base/result.h"

namespace allocprof {

class MappedMemory {
 public:
  MappedMemory() = default;

  static Result<MappedMemory> map(int fd, size_t offset, size_t size, int protection,
                                  int flags = MAP_SHARED) {
    void* start = ::mmap(nullptr, size, protection, flags, fd, static_cast<off_t>(offset));
    if (start == MAP_FAILED) return fail_errno("cannot map memory");
    MappedMemory memory;
    memory.start_ = {static_cast<std::byte*>(start), Unmap{size}};
    return memory;
  }

  std::byte* data() const { return start_.get(); }
  template <class T>
  T& as() const {
    return *reinterpret_cast<T*>(data());
  }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* start) const { ::munmap(start, size); }
  };
  std::unique_ptr<std::byte, Unmap> start_{nullptr, Unmap{0}};
};

}  // namespace allocprof
