#include "profile/formats/exports.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "profile/formats/html/html.h"
#include "profile/formats/profile_file.h"
#include "profile/formats/profilegc.h"
#include "profile/formats/speedscope.h"
#include "profile/model/summary.h"
#include "profile/views/tally.h"
#include "proto/channel.h"

namespace allocprof::profile {
namespace {

struct Measure {
  std::string_view sample_type;
  Amount Group::* amount;
  double Amount::* figure;
};

Result<Measure> measure_of(wire::Order order) {
  switch (order) {
    case wire::LIVE:
      return Measure{"inuse_space", &Group::live, &Amount::bytes};
    case wire::LIVE_COUNT:
      return Measure{"inuse_objects", &Group::live, &Amount::objects};
    case wire::ALLOC:
      return Measure{"alloc_space", &Group::allocated, &Amount::bytes};
    case wire::ALLOC_COUNT:
      return Measure{"alloc_objects", &Group::allocated, &Amount::objects};
    default:
      return fail("an export is of one moment, so it has no growth or rate; sort by live or alloc");
  }
}

Result<std::string> encode_folded(const Scope& scope, const Measure& measure) {
  const Profile& profile = scope.profile();
  std::vector<std::string> names;
  for (const Function& function : profile.symbols->functions) {
    std::ranges::replace(names.emplace_back(function.name), ';', ':');
  }
  wire::Query query;
  query.set_by(wire::BY_STACK);
  SiteFinder sites(profile);
  std::string text;
  std::vector<uint32_t> functions;
  for (const Group& group : tally(scope, query, sites).groups) {
    const int64_t value = round_unbiased(group.*measure.amount.*measure.figure, group.key);
    if (value <= 0) continue;
    functions.clear();
    for (uint32_t node = group.sample->stack; node != 0; node = profile.stacks[node].caller) {
      for (const Line& line : profile.symbols->locations[profile.stacks[node].location].lines) {
        functions.push_back(line.function);
      }
    }
    if (functions.empty()) text += "[no stack];";
    for (auto function = functions.rbegin(); function != functions.rend(); ++function) {
      text.append(names[*function]).push_back(';');
    }
    text.back() = ' ';
    text.append(std::to_string(value)).push_back('\n');
    if (text.size() > proto::kMaxReplyBytes)
      return fail("the folded stacks pass 1 GiB; export pprof, or fewer processes");
  }
  return text;
}

Result<std::string> encode_as(const wire::ExportRequest& request, const Scope& scope, const Measure& measure,
                              const Scope* base) {
  const std::string_view chosen = request.has_measure() ? measure.sample_type : "";
  switch (request.format()) {
    case wire::ExportRequest::FOLDED:
      return encode_folded(scope, measure);
    case wire::ExportRequest::PROFILEGC:
      return encode_profilegc(scope);
    case wire::ExportRequest::SPEEDSCOPE:
      return encode_speedscope(scope, measure.sample_type, measure.amount, measure.figure);
    case wire::ExportRequest::HTML:
      return encode_html(scope, {.metric = chosen, .base = base});
    default:
      return encode_pprof(scope, chosen);
  }
}

}  // namespace

wire::ExportRequest::Format format_for(std::string_view path) {
  const std::string name = lowercase(path);
  if (name.ends_with("profilegc.log")) return wire::ExportRequest::PROFILEGC;
  if (name.ends_with(".html") || name.ends_with(".htm")) return wire::ExportRequest::HTML;
  if (name.ends_with(".speedscope.json") || name.ends_with(".speedscope"))
    return wire::ExportRequest::SPEEDSCOPE;
  const bool folded = name.ends_with(".folded") || name.ends_with(".collapsed");
  return folded ? wire::ExportRequest::FOLDED : wire::ExportRequest::PPROF;
}

int64_t round_unbiased(double value, uint64_t key) {
  if (!(std::abs(value) < 0x1p62)) return value > 0 ? int64_t{1} << 62 : 0;
  const double whole = std::floor(value);
  const double threshold = static_cast<double>(key >> 11) * 0x1p-53;
  return static_cast<int64_t>(whole) + (value - whole > threshold ? 1 : 0);
}

Result<wire::ExportReply> export_profile(const Profile& profile, const wire::ExportRequest& request,
                                         const Scope* base) {
  if (!wire::ExportRequest::Format_IsValid(request.format())) {
    return fail("this allocprofd does not know that format; restart it from the same release as allocprof");
  }
  const auto scope = Scope::create(profile, request.selection());
  if (!scope) return fail(scope.error());
  const auto measure = measure_of(request.measure());
  if (!measure) return fail(measure.error());
  auto contents = encode_as(request, *scope, *measure, base);
  if (!contents) return fail(contents.error());
  wire::ExportReply reply;
  reply.set_contents(std::move(*contents));
  *reply.mutable_summary() = summarize(*scope);
  return reply;
}

}  // namespace allocprof::profile
