// The file format of the speedscope viewer: JSON with one figure for each stack.
#include <fmt/format.h>

#include "profile/formats/exports.h"
#include "profile/formats/json_text.h"
#include "profile/model/stack_walk.h"
#include "proto/channel.h"

namespace allocprof::profile {
namespace {

Result<std::string> encode_speedscope(const ExportJob& job) {
  const Scope& scope = job.scope;
  const auto [title, amount, figure] = job.measure;
  const Profile& profile = scope.profile();
  wire::Query query;
  query.set_by(wire::BY_STACK);
  SiteFinder sites(profile);

  const Function no_stack{.name = "[no stack]"};
  std::vector<const Function*> frames{&no_stack};
  std::vector<uint32_t> frame_of_function(profile.symbols->functions.size());
  std::vector<uint32_t> stack;
  std::string samples;
  std::vector<int64_t> weights;
  double total = 0;
  for (const Group& group : tally(scope, query, sites).groups) {
    const int64_t weight = round_unbiased(group.*amount.*figure, group.key);
    if (weight <= 0) continue;
    list_functions(profile, group.sample->stack, stack);
    for (uint32_t& entry : stack) {
      uint32_t& frame = frame_of_function[entry];
      if (frame == 0) {
        frame = static_cast<uint32_t>(frames.size());
        frames.push_back(&profile.symbols->functions[entry]);
      }
      entry = frame;
    }
    if (stack.empty()) stack.push_back(0);
    samples += fmt::format("{}[{}]", weights.empty() ? "" : ",", fmt::join(stack, ","));
    if (samples.size() > proto::kMaxReplyBytes)
      return fail("the stacks pass 1 GiB; export pprof, or fewer processes");
    weights.push_back(weight);
    total += static_cast<double>(weight);
  }

  const auto describe = [](const Function* function) {
    return fmt::format(R"({{"name":{},"file":{}}})", json_string(function->name),
                       json_string(function->file));
  };
  return fmt::format(
      R"({{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"allocprof",)"
      R"("shared":{{"frames":{}}},"profiles":[{{"type":"sampled","name":{},"unit":"{}",)"
      R"("startValue":0,"endValue":{:.0f},"samples":[{}],"weights":[{}]}}]}})"
      "\n",
      json_list(frames, describe), json_string(title), figure == &Amount::bytes ? "bytes" : "none", total,
      samples, fmt::join(weights, ","));
}

}  // namespace

ExportFormat speedscope_format() {
  return {.number = wire::ExportRequest::SPEEDSCOPE,
          .name = "speedscope",
          .suffixes = {".speedscope.json", ".speedscope"},
          .media_type = "application/json",
          .encode = encode_speedscope};
}

}  // namespace allocprof::profile
