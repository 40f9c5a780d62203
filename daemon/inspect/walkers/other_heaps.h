// Tells from a process's files which runtimes and allocators it has, so that an answer can name the heap that
// it could not list.
#pragma once

#include "daemon/inspect/walkers/listing.h"

namespace allocprof::inspect {

// Returns the file that holds the CPython interpreter, if any.
const LoadedFile* find_python(const std::vector<LoadedFile>& files);

struct OtherHeap {
  std::string_view name;
  bool is_collected = false;
};
constexpr std::string_view kGoHeap = "Go";

std::vector<OtherHeap> find_other_heaps(const std::vector<LoadedFile>& files, const Listing& listing);

}  // namespace allocprof::inspect
