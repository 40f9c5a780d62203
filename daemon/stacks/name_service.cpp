#include "daemon/stacks/name_service.h"

#include <fcntl.h>

#include "daemon/binary/byte_reader.h"
#include "daemon/binary/dwarf_lines.h"

namespace allocprof::stacks {
namespace {

std::string take_text(binary::ByteReader& reader) {
  return std::string(reader.c_string().substr(0, binary::kMaxNameBytes));
}

Message encode_answer(const NameAnswer& answer) {
  Message message;
  message.put(answer.problem);
  for (const auto& lines : answer.lines) {
    message.put(static_cast<uint32_t>(lines.size()));
    for (const binary::SourceLine& line : lines) {
      message.put(line.function);
      message.put(line.system_name);
      message.put(line.file);
      message.put(line.line);
      message.put<uint8_t>(line.has_allocator_type);
      for (const char byte : line.flow.to_bytes()) message.put(static_cast<uint8_t>(byte));
    }
  }
  return message;
}

}  // namespace

Result<Message> encode(const NameRequest& request) {
  Message message;
  message.put(RequestKind::kNames);
  message.put(request.slot);
  message.put<uint8_t>(request.use_dwarf);
  const std::array<const binary::ElfFile*, 3> files = {request.file, request.debug_files.separate.get(),
                                                       request.debug_files.supplement.get()};
  for (const binary::ElfFile* file : files) {
    message.put<uint8_t>(file != nullptr);
    if (file && !message.fds.emplace_back(fcntl(file->fd(), F_DUPFD_CLOEXEC, 0))) {
      return fail_errno("cannot pass a file to the worker");
    }
  }
  for (const uint64_t offset : request.offsets) message.put(offset);
  return message;
}

Result<NameAnswer> decode_answer(const Message& answer, size_t offset_count) {
  binary::ByteReader reader(answer.bytes);
  NameAnswer decoded{take_text(reader)};
  while (reader.remaining() > 0 && decoded.lines.size() < offset_count) {
    const auto count = reader.read<uint32_t>();
    if (count == 0 || count > binary::DwarfLines::kMaxInlineDepth) break;
    for (binary::SourceLine& line : decoded.lines.emplace_back(count)) {
      line = {take_text(reader), take_text(reader), take_text(reader), reader.read<uint32_t>()};
      line.has_allocator_type = reader.read<uint8_t>() != 0;
      const auto flow = reader.read<std::array<char, sizeof(CallFlow)>>();
      line.flow = CallFlow::from_bytes({flow.data(), flow.size()});
    }
  }
  if (!reader.ok() || decoded.lines.size() != offset_count)
    return fail("the worker's answer is malformed", EPROTO);
  return decoded;
}

Message NameServer::answer(Message request) {
  binary::ByteReader reader(request.bytes);
  reader.read<RequestKind>();
  const size_t slot = reader.read<uint8_t>() % kSymbolSlots;
  auto& symbolizer = slots_[slot];
  auto& flows = flow_readers_[slot];
  const bool use_dwarf = reader.read<uint8_t>() != 0;
  size_t taken = 0;
  const auto take_file = [&]() -> std::shared_ptr<binary::ElfFile> {
    if (reader.read<uint8_t>() == 0 || taken == request.fds.size()) return nullptr;
    return binary::ElfFile::open(std::move(request.fds[taken++]), "").value_or(nullptr);
  };
  const auto file = take_file();
  const binary::DebugFiles debug_files{take_file(), take_file()};
  if (taken > 0) symbolizer.reset();
  if (taken > 0) flows = file ? std::make_unique<binary::CallFlowReader>(file) : nullptr;
  if (file)
    symbolizer = std::make_unique<binary::Symbolizer>(file, debug_files,
                                                      binary::Symbolizer::Options{use_dwarf, may_map_});

  NameAnswer answer;
  while (reader.remaining() > 0) {
    const auto offset = reader.read<uint64_t>();
    answer.lines.push_back(symbolizer ? symbolizer->find(offset) : std::vector<binary::SourceLine>(1));
    if (flows) answer.lines.back().back().flow = flows->find(offset);
  }
  if (!symbolizer || symbolizer->was_overwritten()) {
    answer.problem = "it or its debug file was overwritten while in use";
    answer.lines.assign(answer.lines.size(), std::vector<binary::SourceLine>(1));
  } else if (!symbolizer->problem().empty()) {
    answer.problem = "its debug information cannot be read (" + symbolizer->problem() + ")";
  }
  return encode_answer(answer);
}

}  // namespace allocprof::stacks
