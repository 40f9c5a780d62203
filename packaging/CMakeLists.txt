# What is installed besides the two programs.
add_subdirectory(manual)

# The prefix is known only when installing, since `cmake --install --prefix` may change it.
install(CODE "
  set(templates [[${CMAKE_CURRENT_SOURCE_DIR}/service]])
  set(manual [[${CMAKE_CURRENT_BINARY_DIR}/manual]])
  set(bindir [[${CMAKE_INSTALL_BINDIR}]])
  set(mandir [[${CMAKE_INSTALL_MANDIR}]])
  set(sysconfdir [[${CMAKE_INSTALL_SYSCONFDIR}]])")
install(SCRIPT install_with_paths.cmake)
install(FILES service/sysusers.conf DESTINATION lib/sysusers.d RENAME allocprof.conf)

install(FILES ../README.md ../LICENSE TYPE DOC)
install(DIRECTORY ../docs TYPE DOC)
