# The programs that tests profile. They are compiled as users compile theirs, each by the "build:" lines in
# its own comments, and so take none of the project's flags.
file(GLOB programs CONFIGURE_DEPENDS *.c *.cpp *.d *.ml *.rs *.go)
file(GLOB headers CONFIGURE_DEPENDS *.h)
file(GLOB cases CONFIGURE_DEPENDS ../cases/[a-z]*.*)

function(compile_by_comments kind source folder)
  get_filename_component(name ${source} NAME)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${kind}-${name}.stamp)
  add_custom_command(OUTPUT ${stamp}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compile ${kind} ${source} ${folder}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
    DEPENDS ${source} compile ${headers}
    COMMENT "Building ${kind} ${name}" VERBATIM)
  set(stamps ${stamps} ${stamp} PARENT_SCOPE)
endfunction()

foreach(source ${programs})
  compile_by_comments(program ${source} ${CMAKE_BINARY_DIR}/tests/programs/bin)
endforeach()
foreach(source ${cases})
  get_filename_component(name ${source} NAME)
  compile_by_comments(case ${source} ${CMAKE_BINARY_DIR}/tests/cases/${name})
endforeach()
add_custom_target(test_programs ALL DEPENDS ${stamps})
