// Reads a pprof file into a profile. profile_file.h says why this is not left to protobuf alone.
#include <absl/container/flat_hash_map.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "base/files.h"
#include "base/runtime_traits.h"
#include "base/text.h"
#include "base/units.h"
#include "profile/formats/fields.h"
#include "profile/formats/gzip.h"
#include "profile/formats/heap_stats_file.h"
#include "profile/formats/page_profiles_file.h"
#include "profile/formats/profile_file.h"
#include "proto/pprof.pb.h"

namespace allocprof::profile {
namespace {

// An empty entry takes two bytes in a file and a hundred in memory, so size alone is no bound.
constexpr size_t kMaxEntries = 8'000'000;
constexpr size_t kMaxStackNodes = 64'000'000;  // About twice what the daemon's table holds.
// Every function is compared with every trait. Today's runtimes have under 2 KiB of them.
constexpr size_t kMaxTraitBytes = size_t{16} << 10;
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

// A foreign profile keeps only totals, so this takes all of a stack's blocks to be of the mean size.
double variance_from_period(const Amount& amount, double period) {
  if (period <= 1 || amount.objects <= 0 || amount.bytes <= 0) return 0;
  const double size = amount.bytes / amount.objects;
  return amount.bytes * size / std::expm1(size / period);
}

// Notes a bad reference and carries on with a harmless one; `read` then reports the damage.
class PprofReader {
 public:
  Result<Profile> read(std::string_view bytes) && {
    if (auto split = split_off_samples(bytes); !split) return fail(split.error());
    for (std::string& text : *file_.mutable_string_table()) make_printable(text);
    if (auto found = find_columns(); !found) return fail(found.error());
    read_symbols();
    if (file_.has_extras()) read_extras();
    if (!file_.extras().runtime_traits().empty()) read_traits();
    pprof::Sample sample;
    for (const std::string_view raw : raw_samples_) {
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
    if (damaged_) return fail("it is damaged: its tables do not agree");
    profile_.kind = static_cast<Kind>(file_.kind());
    profile_.pages =
        saved_page_profiles(std::move(*file_.mutable_mapped()), std::move(*file_.mutable_resident()));
    profile_.time_unix_nanos = std::max<int64_t>(file_.time_nanos(), 0);
    profile_.sample_bytes = file_.period() > 1 ? file_.period() : 0;
    profile_.knows_waste =
        file_.has_extras() && static_cast<size_t>(file_.extras().live_waste_size()) == raw_samples_.size();
    if (!file_.has_extras()) describe_foreign();
    profile_.symbols = std::make_shared<Symbols>(std::move(symbols_));
    return std::move(profile_);
  }

 private:
  using Index = absl::flat_hash_map<uint64_t, uint32_t>;

  Result<> split_off_samples(std::string_view bytes) {
    std::string rest;
    size_t entries = 0, trait_bytes = 0;
    const auto count = [&entries](const RawField&) { return ++entries <= kMaxEntries; };
    const bool whole = for_each_field(bytes, [&](const RawField& field) {
      if (field.number == pprof::Profile::kSampleFieldNumber) {
        raw_samples_.push_back(field.payload);
        return count(field);
      }
      rest += field.whole;
      const bool nests = field.number == pprof::Profile::kExtrasFieldNumber ||
                         field.number == pprof::Profile::kLocationFieldNumber;
      const auto count_inner = [&](const RawField& inner) {
        if (field.number == pprof::Profile::kExtrasFieldNumber &&
            inner.number == pprof::Extras::kRuntimeTraitsFieldNumber)
          trait_bytes += inner.whole.size();
        return count(inner);
      };
      return count(field) && (!nests || for_each_field(field.payload, count_inner));
    });
    if (entries > kMaxEntries) return fail("it has more than the limit of 8 million entries");
    if (trait_bytes > kMaxTraitBytes) return fail("its runtimes' traits are over the limit of 16 KiB");
    if (!whole || !file_.ParseFromString(rest) || file_.string_table().empty() ||
        file_.sample_type().empty()) {
      return fail("it is not a pprof profile, or is truncated");
    }
    return {};
  }

  Result<> find_columns() {
    constexpr std::array kTypes{"alloc_objects", "alloc_space", "inuse_objects", "inuse_space"};
    for (int column = 0; column < file_.sample_type_size(); ++column) {
      const auto known = std::ranges::find(kTypes, text(file_.sample_type(column).type()));
      if (known != kTypes.end()) columns_[known - kTypes.begin()] = column;
    }
    if (columns_[1] < 0 && columns_[3] < 0) {
      return fail(fmt::format("it is a profile of '{:.40}', not of a heap",
                              text(file_.sample_type().rbegin()->type())));
    }
    return {};
  }

  const std::string& text(int64_t index) {
    const bool valid = index >= 0 && index < file_.string_table_size();
    damaged_ |= !valid;
    return file_.string_table(valid ? static_cast<int>(index) : 0);
  }

  // Many entries may name one long string, so the copies that the profile keeps are bounded too.
  std::string copy_text(int64_t index) {
    copied_bytes_ += text(index).size();
    damaged_ |= copied_bytes_ > 2 * kMaxProfileBytes;
    return damaged_ ? "" : text(index);
  }

  uint32_t find(const Index& index, uint64_t id) {
    const auto found = index.find(id);
    damaged_ |= found == index.end();
    return found == index.end() ? 0 : found->second;
  }

  void read_symbols() {
    Index mappings;
    Index functions;
    for (const pprof::Mapping& mapping : file_.mapping()) {
      mappings[mapping.id()] = static_cast<uint32_t>(symbols_.mappings.size());
      symbols_.mappings.push_back({copy_text(mapping.filename()), copy_text(mapping.build_id()),
                                   mapping.memory_start() - mapping.file_offset(), mapping.memory_limit(),
                                   symbols_.mappings.empty()});
    }
    for (const pprof::Function& function : file_.function()) {
      functions[function.id()] = static_cast<uint32_t>(symbols_.functions.size());
      symbols_.functions.push_back(
          {copy_text(function.name() != 0 ? function.name() : function.system_name()),
           copy_text(function.system_name()), copy_text(function.filename()), function.has_allocator_type()});
    }
    for (const pprof::Location& written : file_.location()) {
      locations_[written.id()] = static_cast<uint32_t>(symbols_.locations.size());
      Location& location = symbols_.locations.emplace_back(Location{.address = written.address()});
      location.flow = CallFlow::from_bytes(written.call_flow());
      if (written.mapping_id() != 0) location.mapping = find(mappings, written.mapping_id());
      for (const pprof::Line& line : written.line()) {
        location.lines.push_back({find(functions, line.function_id()),
                                  static_cast<uint32_t>(std::clamp<int64_t>(line.line(), 0, UINT32_MAX))});
      }
      if (damaged_) return;
      if (location.lines.empty()) name_by_address(location);
    }
  }

  void name_by_address(Location& location) {
    std::string name = fmt::format("{:#x}", location.address);
    if (location.mapping != Location::kNoMapping) {
      const Mapping& mapping = symbols_.mappings[location.mapping];
      const std::string_view module = base_name(mapping.path);
      name = fmt::format("{:.255}+{:#x}", module, location.address - mapping.start);
    }
    location.lines.push_back({static_cast<uint32_t>(symbols_.functions.size()), 0});
    symbols_.functions.push_back({.name = std::move(name)});
  }

  void read_extras() {
    pprof::Extras& extras = *file_.mutable_extras();
    for (const size_t size :
         {extras.image_size(), extras.holders_size(), extras.ended_size(), extras.allocated_variance_size(),
          extras.live_variance_size(), extras.unknown_objects_size(), extras.unknown_bytes_size(),
          extras.unknown_variance_size()}) {
      damaged_ |= size != raw_samples_.size();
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

  uint32_t read_stack(const pprof::Sample& sample) {
    uint32_t node = 0;
    for (auto id = sample.location_id().rbegin(); id != sample.location_id().rend(); ++id) {
      const uint32_t location = find(locations_, *id);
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
    if (added) profile_.labels.push_back(text(string_index));
    return entry->second;
  }

  void read_sample(const pprof::Sample& written) {
    const int index = static_cast<int>(profile_.samples.size());
    const auto value = [&](int type) {
      return columns_[type] < 0 ? 0 : static_cast<double>(written.value(columns_[type]));
    };
    Sample& sample = profile_.samples.emplace_back(Sample{
        .stack = read_stack(written), .allocated = {value(0), value(1)}, .live = {value(2), value(3)}});
    for (const pprof::Label& written_label : written.label()) {
      const std::string& key = text(written_label.key());
      if (key == "allocator") sample.allocator = label(written_label.str());
      if (key == "type") sample.type = label(written_label.str());
    }
    sample.is_size_estimated = file_.has_extras() && profile_.labels[sample.type] == kEstimatedSizeType;
    if (!file_.has_extras()) {
      for (Amount* amount : {&sample.allocated, &sample.live}) {
        amount->variance = variance_from_period(*amount, static_cast<double>(file_.period()));
      }
      return;
    }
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

  void describe_foreign() {
    if (file_.duration_nanos() > 0)
      profile_.start_unix_nanos = profile_.time_unix_nanos - file_.duration_nanos();
    // pprof keeps the comments of a file that it rewrites, and drops the extras.
    for (const int64_t comment : file_.comment()) {
      constexpr std::string_view kWarning = "warning: ";
      if (text(comment) == "allocprof: not exact")
        profile_.sample_bytes = std::max<uint64_t>(profile_.sample_bytes, 1);
      if (text(comment).starts_with(kWarning) && profile_.health.warnings_size() < 32) {
        profile_.health.add_warnings(text(comment).substr(kWarning.size()));
      }
    }
  }

  pprof::Profile file_;  // All but the samples.
  std::vector<std::string_view> raw_samples_;
  std::array<int, 4> columns_{-1, -1, -1, -1};
  Profile profile_;
  Symbols symbols_;
  Index locations_;
  Index branches_;
  Index labels_;
  size_t copied_bytes_ = 0;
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

}  // namespace

Result<Profile> decode_pprof(std::string_view bytes) {
  if (bytes.empty()) return fail("it is empty");
  // protobuf would log bad text on stderr, beside the one line that this returns.
  const google::protobuf::LogSilencer quiet;
  if (!is_gzip(bytes)) return PprofReader().read(bytes);
  const auto unpacked = gunzip(bytes, kMaxProfileBytes);
  if (!unpacked) return fail(unpacked.error());
  return PprofReader().read(*unpacked);
}

Result<Profile> read_profile(const std::string& path) {
  const Fd file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  auto profile =
      file ? read_bounded(file.get()).and_then(decode_pprof) : fail(std::generic_category().message(errno));
  if (profile) return profile;
  return fail(fmt::format("cannot read {}: {}; give a heap profile that 'allocprof run -o' or 'export' wrote",
                          printable(path), profile.error().message));
}

}  // namespace allocprof::profile
