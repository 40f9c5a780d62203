// How the frames of an interpreter travel. Code may be gone by the time the daemon reads of it, so its names
// are copied in the probe, once for each key, and stacks hold keys alone.
#pragma once

#include "bpf/collector/collector_events.h"

enum ap_interpreter_kind { AP_RUBY = 1, AP_PYTHON };

// What ap_interpreter::places holds.
enum ap_ruby_place {
  AP_RUBY_TLS_INDEX,
  AP_RUBY_VM,
  AP_RUBY_SYMBOL_NAMES,
  AP_RUBY_CLASS_PATH_ID,
  AP_RUBY_LOOP_FRAME_BYTES,  // No place, but the size of the native frame that runs instructions.
};
// The last is 0 if that function is not probed.
enum ap_python_place { AP_PYTHON_RUNTIME, AP_PYTHON_CODE_TYPE, AP_PYTHON_CODE_DESTRUCTOR };

enum {
  AP_MAX_SCRIPT_FRAMES = 350,
  AP_SCRIPT_NAME_BYTES = 256,
  AP_SCRIPT_FILE_BYTES = 1024,
  // Keys last for an era, 2 to this power in nanoseconds, so that the daemon can forget them.
  AP_ERA_SHIFT = 32,
};

struct ap_script_frame {
  __u64 key;
  __u32 position;  // Python: of the instruction, in code units.
  // Not 0 for the outermost frame that one call of the interpreter's loop runs. Python: how far above the
  // stack pointer that call keeps its state.
  __u32 loop;
};

// Follows an ap_detail, and is followed by its frames, innermost first.
struct ap_script_stack {
  __u32 era;
  __u8 kind;  // ap_interpreter_kind
  __u8 is_cut_short;
  __u16 mark;  // Tells it from what another runtime in the process sends.
};
enum { AP_SCRIPT_STACK_MARK = 0x5c21 };

// The tags of messages.
enum ap_script_tag {
  AP_RUBY_LINE = 1,      // name, file, line, ruby
  AP_RUBY_C_METHOD,      // name
  AP_RUBY_CLASS,         // name
  AP_RUBY_SEARCH,        // file as the program spelt it, request
  AP_RUBY_LOAD,          // file as it was found, request
  AP_PYTHON_CODE,        // name, file, line, widths
  AP_PYTHON_LINE_TABLE,  // In place of file, a piece that starts at `line`.
};

// What the innermost Ruby frame is making: an object's type, or one of these.
enum { AP_RUBY_TYPE_MASK = 31, AP_RUBY_LITERAL = 32, AP_RUBY_MALLOC = 64, AP_RUBY_CALLER = 128 };

enum { AP_RUBY_LONGEST_INSTRUCTION = 4 };

struct ap_ruby_position {
  __u32 index;  // Of the program counter in the code.
  __u32 making;
  __u64 line_before;
  __u64 loop_call;  // Where the call that the interpreter's loop is making returns to.
  __u64 code[AP_RUBY_LONGEST_INSTRUCTION + 1];  // Ends with the word at the program counter.
};

// Cut short after the last byte of `file`.
struct ap_script_text {
  __u64 key;
  __u64 request;  // Equal for loads that ask for the same thing.
  __u32 era;
  __u32 line;
  __u16 name_length;
  __u16 file_length;
  __u16 name_width;  // Bytes to a character.
  __u16 file_width;
  struct ap_ruby_position ruby;
  char name[AP_SCRIPT_NAME_BYTES];
  char file[AP_SCRIPT_FILE_BYTES];
};
