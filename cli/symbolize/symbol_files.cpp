#include "cli/symbolize/symbol_files.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"

namespace allocprof::cli {
namespace {

namespace fs = std::filesystem;
using ElfPointer = std::shared_ptr<binary::ElfFile>;

// A symbol store has thousands of files. With more than this, the folder was not the one that was meant.
constexpr size_t kMaxFolderEntries = 1'000'000;
// A store may hold a copy for each release in which a library did not change, and each is held open.
constexpr size_t kMaxCopiesOpened = 64;
constexpr uint64_t kPageBytes = 4096;

// Opening a FIFO or a device could wait or have effects.
Result<ElfPointer> open_symbol_file(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return fail_errno("cannot read " + path, error.value());
  if (!fs::is_regular_file(real, error)) return fail(path + " is not an ELF file", ENOEXEC);
  Fd fd(::open(real.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (const int code = errno; !fd) return fail_errno("cannot read " + path, code);
  return binary::ElfFile::open(std::move(fd), real);
}

// A debug file keeps the headers of the sections that it lacks.
bool holds_code(const ElfPointer& file) {
  const auto text = file->find_section(".text");
  return text ? text->type != SHT_NOBITS : !binary::has_dwarf(*file) && file->code_range().end != 0;
}

int worth_for_names(const ElfPointer& file) {
  return (binary::has_dwarf(*file) ? 2 : 0) + (file->has_section(".symtab") ? 1 : 0);
}

bool has_name_of(const profile::Mapping& module, std::string_view path) {
  std::string_view name = base_name(path);
  for (const std::string_view suffix : {".debug", ".dbg"}) {
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  }
  return name == base_name(module.path);
}

// Without a build id, all that can be checked is that the file's code is as long as what was mapped.
bool fits_mapping(const binary::ElfFile& file, const profile::Mapping& module) {
  return std::ranges::any_of(file.code_segments(), [&](const CodeSegment& code) {
    const auto pages = [](uint64_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes; };
    return pages(code.offset + code.size) == pages(module.limit - module.start);
  });
}

std::string describe_module(const profile::Mapping& module) {
  return fmt::format("the profile's {} has {}", base_name(module.path),
                     module.build_id.empty() ? "no build id" : "the build id " + module.build_id);
}

}  // namespace

Result<SymbolFiles> SymbolFiles::search(const std::vector<std::string>& paths) {
  SymbolFiles files;
  for (const std::string& path : paths) {
    const size_t number = files.given_.size();
    std::error_code error;
    Given& given = files.given_.emplace_back(Given{path, fs::is_directory(path, error)});
    if (given.is_folder) {
      if (auto added = files.add_folder(number); !added) return fail(added.error());
    } else if (const auto file = open_symbol_file(path)) {
      given.id = binary::debug_id(**file);
      files.by_id_.emplace(given.id, Found{path, number});
    } else if (file.error().code == ENOEXEC || file.error().code == ELIBBAD) {
      given.problem = file.error().message;
    } else {
      return fail(file.error().message + "; give --symbols a program, a debug file or a folder of them");
    }
  }
  return files;
}

// Links to folders are not followed, so that none can lead in a circle. What cannot be read is passed over.
Result<> SymbolFiles::add_folder(size_t given) {
  std::vector<fs::path> folders{given_[given].path};
  for (bool is_top = true; !folders.empty(); is_top = false) {
    std::error_code error, ignored;
    fs::directory_iterator entry(folders.back(), error);
    folders.pop_back();
    if (error && is_top) return fail_errno("cannot read " + given_[given].path, error.value());
    for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
      if (++entries_ > kMaxFolderEntries)
        return fail(given_[given].path +
                    " holds more than the limit of a million files; give a folder within it");
      if (entry->is_directory(ignored)) {
        if (!entry->is_symlink(ignored)) folders.push_back(entry->path());
      } else if (const auto file = open_symbol_file(entry->path())) {
        by_id_.emplace(binary::debug_id(**file), Found{entry->path(), given});
      }
    }
  }
  return {};
}

std::vector<ElfPointer> SymbolFiles::open_all(const std::string& id) {
  std::vector<ElfPointer> files;
  for (auto [found, end] = by_id_.equal_range(id); found != end && !id.empty(); ++found) {
    given_[found->second.given].is_used = true;
    if (files.size() == kMaxCopiesOpened) continue;
    auto file = open_symbol_file(found->second.path);
    if (file && binary::debug_id(**file) == id) files.push_back(std::move(*file));
  }
  return files;
}

// gperftools records no build ids, so its files could never be named otherwise. A name alone is taken only
// from a file that the user has chosen, and never for a profile of ours.
ElfPointer SymbolFiles::open_by_name(const profile::Mapping& module) {
  if (!module.build_id.empty() || !module.mapped_offset) return nullptr;
  for (Given& given : given_) {
    if (given.is_folder || !has_name_of(module, given.path)) continue;
    ElfPointer file = open_symbol_file(given.path).value_or(nullptr);
    if (!file || !fits_mapping(*file, module)) continue;
    given.is_used = true;
    return file;
  }
  return nullptr;
}

std::optional<SymbolMatch> SymbolFiles::match(const profile::Mapping& module) {
  const ElfPointer by_name = open_by_name(module);
  std::vector<ElfPointer> files = open_all(by_name ? by_name->build_id() : lowercase(module.build_id));
  if (by_name) files.push_back(by_name);
  if (files.empty()) return std::nullopt;

  std::ranges::sort(files, std::greater<>(), worth_for_names);
  const auto itself = std::ranges::find_if(files, holds_code);
  SymbolMatch match{.has_module = itself != files.end(), .is_by_name = by_name != nullptr};
  match.file = match.has_module ? *itself : files.front();

  // A file leads to others as it does for the daemon: by its links, and through /usr/lib/debug.
  const Fd root(::open("/", O_PATH | O_CLOEXEC));
  const ElfPointer& best = files.front();
  match.debug_files = binary::find_debug_files(*best, &root);
  if (!match.debug_files.separate && best != match.file) match.debug_files.separate = best;
  const auto link = binary::supplement_link(match.debug_files.separate ? *match.debug_files.separate : *best);
  if (const auto supplements = open_all(link ? link->build_id : ""); !supplements.empty())
    match.debug_files.supplement = supplements.front();
  return match;
}

std::vector<std::string> SymbolFiles::mismatches(const std::vector<profile::Mapping>& modules) const {
  std::vector<std::string> sentences;
  for (const Given& given : given_) {
    if (given.is_used) continue;
    auto meant =
        std::ranges::find_if(modules, [&](const auto& module) { return has_name_of(module, given.path); });
    const bool has_same_name = meant != modules.end();
    if (!has_same_name) meant = modules.begin();
    const std::string wanted =
        meant == modules.end() ? "the profile lists no modules" : describe_module(*meant);
    if (!given.problem.empty()) {
      sentences.push_back(given.problem);
    } else if (given.is_folder) {
      sentences.push_back(fmt::format("no file in {} matches: {}", given.path, wanted));
    } else if (has_same_name && meant->build_id.empty() && meant->mapped_offset) {
      sentences.push_back(
          fmt::format("{} does not match: its code is not of the size that was mapped", given.path));
    } else {
      sentences.push_back(fmt::format("{} does not match: it has {}, and {}", given.path,
                                      given.id.empty() ? "no build id" : "the build id " + given.id, wanted));
    }
  }
  return sentences;
}

}  // namespace allocprof::cli
