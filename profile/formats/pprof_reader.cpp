// Reads a pprof file into a profile. profile_file.h says why this is not left to protobuf alone.
#include <absl/container/flat_hash_map.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "base/files.h"
#include "base/runtime_traits.h"
#include "base/text.h"
#include "base/units.h"
#include "profile/formats/foreign_samples.h"
#include "profile/formats/heap_stats_file.h"
#include "profile/formats/page_profiles_file.h"
#include "profile/formats/pprof_symbols.h"
#include "profile/formats/profile_file.h"
#include "profile/formats/sample_types.h"
#include "profile/model/doubted_lines.h"

namespace allocprof::profile {
namespace {

constexpr size_t kMaxStackNodes = 64'000'000;  // About twice what the daemon's table holds.
// The deepest stack that the daemon keeps takes a hundredth of this.
constexpr size_t kMaxSampleBytes = size_t{1} << 20;

void make_printable(std::string& text) { text = printable(text); }

void make_printable(google::protobuf::RepeatedPtrField<std::string>& texts) {
  for (std::string& text : texts) make_printable(text);
}

void make_printable(wire::Image& image) {
  for (std::string* text :
       {image.mutable_comm(), image.mutable_command_line(), image.mutable_mode(), image.mutable_cgroup(),
        image.mutable_unit(), image.mutable_container(), image.mutable_why_windows()}) {
    make_printable(*text);
  }
  for (auto* texts : {image.mutable_allocators(), image.mutable_gaps(), image.mutable_notes(),
                      image.mutable_unknown_live_allocators()})
    make_printable(*texts);
}

// Version 1 gave the mode as a word, and showed windows only through `coverage`. In windows it lost track of
// the blocks of every allocator.
void upgrade_from_version_1(wire::Image& image) {
  constexpr std::array<std::string_view, 5> kModes{"none", "uprobes", "windows", "waiting", "gate"};
  if (image.observation() != wire::Image::UNOBSERVED) return;
  if (const auto mode = std::ranges::find(kModes, image.mode()); mode != kModes.end())
    image.set_observation(static_cast<wire::Image::Observation>(mode - kModes.begin()));
  const bool had_windows = image.coverage() < 1 || image.observation() == wire::Image::WINDOWS;
  if (had_windows && image.unknown_live_allocators().empty())
    *image.mutable_unknown_live_allocators() = image.allocators();

  // It also gave the gate's pause as a note, which views would repeat for each process.
  const auto take_pause = [&image](const std::string& note) {
    constexpr std::string_view kWords = " the gate paused it for ";
    const size_t at = note.find(kWords);
    if (at == std::string::npos) return false;
    const double milliseconds = std::strtod(note.c_str() + at + kWords.size(), nullptr);
    image.set_gate_pause_seconds(std::max(image.gate_pause_seconds(), milliseconds / 1e3));
    return true;
  };
  auto& notes = *image.mutable_notes();
  notes.erase(std::remove_if(notes.begin(), notes.end(), take_pause), notes.end());
}

double sane(double value) { return std::isfinite(value) && value > 0 ? value : 0; }

// Notes a bad reference and carries on with a harmless one; `read` then reports the damage.
class PprofReader {
 public:
  PprofReader(PprofTables& tables, const HeapColumns& columns, Symbols symbols)
      : tables_(tables), file_(tables.file), columns_(columns), symbols_(std::move(symbols)) {}

  Result<Profile> read() && {
    for (int number = 0; number < file_.location_size(); ++number)
      locations_[file_.location(number).id()] = static_cast<uint32_t>(number);
    if (!file_.has_extras()) foreign_.emplace(tables_, symbols_, columns_.period());
    if (file_.has_extras()) read_extras();
    if (!file_.extras().runtime_traits().empty()) read_traits();
    pprof::Sample sample;
    for (const std::string_view raw : tables_.samples) {
      damaged_ |= raw.size() > kMaxSampleBytes ||
                  !sample.ParseFromArray(raw.data(), static_cast<int>(raw.size())) ||
                  sample.value_size() != file_.sample_type_size();
      if (damaged_) break;
      read_sample(sample);
      if (profile_.stacks.size() > kMaxStackNodes)
        return fail("it has more than the limit of 64 million frames");
    }
    const std::string& stats = file_.extras().stats();
    damaged_ = damaged_ || (!stats.empty() && !unpack_heap_stats(stats, profile_));
    damaged_ |= file_.kind() >= kKindNames.size();
    if (damaged_) return fail(kDamagedTables);
    profile_.kind = static_cast<Kind>(file_.kind());
    profile_.pages =
        saved_page_profiles(std::move(*file_.mutable_mapped()), std::move(*file_.mutable_resident()));
    profile_.time_unix_nanos = std::max<int64_t>(file_.time_nanos(), 0);
    profile_.absent = columns_.absent();
    profile_.knows_waste =
        file_.has_extras() && static_cast<size_t>(file_.extras().live_waste_size()) == tables_.samples.size();
    if (foreign_) foreign_->describe(profile_);
    profile_.symbols = std::make_shared<Symbols>(std::move(symbols_));
    return std::move(profile_);
  }

 private:
  using Index = absl::flat_hash_map<uint64_t, uint32_t>;

  std::string_view text(int64_t index) {
    damaged_ |= !tables_.has_text(index);
    return tables_.text(index);
  }

  void read_extras() {
    pprof::Extras& extras = *file_.mutable_extras();
    for (const size_t size :
         {extras.image_size(), extras.holders_size(), extras.ended_size(), extras.allocated_variance_size(),
          extras.live_variance_size(), extras.unknown_objects_size(), extras.unknown_bytes_size(),
          extras.unknown_variance_size()}) {
      damaged_ |= size != tables_.samples.size();
    }
    for (wire::Image& image : *extras.mutable_images()) {
      upgrade_from_version_1(image);
      make_printable(profile_.images.emplace_back(std::move(image)));
    }
    for (const auto& set : extras.holder_sets()) {
      std::ranges::sort(profile_.holder_sets.emplace_back(set.images().begin(), set.images().end()));
    }
    profile_.health = extras.health();
    make_printable(*profile_.health.mutable_warnings());
    auto& losses = *profile_.health.mutable_losses();
    losses.clear();
    for (const auto& [reason, count] : extras.health().losses()) losses[printable(reason)] = count;
    profile_.start_unix_nanos = extras.start_unix_nanos();
    profile_.sample_bytes = columns_.period();
    profile_.lacks_errors = extras.lacks_errors();
    damaged_ |= static_cast<size_t>(extras.timeline_size()) > kMaxTimelinePoints;
    for (const auto& point : extras.timeline())
      profile_.timeline.push_back({point.unix_nanos(), point.live_bytes(), point.rss_bytes()});
  }

  // A list that a later release has added is passed over.
  void read_traits() {
    auto traits = std::make_shared<RuntimeTraits>();
    for (const auto& written : file_.extras().runtime_traits()) {
      for (const auto& [name, list] : kTraitLists) {
        if (name == written.name())
          ((*traits).*list).assign(written.values().begin(), written.values().end());
      }
    }
    symbols_.traits = std::move(traits);
  }

  void read_locations(const pprof::Sample& sample) {
    stack_.clear();
    for (const uint64_t id : sample.location_id()) {
      const auto found = locations_.find(id);
      damaged_ |= found == locations_.end();
      if (!damaged_) stack_.push_back(found->second);
    }
  }

  uint32_t add_stack(std::span<const uint32_t> leaf_first) {
    uint32_t node = 0;
    for (auto at = leaf_first.rbegin(); at != leaf_first.rend(); ++at) {
      const uint32_t location = *at;
      // Most nodes have one callee, which directly follows them: only the others need the hash table.
      const uint32_t next = node + 1;
      const bool is_last = next == profile_.stacks.size();
      const bool follows =
          !is_last && profile_.stacks[next].caller == node && profile_.stacks[next].location == location;
      const uint32_t callee =
          is_last || follows
              ? next
              : branches_.try_emplace(uint64_t{node} << 32 | location, profile_.stacks.size()).first->second;
      if (callee == profile_.stacks.size()) profile_.stacks.push_back({location, node});
      node = callee;
    }
    return node;
  }

  uint32_t label(int64_t string_index) {
    if (string_index == 0) return 0;
    const auto [entry, added] = labels_.try_emplace(string_index, profile_.labels.size());
    if (added) profile_.labels.emplace_back(text(string_index));
    return entry->second;
  }

  uint32_t doubted_label(uint32_t type) {
    const auto [entry, added] = doubted_labels_.try_emplace(type, profile_.labels.size());
    if (added) profile_.labels.push_back(type_label(profile_.labels[type], true));
    return entry->second;
  }

  void read_sample(const pprof::Sample& written) {
    const int index = static_cast<int>(profile_.samples.size());
    const Amount allocated = columns_.allocated(written), live = columns_.live(written);
    if (foreign_ && allocated.empty() && live.empty()) return;  // It is of another kind, such as CPU time.
    read_locations(written);
    Sample& sample =
        profile_.samples.emplace_back(Sample{.stack = add_stack(foreign_ ? foreign_->without_allocator(stack_)
                                                                         : std::span<const uint32_t>(stack_)),
                                             .allocated = allocated,
                                             .live = live});
    bool is_doubted = false;
    for (const pprof::Label& written_label : written.label()) {
      const std::string_view key = text(written_label.key());
      if (key == "allocator") sample.allocator = label(written_label.str());
      if (key == "type" || key == "allocation class") sample.type = label(written_label.str());
      is_doubted |= key == "line_in_doubt";
    }
    if (is_doubted) sample.type = doubted_label(sample.type);
    sample.is_size_estimated = file_.has_extras() && profile_.labels[sample.type] == kEstimatedSizeType;
    if (foreign_) return foreign_->estimate_errors(stack_, sample);
    const pprof::Extras& extras = file_.extras();
    sample.image = extras.image(index);
    sample.holders = extras.holders(index);
    damaged_ |= sample.holders >= profile_.holder_sets.size();
    sample.ended = extras.ended(index);
    sample.allocated.variance = sane(extras.allocated_variance(index));
    sample.live.variance = sane(extras.live_variance(index));
    if (index < extras.interval_size())
      sample.allocated.interval = sample.live.interval = static_cast<float>(sane(extras.interval(index)));
    if (index < extras.allocated_waste_size()) sample.allocated.waste = sane(extras.allocated_waste(index));
    if (index < extras.live_waste_size()) sample.live.waste = sane(extras.live_waste(index));
    for (Amount* amount : {&sample.allocated, &sample.live}) {
      if (extras.real_sizes()) *amount = amount->plus_bytes(-std::min(amount->waste, amount->bytes));
    }
    sample.unknown = {sane(extras.unknown_objects(index)), sane(extras.unknown_bytes(index)),
                      sane(extras.unknown_variance(index))};
  }

  const PprofTables& tables_;
  pprof::Profile& file_;
  const HeapColumns& columns_;
  Profile profile_;
  Symbols symbols_;
  Index locations_;
  Index doubted_labels_;
  Index branches_;
  Index labels_;
  std::optional<ForeignSamples> foreign_;  // For a file without extras.
  std::vector<uint32_t> stack_;            // The locations of the sample that is being read.
  bool damaged_ = false;
};

Result<std::string> read_bounded(int fd) {
  struct stat status{};
  const bool oversized = ::fstat(fd, &status) == 0 && static_cast<size_t>(status.st_size) > kMaxProfileBytes;
  Result<std::string> bytes = oversized ? fail("", EFBIG) : read_all(fd, kMaxProfileBytes);
  if (bytes) return bytes;
  const int code = bytes.error().code;
  return fail(code == EFBIG ? "it is over the limit of " + format_size(kMaxProfileBytes)
                            : std::generic_category().message(code));
}

Result<std::string> read_bytes(const std::string& path) {
  const Fd file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? read_bounded(file.get()) : fail(std::generic_category().message(errno));
}

Failure unreadable_profile(const std::string& path, const Error& error) {
  return fail(
      fmt::format("cannot read {}: {}; give a heap profile, such as 'allocprof run -o' or 'export' writes",
                  printable(path), error.message));
}

}  // namespace

Result<Profile> decode_pprof(std::string_view bytes) {
  auto tables = read_tables(bytes);
  if (!tables) return fail(tables.error());
  const auto columns = HeapColumns::find(*tables);
  if (!columns) return fail(columns.error());
  auto symbols = read_symbols(*tables);
  if (!symbols) return fail(symbols.error());
  // protobuf would log bad text on stderr, beside the one line that this returns.
  const google::protobuf::LogSilencer quiet;
  return PprofReader(*tables, *columns, std::move(*symbols)).read();
}

Result<Profile> read_profile(const std::string& path) {
  auto profile = read_bytes(path).and_then(decode_pprof);
  if (!profile) return unreadable_profile(path, profile.error());
  return profile;
}

Result<std::string> read_checked_profile(const std::string& path) {
  auto bytes = read_bytes(path);
  if (const auto profile = bytes.and_then(decode_pprof); !profile)
    return unreadable_profile(path, profile.error());
  return bytes;
}

}  // namespace allocprof::profile
