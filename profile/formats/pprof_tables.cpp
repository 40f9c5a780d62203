#include "profile/formats/pprof_tables.h"

#include <google/protobuf/stubs/logging.h>

#include "base/text.h"
#include "profile/formats/fields.h"
#include "profile/formats/gzip.h"
#include "profile/formats/heap_text.h"
#include "profile/formats/other_formats.h"
#include "profile/formats/profile_file.h"

namespace allocprof::profile {
namespace {

// Every function is compared with every trait. Today's runtimes have under 2 KiB of them.
constexpr size_t kMaxTraitBytes = size_t{16} << 10;

Result<> split_off_samples(std::string_view bytes, PprofTables& tables) {
  std::string rest;
  size_t entries = 0, trait_bytes = 0;
  const auto count = [&entries](const RawField&) { return ++entries <= kMaxEntries; };
  const bool whole = for_each_field(bytes, [&](const RawField& field) {
    if (field.number == pprof::Profile::kSampleFieldNumber) {
      tables.samples.push_back(field.payload);
      return count(field);
    }
    rest += field.whole;
    const bool is_extras = field.number == pprof::Profile::kExtrasFieldNumber;
    const bool is_mapping = field.number == pprof::Profile::kMappingFieldNumber;
    const auto count_inner = [&](const RawField& inner) {
      if (is_extras && inner.number == pprof::Extras::kRuntimeTraitsFieldNumber)
        trait_bytes += inner.whole.size();
      if (!is_mapping) return count(inner);
      return inner.number != pprof::Mapping::kExtrasFieldNumber || for_each_field(inner.payload, count);
    };
    const bool nests = is_extras || is_mapping || field.number == pprof::Profile::kLocationFieldNumber;
    return count(field) && (!nests || for_each_field(field.payload, count_inner));
  });
  if (entries > kMaxEntries) return fail(kTooManyEntries);
  if (trait_bytes > kMaxTraitBytes) return fail("its runtimes' traits are over the limit of 16 KiB");
  // protobuf would log bad text on stderr, beside the one line that this returns.
  const google::protobuf::LogSilencer quiet;
  if (!whole || !tables.file.ParseFromString(rest) || tables.file.string_table().empty() ||
      tables.file.sample_type().empty()) {
    return fail(why_not_pprof(bytes));
  }
  return {};
}

}  // namespace

Result<PprofTables> read_tables(std::string_view bytes) {
  if (bytes.empty()) return fail("it is empty");
  PprofTables tables;
  const auto go_on_with = [&](std::string converted) {
    tables.unpacked = std::make_unique<std::string>(std::move(converted));
    bytes = *tables.unpacked;
  };
  if (is_gzip(bytes)) {
    if (auto done = gunzip(bytes, kMaxProfileBytes).map(go_on_with); !done) return fail(done.error());
  }
  if (is_heap_text(bytes)) {
    if (auto done = heap_text_as_pprof(bytes).map(go_on_with); !done) return fail(done.error());
  }
  if (auto split = split_off_samples(bytes, tables); !split) return fail(split.error());
  for (std::string& text : *tables.file.mutable_string_table()) text = printable(text);
  return tables;
}

StringTable::StringTable(pprof::Profile& file) : file_(file) {
  for (int number = 0; number < file.string_table_size(); ++number)
    numbers_.try_emplace(file.string_table(number), number);
  intern("");
}

int64_t StringTable::intern(std::string_view text) {
  const auto [entry, added] = numbers_.try_emplace(std::string(text), file_.string_table_size());
  if (added) file_.add_string_table(printable(text));
  return entry->second;
}

}  // namespace allocprof::profile
