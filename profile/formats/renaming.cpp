#include "profile/formats/renaming.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "profile/formats/fields.h"
#include "profile/formats/gzip.h"
#include "profile/formats/pprof_symbols.h"

namespace allocprof::profile {
namespace {

void replace_symbols(const Symbols& symbols, StringTable& strings, pprof::Profile& file) {
  std::vector<uint64_t> ids;
  ids.reserve(file.location_size());
  for (const pprof::Location& location : file.location()) ids.push_back(location.id());
  file.clear_mapping();
  file.clear_location();
  file.clear_function();
  std::vector<uint32_t> all(ids.size());
  std::iota(all.begin(), all.end(), 0);
  write_symbols(symbols, all, strings, file);
  for (int at = 0; at < file.location_size(); ++at) file.mutable_location(at)->set_id(ids[at]);
}

void update_remarks(const Renamed& renamed, StringTable& strings, PprofTables& tables) {
  const auto is_outdated = [&](std::string_view remark) {
    return std::ranges::any_of(renamed.completed_paths, [&](const std::string& path) {
      return remark.find("names or lines are missing for " + path + ": ") != remark.npos;
    });
  };
  auto& comments = *tables.file.mutable_comment();
  comments.erase(std::remove_if(comments.begin(), comments.end(),
                                [&](int64_t comment) { return is_outdated(tables.text(comment)); }),
                 comments.end());
  for (const std::string& warning : renamed.warnings)
    comments.Add(strings.intern(std::string(kWarningComment) + warning));
  if (!tables.file.has_extras()) return;
  auto& warnings = *tables.file.mutable_extras()->mutable_health()->mutable_warnings();
  warnings.erase(std::remove_if(warnings.begin(), warnings.end(), is_outdated), warnings.end());
  for (const std::string& warning : renamed.warnings) warnings.Add(printable(warning));
}

Result<std::string> rename_one_profile(std::string_view bytes, const Rename& rename, bool with_pages) {
  auto tables = read_tables(bytes);
  if (!tables) return fail(tables.error());
  auto symbols = read_symbols(*tables);
  if (!symbols) return fail(symbols.error());
  pprof::Profile& file = tables->file;
  const Renamed renamed = rename(*symbols);
  StringTable strings(file);
  replace_symbols(*symbols, strings, file);
  update_remarks(renamed, strings, *tables);

  for (std::string* pages : {file.mutable_mapped(), file.mutable_resident()}) {
    if (!with_pages || pages->empty()) continue;
    auto named = rename_one_profile(*pages, rename, false);
    if (!named) return fail("one of its page profiles is damaged");
    *pages = std::move(*named);
  }
  std::vector<std::string> pieces(1);
  for (const std::string_view sample : tables->samples)
    pieces[0].append(field_header(pprof::Profile::kSampleFieldNumber, sample.size())).append(sample);
  pieces.push_back(file.SerializeAsString());
  return gzip(pieces);
}

}  // namespace

Result<std::string> rename_frames(std::string_view bytes, const Rename& rename) {
  return rename_one_profile(bytes, rename, true);
}

}  // namespace allocprof::profile
