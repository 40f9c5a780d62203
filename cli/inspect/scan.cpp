#include "cli/inspect/scan.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "daemon/inspect/memory/live_process.h"

namespace allocprof::cli {
namespace {

// One line of a terminal, which is rewritten, and cleared at the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (width_ > 0) std::ignore = write_all(STDERR_FILENO, "\r" + std::string(width_, ' ') + "\r");
  }

  void show(const std::string& text) {
    width_ = std::max(width_, text.size());
    std::ignore = write_all(STDERR_FILENO, fmt::format("\r{:{}}", text, width_));
  }

 private:
  size_t width_ = 0;
};

}  // namespace

Result<Scan> scan_process(Pid named, bool with_contents) {
  const auto process = inspect::LiveProcess::open(named);
  if (!process) return fail(process.error());
  Scan scan{(*process)->pid(), printable(process::read_comm((*process)->pid())), monotonic_nanos()};
  ProgressLine progress;
  inspect::InspectOptions options{.with_contents = with_contents};
  if (::isatty(STDERR_FILENO)) {
    options.on_progress = [&](std::string_view stage, double share) {
      progress.show(fmt::format("{} ({}): {}, {:.0f}%", scan.comm, scan.pid, stage, 100 * share));
    };
  }
  auto heap = inspect::inspect(**process, options);
  if (!heap) return fail(heap.error());
  scan.heap = std::move(*heap);
  return scan;
}

Result<> for_each_sample(Source& daemon, const wire::Query& query, const Scan& scan, const OnSample& visit) {
  constexpr uint64_t kRoundingBytes = 64;
  wire::LiveBlocksRequest request;
  request.set_pid(scan.pid);
  *request.mutable_query() = query;
  const uint64_t least_age = monotonic_nanos() - scan.began;
  const auto blocks = daemon.live_blocks(request);
  if (!blocks) return fail(blocks.error());
  const int count = std::min({blocks->addresses_size(), blocks->real_sizes_size(), blocks->bytes_size(),
                              blocks->ages_nanos_size(), blocks->origin_numbers_size()});
  for (int at = 0; at < count; at++) {
    const auto place = scan.heap.place_of(blocks->addresses(at));
    const uint32_t origin = blocks->origin_numbers(at);
    // A pool's or a collector's object lies in a much larger block, which says nothing about it.
    if (!place || blocks->real_sizes(at) + kRoundingBytes < place->size / 2) continue;
    if (blocks->ages_nanos(at) >= least_age && origin < static_cast<uint32_t>(blocks->origins_size()))
      visit(blocks->origins(static_cast<int>(origin)), blocks->bytes(at), *place);
  }
  return {};
}

}  // namespace allocprof::cli
