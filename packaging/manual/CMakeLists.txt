# Each program writes its own man page and completions from its flags, so they cannot fall behind.
# See cli/flags/manual.h.
foreach(program allocprof allocprofd)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${program})
  add_custom_command(OUTPUT ${stem}.1 ${stem}.bash ${stem}.zsh ${stem}.fish
    COMMAND ${program} --generate man < ${CMAKE_CURRENT_SOURCE_DIR}/${program}.man > ${stem}.1
    COMMAND ${program} --generate bash > ${stem}.bash
    COMMAND ${program} --generate zsh > ${stem}.zsh
    COMMAND ${program} --generate fish > ${stem}.fish
    DEPENDS ${program} ${program}.man
    COMMENT "Writing the man page and completions of ${program}" VERBATIM)
  list(APPEND pages ${stem}.1)
  install(FILES ${stem}.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
  install(FILES ${stem}.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _${program})
  install(FILES ${stem}.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endforeach()
add_custom_target(manual ALL DEPENDS ${pages})
