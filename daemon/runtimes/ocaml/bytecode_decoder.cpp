#include "daemon/runtimes/ocaml/bytecode_decoder.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "daemon/binary/target_files.h"
#include "daemon/process/procfs.h"

namespace allocprof::runtimes::ocaml {
namespace {

// The target chose the path, so it is followed in its root and with its rights. Once it has ended, the root
// in which its runtime was first seen stands in.
Fd open_as_target(const process::Module& runtime, const ProcessView& target, const std::string& path) {
  const auto entry = open_file(proc_path(target.pid, ""), O_PATH);
  const binary::Reader reader{target.uid, binary::Reader::owner_of(entry ? entry->get() : -1).gid};
  if (const auto root = open_file(proc_path(target.pid, "root"), O_PATH))
    return binary::open_in_root(root->get(), path, reader);
  return runtime.root ? binary::open_in_root(runtime.root->get(), path, reader) : Fd();
}

// A relative path counts from the folder that the process started in. If it has left that or has ended,
// its shell's or ours may be the one.
std::vector<std::filesystem::path> starting_folders(uint32_t pid) {
  std::error_code ignored;
  std::vector<std::filesystem::path> folders = {process::read_working_folder(pid)};
  const std::string environment = '\0' + process::read_environment(pid);
  using namespace std::string_view_literals;
  constexpr std::string_view kVariable = "\0PWD="sv;
  if (const size_t at = environment.find(kVariable); at != std::string::npos)
    folders.emplace_back(&environment[at + kVariable.size()]);
  folders.push_back(std::filesystem::current_path(ignored));
  return folders;
}

std::optional<BytecodeFile> find_program(const process::Module& runtime, const ProcessView& target,
                                         std::string_view path, uint64_t code_bytes) {
  const auto if_it_matches = [&](Fd file) -> std::optional<BytecodeFile> {
    auto program = BytecodeFile::open(std::move(file));
    if (!program || program->code_bytes() != code_bytes) return std::nullopt;
    return std::move(*program);
  };
  // With -custom, the runtime and the bytecode are one file.
  if (auto program = if_it_matches(Fd(fcntl(runtime.file->fd(), F_DUPFD_CLOEXEC, 0)))) return program;
  for (const std::filesystem::path& folder : starting_folders(target.pid)) {
    if (auto program = if_it_matches(open_as_target(runtime, target, folder / path))) return program;
  }
  return std::nullopt;
}

// The runtime keeps neither the file nor a checksum of it, and many edits leave the code as long as it was.
bool changed_since_start(int file, Pid pid) {
  constexpr int64_t kClockSlackNanos = 100'000'000;
  const auto started = process::read_start_unix_nanos(pid);
  struct stat status{};
  return started && fstat(file, &status) == 0 &&
         status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec > *started + kClockSlackNanos;
}

}  // namespace

void BytecodeDecoder::on_program(ap_ocaml_range code, std::string_view path, ProcessView& process) {
  code_ = code;
  program_ = std::make_shared<Program>(find_program(*context().module, process, path, code.bytes));
  if (program_->file && process.ran_before_attach && changed_since_start(program_->file->fd(), process.pid)) {
    process.gaps.push_back(
        fmt::format("{} has changed since the process started, so its functions and lines may be wrong.",
                    printable(path)));
  }
  if (program_->file) return;
  process.notes.push_back(
      fmt::format("The bytecode in {} is missing, changed or embedded, so its functions have no names.",
                  printable(path)));
}

stacks::FrameId BytecodeDecoder::frame_at(uint64_t offset, bool is_allocation, ProcessView& process) {
  const auto [known, is_new] = program_->frames.try_emplace(offset + (is_allocation ? 1 : 0));
  if (!is_new) return known->second;
  std::optional<BytecodeFile>& file = program_->file;
  if (!file) return known->second = intern({fmt::format("bytecode+{:#x}", offset)}, process);
  const SourcePosition place =
      is_allocation ? file->place_of_allocation(offset) : file->place_of_return(offset);
  if (file->is_damaged()) {
    process.notes.emplace_back(
        "The debug section of its bytecode is damaged, so some source lines are missing.");
  } else if (place.file.empty()) {
    advise_debug_flag(place, process);
  }
  return known->second = intern(place, process);
}

// Frames have no links. But integers are odd and no value points into the code, so any word that does is a
// return address or an exception handler.
bool BytecodeDecoder::walk(const OcamlStack& stack, ProcessView& process, Frames& frames) {
  const auto is_code = [&](uint64_t word) { return word - code_.start < code_.bytes && word % 4 == 0; };
  if (stack.head.in_interpreter != 0 && is_code(stack.head.pc))
    frames.push_back(frame_at(stack.head.pc - code_.start, true, process));
  uint64_t handler = stack.head.handler;
  uint64_t latest_return = 1;  // Odd, so no address of code; a target may claim that 0 is one.
  for (uint64_t at = stack.head.sp; const auto word = stack.word_at(at); at += sizeof(uint64_t)) {
    if (at == handler) {
      handler += (stack.word_at(at + sizeof(uint64_t)).value_or(0) >> 1) * sizeof(uint64_t);
    } else if (is_code(*word)) {
      if (frames.size() == kMaxFrames) return false;
      // Most frames of a deep stack are those of one recursion.
      const bool recurs = std::exchange(latest_return, *word) == *word;
      frames.push_back(recurs ? frames.back() : frame_at(*word - code_.start, false, process));
    }
  }
  return stack.head.is_cut == 0;
}

}  // namespace allocprof::runtimes::ocaml
