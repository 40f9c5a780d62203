set(samples ${CMAKE_CURRENT_BINARY_DIR}/samples)
file(MAKE_DIRECTORY ${samples})
add_custom_command(OUTPUT ${samples}/built
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build-samples
  COMMAND ${CMAKE_COMMAND} -E touch built
  WORKING_DIRECTORY ${samples}
  DEPENDS build-samples ../unit/daemon/binary/fixtures/chain.cpp ../unit/daemon/binary/fixtures/features.c
    ../programs/heaps.c)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.fuzzer_no_main-x86_64.a
  OUTPUT_VARIABLE driver OUTPUT_STRIP_TRAILING_WHITESPACE)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuzz ${sources} ${samples}/built)
target_compile_definitions(fuzz PRIVATE FUZZ_SAMPLES="${samples}")
target_link_libraries(fuzz PRIVATE allocprof_app allocprof_cli allocprof_inspect_scan system_support ${driver})
target_link_options(fuzz PRIVATE -Wl,--wrap=pread)
add_dependencies(unit_tests fuzz)

# A few seconds each, with the same inputs every time: those in findings/ that once failed, and mutations of
# the seeds. tests/fuzz/run does the long runs.
function(fuzz_briefly name runs)
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/seeds/${name})
  file(GLOB findings CONFIGURE_DEPENDS LIST_DIRECTORIES true findings/${name})
  add_test(NAME Fuzz.${name} COMMAND fuzz --target=${name} --seed-into=${corpus} --blind -seed=1 -runs=${runs}
    -keep_seed=1 -entropic=0 -use_cmp=0 -use_memmem=0 -len_control=0 -reload=0 -detect_leaks=0
    -malloc_limit_mb=4096 ${corpus} ${findings})
  set_tests_properties(Fuzz.${name} PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

fuzz_briefly(elf 300)
fuzz_briefly(code 2000)
fuzz_briefly(names 300)
fuzz_briefly(runtimes 20)
fuzz_briefly(ocaml 2000)
fuzz_briefly(interpreters 500)
fuzz_briefly(ring 200)
fuzz_briefly(protocol 500)
fuzz_briefly(profile 1000)
fuzz_briefly(text 2000)
fuzz_briefly(heaps 40)
