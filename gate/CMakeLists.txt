# The gate runs inside other programs, so it takes none of the project's options: no C library, no
# sanitizer, no vector registers, and always optimised.
add_library(allocprof_gate MODULE stubs.S slow_path.cpp constructor.cpp exec_hooks.cpp sandbox_hooks.cpp
  python_stubs.S python_slow_path.cpp)
set_target_properties(allocprof_gate PROPERTIES PREFIX "" OUTPUT_NAME allocprof-gate UNITY_BUILD OFF
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(allocprof_gate PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(allocprof_gate PRIVATE -g0 -fcf-protection=return
  "$<$<COMPILE_LANGUAGE:CXX>:-O2;-Wall;-Wextra;-Wshadow;-Werror;-fno-builtin;-fno-exceptions;-fno-rtti>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fasynchronous-unwind-tables;-fno-stack-protector;-mno-sse;-mno-mmx>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fvisibility=hidden;-U_FORTIFY_SOURCE>")
# One segment holds the headers, code and constants, so that one mmap places it.
target_link_options(allocprof_gate PRIVATE -nostdlib -fuse-ld=lld
  "LINKER:--no-rosegment,--no-undefined,--eh-frame-hdr,--build-id=sha1,--hash-style=both,-soname,allocprof-gate.so"
  "LINKER:-z,initfirst,-z,now,-z,noexecstack,-z,separate-loadable-segments"
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

set(gate_file ${CMAKE_CURRENT_BINARY_DIR}/allocprof-gate.so)
add_library(allocprof_gate_image STATIC image.S)
add_dependencies(allocprof_gate_image allocprof_gate)
set_source_files_properties(image.S PROPERTIES COMPILE_DEFINITIONS GATE_FILE="${gate_file}" OBJECT_DEPENDS ${gate_file})
