# Man pages and completions are made from each program's --help, so they cannot fall behind it.
file(GLOB inputs CONFIGURE_DEPENDS *.awk *.man generate)
foreach(program allocprof allocprofd)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${program})
  add_custom_command(OUTPUT ${stem}.1 ${stem}.bash ${stem}.zsh ${stem}.fish
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/generate $<TARGET_FILE:${program}> ${CMAKE_CURRENT_BINARY_DIR}
    DEPENDS ${program} ${inputs}
    COMMENT "Writing the man page and completions of ${program}" VERBATIM)
  list(APPEND pages ${stem}.1)
  install(FILES ${stem}.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
  install(FILES ${stem}.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _${program})
  install(FILES ${stem}.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endforeach()
add_custom_target(manual ALL DEPENDS ${pages})
