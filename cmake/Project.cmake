# Settings that every target shares, and the helper that makes a folder a library.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(ALLOCPROF_BIN_DIR ${CMAKE_BINARY_DIR}/bin)
set(ALLOCPROF_GENERATED_DIR ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${ALLOCPROF_GENERATED_DIR})

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)

add_library(allocprof_options INTERFACE)
target_include_directories(allocprof_options INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(allocprof_options SYSTEM INTERFACE ${ALLOCPROF_GENERATED_DIR})
target_compile_options(allocprof_options INTERFACE
  -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor -Wimplicit-fallthrough
  -Wno-missing-field-initializers -Werror -fstack-protector-strong)
target_link_options(allocprof_options INTERFACE -Wl,--as-needed -Wl,-z,relro,-z,now)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  target_link_options(allocprof_options INTERFACE -fuse-ld=lld)
endif()
if(ALLOCPROF_SANITIZE)
  target_compile_options(allocprof_options INTERFACE -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(allocprof_options INTERFACE -fsanitize=address,undefined)
endif()

# allocprof_library(NAME DEPENDENCY...): the library allocprof_NAME, from every .cpp in this folder but main.cpp.
function(allocprof_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(allocprof_${name} STATIC ${sources})
  target_link_libraries(allocprof_${name} PUBLIC allocprof_options ${ARGN})
  if(ALLOCPROF_SANITIZE)
    target_compile_options(allocprof_${name} PRIVATE -fsanitize=fuzzer-no-link)  # Coverage, for tests/fuzz.
  endif()
endfunction()

# allocprof_program(NAME DEPENDENCY...): build/bin/NAME, from this folder's main.cpp.
function(allocprof_program name)
  add_executable(${name} main.cpp)
  target_link_libraries(${name} PRIVATE allocprof_options ${ARGN})
  target_compile_definitions(${name} PRIVATE ALLOCPROF_VERSION="${PROJECT_VERSION}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ALLOCPROF_BIN_DIR})
  install(TARGETS ${name})
endfunction()
