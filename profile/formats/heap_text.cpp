#include "profile/formats/heap_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "profile/formats/fields.h"
#include "profile/formats/pprof_tables.h"

namespace allocprof::profile {
namespace {

constexpr std::string_view kHeading = "heap profile:";
constexpr std::string_view kBlanks = " \t\r";
// A list of modules may define names such as $build for its paths. Real ones have one or two.
constexpr size_t kMaxPathVariables = 16;
constexpr size_t kMaxPathBytes = 4096;

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

// Takes one line apart from the left, passing over blanks.
class LineParser {
 public:
  explicit LineParser(std::string_view line) : rest_(without_blanks(line)) {}

  std::string_view rest() const { return rest_; }
  bool take(std::string_view words) { return rest_.starts_with(words) && skip(words.size()); }
  bool take_number(uint64_t& number, int base = 10) {
    const size_t prefix = base == 16 && rest_.starts_with("0x") ? 2 : 0;
    const auto [end, error] =
        std::from_chars(rest_.data() + prefix, rest_.data() + rest_.size(), number, base);
    return error == std::errc() && skip(end - rest_.data());
  }
  std::string_view take_until(std::string_view ends) {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(ends));
    skip(word.size());
    return word;
  }

 private:
  bool skip(size_t size) {
    rest_ = without_blanks(rest_.substr(size));
    return true;
  }

  std::string_view rest_;
};

struct TextFigures {
  uint64_t live_objects = 0;
  uint64_t live_bytes = 0;
  uint64_t alloc_objects = 0;
  uint64_t alloc_bytes = 0;

  bool take_from(LineParser& line) {
    return line.take_number(live_objects) && line.take(":") && line.take_number(live_bytes) &&
           line.take("[") && line.take_number(alloc_objects) && line.take(":") &&
           line.take_number(alloc_bytes) && line.take("]") && line.take("@");
  }
};

class HeapTextConverter {
 public:
  explicit HeapTextConverter(std::string_view text) : text_(without_byte_order_mark(text)) {}

  Result<std::string> convert() && {
    if (auto read = read_heading(next_line()); !read) return fail(read.error());
    bool is_in_modules = false;
    while (!text_.empty()) {
      const std::string_view line = next_line();
      if (is_in_modules) {
        read_module(line);
      } else if (line == "MAPPED_LIBRARIES:" || line == "--- Memory map: ---") {
        is_in_modules = true;
      } else if (line.starts_with('#')) {
        read_named_frame(LineParser(line.substr(1)));
      } else if (!line.empty() && !read_stack(LineParser(line))) {
        return fail(
            fmt::format("it is a text heap profile, but its line {} is damaged or cut short", lines_));
      }
      if (is_full()) return fail(kTooManyEntries);
    }
    finish_stack();
    place_frames();
    if (live_bytes_ < heading_.live_bytes) {
      file_.add_comment(
          strings_.intern(std::string(kWarningComment) +
                          "the file's stacks add up to less than its first line says; it may be cut short"));
      file_.add_comment(strings_.intern(kInexactComment));
    }
    return samples_ + file_.SerializeAsString();
  }

 private:
  std::string_view next_line() {
    const std::string_view line = text_.substr(0, text_.find('\n'));
    text_.remove_prefix(std::min(line.size() + 1, text_.size()));
    ++lines_;
    return without_blanks(line);
  }

  bool is_full() const {
    return stacks_ + file_.location_size() + file_.mapping_size() + named_.size() > kMaxEntries;
  }

  Result<> read_heading(std::string_view text) {
    LineParser line(text);
    if (!line.take(kHeading) || !heading_.take_from(line))
      return fail("it is a text heap profile, but its first line is damaged or cut short");
    const std::string_view kind = line.take_until("/ ");
    if (line.take("/")) line.take_number(period_);
    if (kind == "heapprofile") {
      period_ = 1;
    } else if (kind == "heap") {
      period_ /= 2;  // For the sake of early readers, Go states twice its interval.
    } else if (kind != "heap_v2" && kind != "heapz_v2") {
      return fail(fmt::format("it is a text profile of '{:.40}', not of a heap's blocks", kind));
    }
    // A writer that does not count freed blocks repeats the live figures, or gives zeros.
    has_allocated_ = kind == "heapprofile" ||
                     (heading_.alloc_objects != heading_.live_objects && heading_.alloc_objects != 0) ||
                     (heading_.alloc_bytes != heading_.live_bytes && heading_.alloc_bytes != 0);
    const auto describe = [this](pprof::ValueType& value, const char* type, const char* unit) {
      value.set_type(strings_.intern(type));
      value.set_unit(strings_.intern(unit));
    };
    if (has_allocated_) {
      describe(*file_.add_sample_type(), "alloc_objects", "count");
      describe(*file_.add_sample_type(), "alloc_space", "bytes");
    }
    describe(*file_.add_sample_type(), "inuse_objects", "count");
    describe(*file_.add_sample_type(), "inuse_space", "bytes");
    describe(*file_.mutable_period_type(), "space", "bytes");
    file_.set_period(static_cast<int64_t>(std::min<uint64_t>(period_, INT64_MAX)));
    return {};
  }

  // Divides by the chance that a block of the stack's mean size is sampled, and rounds down, as pprof does.
  void add_scaled(uint64_t objects, uint64_t bytes) {
    const auto count = static_cast<double>(objects), size = static_cast<double>(bytes);
    const bool is_sampled = period_ > 1 && objects > 0 && bytes > 0;
    const double scale = is_sampled ? 1 / (1 - std::exp(-(size / count) / static_cast<double>(period_))) : 1;
    for (const double value : {count, size})
      sample_.add_value(static_cast<int64_t>(std::min(value * scale, 0x1p62)));
  }

  bool read_stack(LineParser line) {
    finish_stack();
    TextFigures figures;
    if (!figures.take_from(line)) return false;
    ++stacks_;
    live_bytes_ += figures.live_bytes;
    if (has_allocated_) add_scaled(figures.alloc_objects, figures.alloc_bytes);
    add_scaled(figures.live_objects, figures.live_bytes);
    // The byte before a return address is in the call.
    for (uint64_t address = 0; addresses_.size() < kMaxEntries && line.take_number(address, 16);)
      addresses_.push_back(address - 1);
    return line.rest().empty();
  }

  // Go's other comments, such as "# Sys = 1234", do not start with an address.
  void read_named_frame(LineParser line) {
    uint64_t address = 0;
    if (sample_.value().empty() || !line.rest().starts_with("0x") || !line.take_number(address, 16)) return;
    const std::string_view call = line.take_until("\t"), place = line.rest();
    const std::string_view name = call.substr(0, call.rfind("+0x")), file = place.substr(0, place.rfind(':'));
    const auto [id, is_new] = locations_.try_emplace({address, name}, file_.location_size() + 1);
    named_.push_back(id->second);
    if (!is_new) return;
    pprof::Location& location = add_location(address);
    if (name.empty()) return;
    uint64_t number = 0;
    if (file.size() < place.size()) LineParser(place.substr(file.size() + 1)).take_number(number);
    pprof::Line& written = *location.add_line();
    written.set_function_id(function_id(name, file));
    written.set_line(static_cast<int64_t>(std::min<uint64_t>(number, UINT32_MAX)));
  }

  uint64_t function_id(std::string_view name, std::string_view file) {
    const auto [id, is_new] = functions_.try_emplace({name, file}, file_.function_size() + 1);
    if (is_new) {
      pprof::Function& function = *file_.add_function();
      function.set_id(id->second);
      function.set_name(strings_.intern(name));
      function.set_filename(strings_.intern(file));
    }
    return id->second;
  }

  pprof::Location& add_location(uint64_t address) {
    pprof::Location& location = *file_.add_location();
    location.set_id(file_.location_size());
    location.set_address(address);
    return location;
  }

  // Where Go has named a stack, that is the stack: it leaves out only the frames of its own allocator.
  void finish_stack() {
    if (sample_.value().empty()) return;
    sample_.mutable_location_id()->Add(named_.begin(), named_.end());
    if (!named_.empty()) addresses_.clear();
    for (const uint64_t address : addresses_) {
      const auto [id, is_new] = locations_.try_emplace({address, ""}, file_.location_size() + 1);
      if (is_new) add_location(address);
      sample_.add_location_id(id->second);
    }
    samples_ += field_header(pprof::Profile::kSampleFieldNumber, sample_.ByteSizeLong());
    sample_.AppendToString(&samples_);
    sample_.Clear();
    addresses_.clear();
    named_.clear();
  }

  // A line is one of /proc/PID/maps, or "START-END: PATH (@OFFSET) BUILD_ID", or "NAME=VALUE".
  void read_module(std::string_view text) {
    LineParser line(text);
    uint64_t start = 0, end = 0, offset = 0;
    if (!line.take_number(start, 16) || !line.take("-") || !line.take_number(end, 16)) {
      if (const size_t sign = text.find('='); sign != text.npos && variables_.size() < kMaxPathVariables)
        variables_["$" + std::string(without_blanks(text.substr(0, sign)))] =
            without_blanks(text.substr(sign + 1));
      return;
    }
    std::string_view path, build_id;
    if (line.take(":")) {
      path = line.take_until(kBlanks);
      if (line.take("(@") && line.take_number(offset, 16)) line.take(")");
      build_id = line.take_until(kBlanks);
    } else {
      if (line.take_until(kBlanks).find('x') == text.npos || !line.take_number(offset, 16)) return;
      line.take_until(kBlanks);  // The device.
      line.take_until(kBlanks);  // The inode.
      path = line.rest();
      if (constexpr std::string_view kDeleted = " (deleted)"; path.ends_with(kDeleted))
        path.remove_suffix(kDeleted.size());
    }
    pprof::Mapping& mapping = *file_.add_mapping();
    mapping.set_id(file_.mapping_size());
    mapping.set_memory_start(start);
    mapping.set_memory_limit(end);
    mapping.set_file_offset(offset);
    mapping.set_filename(strings_.intern(expanded(path)));
    mapping.set_build_id(strings_.intern(build_id));
  }

  std::string expanded(std::string_view path) const {
    for (const auto& [name, value] : variables_) {
      if (path.starts_with(name))
        return std::string(value.substr(0, kMaxPathBytes)).append(path.substr(name.size()));
    }
    return std::string(path);
  }

  void place_frames() {
    std::map<uint64_t, const pprof::Mapping*> by_end;
    for (const pprof::Mapping& mapping : file_.mapping()) by_end[mapping.memory_limit()] = &mapping;
    for (pprof::Location& location : *file_.mutable_location()) {
      const auto found = by_end.upper_bound(location.address());
      if (found != by_end.end() && found->second->memory_start() <= location.address())
        location.set_mapping_id(found->second->id());
    }
  }

  std::string_view text_;  // What is still to be read.
  size_t lines_ = 0;
  TextFigures heading_;
  uint64_t period_ = 0;
  bool has_allocated_ = false;

  pprof::Profile file_;  // All but the samples.
  StringTable strings_{file_};
  std::string samples_;
  size_t stacks_ = 0;
  uint64_t live_bytes_ = 0;
  absl::flat_hash_map<std::pair<uint64_t, std::string_view>, uint64_t> locations_;
  absl::flat_hash_map<std::pair<std::string_view, std::string_view>, uint64_t> functions_;
  std::map<std::string, std::string_view> variables_;

  // The stack that is being read.
  pprof::Sample sample_;
  std::vector<uint64_t> addresses_;
  std::vector<uint64_t> named_;  // Ids of locations.
};

}  // namespace

bool is_heap_text(std::string_view bytes) { return without_byte_order_mark(bytes).starts_with(kHeading); }

Result<std::string> heap_text_as_pprof(std::string_view text) { return HeapTextConverter(text).convert(); }

}  // namespace allocprof::profile
