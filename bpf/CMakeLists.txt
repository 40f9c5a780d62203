find_program(BPF_CLANG NAMES clang-19 clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)
pkg_check_modules(libbpf REQUIRED IMPORTED_TARGET GLOBAL libbpf)

# Each NAME.bpf.c becomes the skeleton "bpf/NAME.skel.h", which embeds its object file.
file(GLOB_RECURSE programs CONFIGURE_DEPENDS *.bpf.c)
file(MAKE_DIRECTORY ${ALLOCPROF_GENERATED_DIR}/bpf)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  set(stem ${ALLOCPROF_GENERATED_DIR}/bpf/${name})
  add_custom_command(OUTPUT ${stem}.skel.h
    COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -MD -MF ${stem}.d -MT ${stem}.skel.h
      -ffile-prefix-map=${PROJECT_SOURCE_DIR}/= -I${PROJECT_SOURCE_DIR} -idirafter /usr/include/x86_64-linux-gnu
      -c ${source} -o ${stem}.debug.o
    COMMAND ${BPFTOOL} gen object ${stem}.o ${stem}.debug.o
    COMMAND ${BPFTOOL} gen skeleton ${stem}.o name ${name}_bpf > ${stem}.skel.h
    DEPENDS ${source}
    DEPFILE ${stem}.d)
  list(APPEND skeletons ${stem}.skel.h)
endforeach()
add_custom_target(bpf_skeletons DEPENDS ${skeletons})

add_library(allocprof_bpf INTERFACE)
add_dependencies(allocprof_bpf bpf_skeletons)
target_link_libraries(allocprof_bpf INTERFACE PkgConfig::libbpf)
