#include "daemon/ingest/growth_watch.h"

#include "base/clock.h"
#include "daemon/ingest/unseen_growth.h"

namespace allocprof::ingest {

void GrowthWatch::tick() {
  // Reading a status takes some 30 microseconds, so this is a thousandth of a core.
  constexpr int kLooksInATick = 8;
  if (waiting_.empty()) {
    for (const auto& [pid, image] : images_.running()) waiting_.push_back(pid);
  }
  for (int looks = 0; looks < kLooksInATick && !waiting_.empty(); waiting_.pop_back()) {
    const ImagePointer& image = images_.find(waiting_.back());
    if (!image) continue;
    look_at(*image);
    looks++;
  }
}

void GrowthWatch::look_at(Image& image) {
  // Judging takes longer the larger the process. One that takes long gets 0.5% of a core.
  constexpr uint64_t kRestFactor = 200;
  const uint64_t now = monotonic_nanos();
  if (image.end != Image::End::kRunning || image.shares_heap() || image.is_hidden() ||
      now < image.growth.next_look)
    return;
  if (image.growth.reading && image.growth.reading->time > counted_until_) return;
  const auto status = process::read_status(image.pid);
  if (!status || !status->has_memory || !note_memory(image, *status, monotonic_nanos())) return;
  const uint64_t began = clock_nanos(CLOCK_THREAD_CPUTIME_ID);
  judge_growth(image, images_.pages(), ledger_, now);
  const uint64_t cost = clock_nanos(CLOCK_THREAD_CPUTIME_ID) - began;
  image.growth.next_look = cost < 5 * kMillisecond ? 0 : now + cost * kRestFactor;
}

}  // namespace allocprof::ingest
