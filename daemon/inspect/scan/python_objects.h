// What a scan knows of CPython: which blocks are objects, and the globals of its modules. To a Python
// programmer those are the roots, and the interpreter's own variables say nothing.
#pragma once

#include "daemon/inspect/scan/constants.h"
#include "daemon/inspect/walkers/block_table.h"

namespace allocprof::runtimes::python {
class ObjectReader;
}

namespace allocprof::inspect {

class PythonObjects {
 public:
  // The collector links each object that it tracks to two others, in the words before the object.
  static constexpr uint64_t kLinkBytes = 16;

  struct Identity {
    std::string type;    // Empty for a plain buffer.
    uint64_t links = 0;  // The address of the collector's links, if it tracks the object.
    uint64_t object = 0;
  };
  struct Global {
    std::string name;  // "module.variable".
    uint64_t value = 0;
  };

  // Returns null if the process has no Python. Fails if it has one whose layout is not known.
  static Result<std::unique_ptr<PythonObjects>> open(MemorySource& source, Constants& constants,
                                                     const BlockTable& blocks);
  ~PythonObjects();

  // `head` has the block's first words.
  Identity identify(const Block& block, std::span<const uint64_t> head);
  std::vector<Global> globals_of(uint64_t module);

 private:
  PythonObjects(Constants& constants, const BlockTable& blocks);
  uint64_t read_for_identity(uint64_t address);
  std::string read_name(uint64_t string);

  Constants& constants_;
  const BlockTable& blocks_;
  uint32_t minor_ = 0;
  bool is_free_threaded_ = false;
  std::unique_ptr<runtimes::python::ObjectReader> objects_;
  uint64_t head_address_ = 0;
  std::span<const uint64_t> head_;
};

}  // namespace allocprof::inspect
