// The files that fixtures/build makes, and scratch copies of them.
#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "base/files.h"
#include "daemon/binary/elf_file.h"

namespace allocprof::fixtures {

inline std::string path_of(const std::string& name) { return ELF_FIXTURE_DIR "/" + name; }
inline std::string bytes_of(const std::string& name) { return read_file(path_of(name)).value(); }

inline Result<std::shared_ptr<binary::ElfFile>> open_elf(const std::string& path) {
  return binary::ElfFile::open(open_file(path, O_RDONLY).value(), path);
}
inline std::shared_ptr<binary::ElfFile> elf(const std::string& name) {
  return open_elf(path_of(name)).value();
}

// The file offset of the second byte of a function in dwarf5.so, and so in the files made from it.
inline uint64_t offset_in(std::string_view function, const std::string& name = "dwarf5.so") {
  const auto file = elf(name);
  return file->offset_of_address(file->find_symbols({function}).at(0).address + 1).value();
}

inline std::string output_of(const std::string& command) {
  FILE* pipe = popen(command.c_str(), "r");
  std::string output = read_all(fileno(pipe), 64 << 20).value();
  EXPECT_EQ(pclose(pipe), 0) << command;
  return output;
}

class ScratchFolder {
 public:
  ScratchFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  // Makes the folders on the way.
  std::string place(const std::string& name) const {
    const std::filesystem::path whole = path_ + "/" + name;
    std::filesystem::create_directories(whole.parent_path());
    return whole;
  }
  // Writes in place if the file exists.
  std::string write(const std::string& name, const std::string& bytes) const {
    std::ofstream(place(name), std::ios::binary) << bytes;
    return place(name);
  }

 private:
  std::string path_ = ::testing::TempDir() + "allocprof-XXXXXX";
};

// "zlib-gnu.so" as a test may be named.
inline std::string test_name(const ::testing::TestParamInfo<const char*>& info) {
  std::string name = std::filesystem::path(info.param).stem();
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace allocprof::fixtures
