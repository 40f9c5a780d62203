// The meaning of the probes in Ruby and Python.
#pragma once

#include "bpf/collector/script_events.h"

// A file's parameters start with ap_interpreter::places.
enum { AP_RUBY_LITERAL_START = AP_INTERPRETER_PLACES, AP_RUBY_LITERAL_SIZE };

enum ap_ruby_role {
  AP_RUBY_TAKE_SLOT = 1,  // The slot is about to be filled, unless it is null.
  AP_RUBY_FILLED_SLOT,
  AP_RUBY_ENTER_COLLECTOR,
  AP_RUBY_LEAVE_COLLECTOR,
  AP_RUBY_SWEEP,
  AP_RUBY_MOVE,
  AP_RUBY_REQUIRE,
  AP_RUBY_REQUIRE_RELATIVE,
  AP_RUBY_KERNEL_LOAD,
  AP_RUBY_FOUND_SCRIPT,
  AP_RUBY_FOUND_EXTENSION,
  AP_RUBY_TAKE_BODY,  // Its parameter is the address of the scratch heap.
};

// The parameters of the two slot roles. Registers are given by their number in the instruction set.
enum ap_ruby_slot_parameter {
  AP_SLOT_REGISTER,
  AP_SLOT_CLASS_REGISTER,
  AP_SLOT_FLAGS,          // A register, or AP_CONSTANT_FLAGS and the flags themselves.
  AP_SLOT_RETURN_OFFSET,  // AP_RUBY_FILLED_SLOT: from the stack pointer to the return address.
};
#define AP_CONSTANT_FLAGS (1ULL << 32)

// An object's type word is the key of its class or, below this, the low bits of its flags.
enum { AP_RUBY_FLAGS_MASK = 0xf01f, AP_RUBY_ANONYMOUS = 0x10000, AP_RUBY_FIRST_CLASS_KEY = 0x20000 };

enum ap_python_role {
  AP_PYTHON_NEW_POOL = 1,
  AP_PYTHON_FREE_ARENA,
  AP_PYTHON_START_COLLECTION,
  AP_PYTHON_END_COLLECTION,
  AP_PYTHON_FREE_CODE,
};

enum { AP_PYTHON_POOL_BYTES = 16384 };
