#include "daemon/process/image.h"

#include <algorithm>

#include "base/text.h"
#include "daemon/process/cgroup.h"

namespace allocprof::process {

void Collections::add(const Collections& more) {
  count += more.count;
  pause_nanos += more.pause_nanos;
  longest_pause_nanos = std::max(longest_pause_nanos, more.longest_pause_nanos);
}

void Image::add_allocator(std::string_view name) {
  std::string shown = printable(name);
  if (std::ranges::count(allocators, shown) == 0) allocators.push_back(std::move(shown));
}

void Image::note_sampling(uint64_t interval) {
  if (!was_sampled && sample_bytes == 0) sample_bytes = interval;
  if (first_interval == 0) first_interval = interval;
  was_sampled = true;
}

void Image::note_sample(uint64_t interval, bool is_stratified, uint64_t time) {
  recent_intervals.add(interval, time);
  sample_bytes = is_stratified ? recent_intervals.coarsest() : interval;
}

void Image::read_cgroup() {
  const Cgroups cgroups = read_cgroups(pid);
  if (cgroups.paths.empty()) return;
  cgroup = printable(cgroups.paths[0]);
  unit = printable(cgroups.unit);
  container = cgroups.container;
}

void Image::read_from_proc() {
  const auto status = read_status(pid);
  if (!status) return;
  comm = printable(read_comm(pid));
  command_line = printable(read_command_line(pid));
  uid = status->uid;
  owner = read_owner(pid).value_or(0);
  before_attach_bytes = status->anonymous_bytes;
  read_cgroup();
}

}  // namespace allocprof::process
