#include "daemon/serve/snapshot_folder.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <optional>

#include "base/clock.h"
#include "base/output_file.h"
#include "base/text.h"

namespace allocprof::serve {
namespace {

constexpr auto kNanosInMilli = static_cast<int64_t>(kMillisecond);

std::optional<SavedProfile> parse_saved_name(const std::string& name) {
  tm parts{};
  const char* rest = strptime(name.c_str() + (name.find('-') + 1), "%Y%m%dT%H%M%S.", &parts);
  constexpr int kLatestYear = 2200 - 1900;
  if (rest == nullptr || parts.tm_year < 70 || parts.tm_year > kLatestYear) return std::nullopt;
  char* end = nullptr;
  const auto millis = static_cast<int64_t>(strtoul(rest, &end, 10) % 1000);
  SavedProfile saved{(timegm(&parts) * 1000 + millis) * kNanosInMilli};
  if (std::string_view(end).starts_with("Z-"))
    saved.oom_pid = static_cast<uint32_t>(strtoul(end + 2, nullptr, 10));
  return saved.name() == name ? std::optional(saved) : std::nullopt;
}

template <class Visit>
void for_each_entry(const std::string& folder, const Visit& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    visit(*entry);
}

}  // namespace

std::string SavedProfile::name() const {
  const int64_t millis = unix_nanos / kNanosInMilli;
  const std::string time =
      fmt::format("{:%Y%m%dT%H%M%S}.{:03}Z", fmt::gmtime(time_t{millis / 1000}), millis % 1000);
  return oom_pid == 0 ? fmt::format("heap-{}.pb.gz", time) : fmt::format("oom-{}-{}.pb.gz", time, oom_pid);
}

std::vector<SavedProfile> choose_expired(const std::vector<SavedProfile>& saved, const Retention& retention,
                                         int64_t now_unix_nanos) {
  // With this many in each doubling of age, a week of snapshots a minute apart thins to about 200 files.
  constexpr int64_t kPerDoubling = 16;
  // A service in a crash loop would otherwise push out every snapshot.
  constexpr int64_t kMostOomKills = 256;
  std::vector<SavedProfile> expired, kept;
  uint64_t bytes = saved.empty() ? 0 : saved.back().bytes;
  int64_t last_kept = 0;
  auto later_kills = std::ranges::count_if(saved, [](const SavedProfile& one) { return one.oom_pid != 0; });
  for (size_t at = 0; at + 1 < saved.size(); at++) {
    const SavedProfile& one = saved[at];
    const int64_t age = now_unix_nanos - one.unix_nanos;
    // Time is cut into slots that widen with age, and the first snapshot of each is kept. Slots are aligned
    // powers of two, so a snapshot that a wider slot will need is never deleted earlier.
    const auto slot =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(age / kPerDoubling, 1)));
    const bool is_spare =
        one.oom_pid == 0 ? one.unix_nanos / slot == last_kept / slot : later_kills-- > kMostOomKills;
    if (is_spare || static_cast<double>(age) / 1e9 > retention.max_seconds) {
      expired.push_back(one);
      continue;
    }
    if (one.oom_pid == 0) last_kept = one.unix_nanos;
    kept.push_back(one);
    bytes += one.bytes;
  }
  std::ranges::sort(kept, {},
                    [](const SavedProfile& one) { return std::pair(one.oom_pid != 0, one.unix_nanos); });
  for (size_t at = 0; at < kept.size() && bytes > retention.max_bytes; at++) {
    expired.push_back(kept[at]);
    bytes -= kept[at].bytes;
  }
  return expired;
}

Result<SnapshotFolder> SnapshotFolder::open(const std::string& path, const Retention& retention) {
  SnapshotFolder folder;
  std::error_code error;
  folder.path_ = std::filesystem::absolute(path, error);
  folder.retention_ = retention;
  // Profiles hold command lines.
  if (std::filesystem::create_directories(path, error)) ::chmod(path.c_str(), 0700);
  if (!error) folder.lock_.reset(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.lock_ || ::access(path.c_str(), W_OK) != 0) {
    return fail(fmt::format("cannot keep history in {}: {}; give --state-dir a folder that can be written",
                            printable(path), std::generic_category().message(error ? error.value() : errno)));
  }
  if (::flock(folder.lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return fail(fmt::format("another allocprofd keeps its history in {}; give each a --state-dir of its own",
                            printable(path)));
  for_each_entry(path, [](const std::filesystem::directory_entry& entry) {
    if (entry.path().filename().string().starts_with(".allocprof-")) ::unlink(entry.path().c_str());
  });
  return folder;
}

std::vector<SavedProfile> SnapshotFolder::list() const {
  std::vector<SavedProfile> saved;
  for_each_entry(path_, [&](const std::filesystem::directory_entry& entry) {
    std::error_code error;
    auto one = parse_saved_name(entry.path().filename());
    if (one) one->bytes = entry.file_size(error);
    if (one && !error) saved.push_back(*one);
  });
  std::ranges::sort(saved, {}, &SavedProfile::unix_nanos);
  return saved;
}

Result<> SnapshotFolder::save(const SavedProfile& saved, std::string_view contents) const {
  auto written = OutputFile::create(path_of(saved)).and_then([&](OutputFile file) {
    file.keep_private();
    return file.commit(contents);
  });
  if (written) ::fsync(lock_.get());
  for (const SavedProfile& one : choose_expired(list(), retention_, saved.unix_nanos))
    ::unlink(path_of(one).c_str());
  return written;
}

}  // namespace allocprof::serve
