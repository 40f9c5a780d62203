// Folded stacks, which flamegraph.pl and most other flame graph tools read: one line for each stack, with its
// functions from the root and then one figure.
#include <algorithm>

#include "profile/formats/exports.h"
#include "profile/model/stack_walk.h"
#include "proto/channel.h"

namespace allocprof::profile {
namespace {

Result<std::string> encode_folded(const ExportJob& job) {
  const Profile& profile = job.scope.profile();
  std::vector<std::string> names;
  for (const Function& function : profile.symbols->functions) {
    std::ranges::replace(names.emplace_back(function.name), ';', ':');
  }
  wire::Query query;
  query.set_by(wire::BY_STACK);
  SiteFinder sites(profile);
  std::string text;
  std::vector<uint32_t> functions;
  for (const Group& group : tally(job.scope, query, sites).groups) {
    const int64_t value = round_unbiased(group.*job.measure.amount.*job.measure.figure, group.key);
    if (value <= 0) continue;
    list_functions(profile, group.sample->stack, functions);
    if (functions.empty()) text += "[no stack];";
    for (const uint32_t function : functions) text.append(names[function]).push_back(';');
    text.back() = ' ';
    text.append(std::to_string(value)).push_back('\n');
    if (text.size() > proto::kMaxReplyBytes)
      return fail("the folded stacks pass 1 GiB; export pprof, or fewer processes");
  }
  return text;
}

}  // namespace

ExportFormat folded_format() {
  return {.number = wire::ExportRequest::FOLDED,
          .name = "folded",
          .suffixes = {".folded", ".collapsed"},
          .media_type = "text/plain; charset=utf-8",
          .encode = encode_folded};
}

}  // namespace allocprof::profile
