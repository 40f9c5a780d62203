#include "daemon/inspect/memory/loaded_files.h"

#include <elf.h>

#include "base/text.h"
#include "daemon/process/modules.h"

namespace allocprof::inspect {
namespace {

bool place_by_segments(const process::Area& code, LoadedFile& file) {
  // A placed gate is not laid out as its segments say.
  if (file.elf() == nullptr || file.module->is_profiler_code) return false;
  std::vector<binary::Segment> segments = file.elf()->segments();
  std::erase_if(segments, [](const binary::Segment& segment) { return segment.type != PT_LOAD; });
  const auto mapped = std::ranges::find_if(segments, [&](const binary::Segment& segment) {
    return (segment.flags & PF_X) != 0 && page_of(segment.offset) <= code.file_offset &&
           code.file_offset < segment.offset + segment.file_size;
  });
  if (mapped == segments.end()) return false;
  file.bias = code.start - (mapped->address - mapped->offset + code.file_offset);
  file.code = {file.bias + mapped->address, file.bias + mapped->address + mapped->memory_size};
  file.range = file.code;
  std::vector<RangeSet::Run> data;
  for (const binary::Segment& segment : segments) {
    const uint64_t start = file.bias + segment.address, end = start + segment.memory_size;
    file.range = {std::min(file.range.start, page_of(start)),
                  std::max(file.range.end, align_up(end, kPageSize))};
    if ((segment.flags & PF_W) != 0) data.push_back({page_of(start), align_up(end, kPageSize)});
  }
  file.data = RangeSet::of(std::move(data));
  return true;
}

// Without the file, as when it was deleted and we are not root, its zero-filled data cannot be told.
void place_by_areas(const std::vector<process::Area>& areas, size_t code, LoadedFile& file) {
  const auto is_same = [&](size_t at) { return at < areas.size() && areas[at].inode == areas[code].inode; };
  size_t at = code;
  while (is_same(at - 1)) at--;
  file.bias = file.range.start = areas[at].start;
  file.code = {areas[code].start, areas[code].end};
  for (; is_same(at); at++) {
    file.range.end = areas[at].end;
    if (areas[at].is_writable) file.data.add(areas[at].start, areas[at].end);
  }
}

}  // namespace

std::vector<LoadedFile> find_loaded_files(Pid pid, const std::vector<process::Area>& areas) {
  process::Modules modules;
  const std::string program = process::read_program_path(pid);
  std::vector<LoadedFile> files;
  for (size_t at = 0; at < areas.size(); at++) {
    const process::Area& area = areas[at];
    const uint64_t taken_up_to = files.empty() ? 0 : files.back().range.end;
    if (!area.is_executable || area.inode == 0 || area.is_shared || area.start < taken_up_to) continue;
    LoadedFile file;
    file.module = modules.of_mapping(pid, {.start = area.start,
                                           .end = area.end,
                                           .file_offset = area.file_offset,
                                           .device = area.device,
                                           .inode = area.inode,
                                           .path = area.name});
    file.name = printable(base_name(file.module->path));
    file.is_program = file.module->is_program || file.module->path == program;
    if (!place_by_segments(area, file)) place_by_areas(areas, at, file);
    if (file.range.start >= taken_up_to && file.range.contains(area.start)) files.push_back(std::move(file));
  }
  return files;
}

}  // namespace allocprof::inspect
