#include "tests/fuzz/target.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include "base/files.h"

namespace allocprof::fuzz {

void require(bool condition, std::string_view promise) {
  if (condition) return;
  fmt::print(stderr, "broken promise: {}\n", promise);
  std::abort();
}

std::vector<std::byte> take_framed(binary::ByteReader& input) {
  const size_t size = input.read<uint16_t>();
  const auto bytes = std::as_bytes(input.take(std::min(size, input.remaining())));
  return {bytes.begin(), bytes.end()};
}

Seeds seeds_of(std::span<const Part> parts) {
  Seeds all;
  for (size_t number = 0; number < parts.size(); number++) {
    for (const std::string& seed : parts[number].seeds()) all.push_back(static_cast<char>(number) + seed);
  }
  return all;
}

bool run_one_of(std::span<const Part> parts, Bytes input) {
  return !input.empty() && parts[input[0] % parts.size()].run(input.subspan(1));
}

std::string sample_path(const std::string& name) {
  const char* folder = getenv("ALLOCPROF_FUZZ_SAMPLES");
  return fmt::format("{}/{}", folder != nullptr ? folder : FUZZ_SAMPLES, name);
}

std::string sample(const std::string& name) { return read_file(sample_path(name)).value(); }

Fd file_holding(Bytes bytes) {
  Fd file(memfd_create("input", MFD_CLOEXEC));
  require(write_all(file.get(), text_of(bytes)).has_value(), "no descriptor is leaked");
  return file;
}

std::shared_ptr<binary::ElfFile> elf_from(Bytes bytes) {
  return binary::ElfFile::open(file_holding(bytes), "input").value_or(nullptr);
}

std::shared_ptr<binary::ElfFile> elf_around(Bytes segment) {
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB},
                          .e_type = ET_DYN,
                          .e_machine = EM_X86_64,
                          .e_phoff = sizeof(Elf64_Ehdr),
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_phnum = 1};
  const Elf64_Phdr load{.p_type = PT_LOAD,
                        .p_flags = PF_R | PF_X,
                        .p_offset = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr),
                        .p_vaddr = kSegmentAddress,
                        .p_filesz = segment.size(),
                        .p_memsz = segment.size()};
  return elf_from(bytes_of(packed(header, load).append(text_of(segment))));
}

std::shared_ptr<const process::Module> load_module(const std::string& path, uint64_t bias,
                                                   process::AddressSpace& space) {
  const auto file = binary::ElfFile::open(open_file(path, O_RDONLY).value(), path).value();
  auto module = std::make_shared<const process::Module>(
      process::Module{.id = static_cast<uint32_t>(space.mappings().size() + 1), .path = path, .file = file});
  const auto [start, end] = file->code_range();
  space.map({bias + start, bias + end, file->offset_of_address(start).value(), module});
  return module;
}

}  // namespace allocprof::fuzz
