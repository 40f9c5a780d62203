// Scripts rely on these keys. docs/formats.md lists them, and they are only ever added to.
#include <nlohmann/json.hpp>

#include "cli/inspect/inspect_report.h"

namespace allocprof::cli {
namespace {

using Json = nlohmann::ordered_json;

void put_share(Json& object, const inspect::Share& share) {
  object["bytes"] = share.bytes;
  object["blocks"] = share.blocks;
  object["unreachable_bytes"] = share.unreachable_bytes;
  object["unreachable_blocks"] = share.unreachable_blocks;
  object["undecided_bytes"] = share.undecided_bytes;
}

Json holders_json(const std::vector<inspect::Holder>& holders) {
  Json list = Json::array();
  for (const inspect::Holder& holder : holders)
    list.push_back({{"path", holder.path}, {"bytes", holder.bytes}});
  return list;
}

Json group_json(const InspectAnswer& answer, const inspect::InspectedGroup& group) {
  Json object;
  object["type"] = group.name;
  object["kind"] = inspect::Group::kKindNames[static_cast<size_t>(group.kind)];
  put_share(object, group);
  object["smallest_bytes"] = group.smallest;
  object["largest_bytes"] = group.largest;
  object["held_by"] = group.holders.empty() ? std::vector<std::string>() : group.holders[0].path;
  object["holders"] = holders_json(group.holders);
  object["lost_holders"] = holders_json(group.lost_holders);
  const auto origin = answer.origins.find(group.number);
  object["site"] = origin == answer.origins.end() ? Json()
                                                  : Json{{"function", origin->second.function()},
                                                         {"file", origin->second.file()},
                                                         {"line", origin->second.line()},
                                                         {"recorded_bytes", origin->second.bytes()}};
  if (!group.contents.empty()) object["contents"] = group.contents;
  return object;
}

}  // namespace

std::string inspection_json(const InspectAnswer& answer) {
  const inspect::Inspection& heap = answer.scan.heap;
  Json object;
  object["pid"] = answer.scan.pid;
  object["comm"] = answer.scan.comm;
  put_share(object, heap);
  object["unreachable_is_known"] = heap.doubt.empty();
  object["complete"] = heap.is_complete;
  object["warnings"] = heap.warnings;
  object["pause_nanos"] = heap.pause_nanos;
  object["allocators"] = Json::array();
  for (size_t at = 0; at < heap.allocators.size(); at++) {
    const inspect::AllocatorTotals& totals = heap.allocators[at];
    if (!totals.is_present()) continue;
    object["allocators"].push_back({{"name", inspect::kAllocatorNames[at]},
                                    {"bytes", totals.bytes},
                                    {"blocks", totals.blocks},
                                    {"cached_bytes", totals.cached_bytes},
                                    {"own_bytes", totals.own_bytes}});
  }
  object["unlisted_bytes"] = heap.unlisted_bytes;
  object["unlisted_objects"] = Json::array();
  for (const auto& [name, count] : heap.unlisted_objects)
    object["unlisted_objects"].push_back({{"type", name}, {"objects", count}});
  object["group_count"] = heap.groups.size();
  object["groups"] = Json::array();
  for (size_t at = 0; at < answer.shown_groups; at++)
    object["groups"].push_back(group_json(answer, heap.groups[at]));
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace allocprof::cli
