# Runs when installing: the unit and the man pages, which name installed paths, and the configuration file.
set(prefix "${CMAKE_INSTALL_PREFIX}/")
cmake_path(ABSOLUTE_PATH prefix NORMALIZE)
if(prefix STREQUAL "/usr/" AND sysconfdir STREQUAL "etc")
  set(sysconfdir /etc)
endif()
foreach(folder bindir mandir sysconfdir)
  cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY "${prefix}")
endforeach()
set(config "${sysconfdir}/allocprof/allocprofd.toml")

function(install_filled template path)
  configure_file("${template}" "$ENV{DESTDIR}${path}" @ONLY NO_SOURCE_PERMISSIONS)
  message(STATUS "Installing: $ENV{DESTDIR}${path}")
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} "${path}" PARENT_SCOPE)
endfunction()

# systemd expands % everywhere, and $ in arguments.
string(REPLACE "%" "%%" DAEMON_IN_UNIT "${bindir}/allocprofd")
string(REGEX REPLACE "([%$])" "\\1\\1" CONFIG_IN_UNIT "${config}")
install_filled("${templates}/allocprofd.service.in" "${prefix}lib/systemd/system/allocprofd.service")

string(REPLACE "-" "\\-" CONFIG_IN_MANUAL "${config}")
install_filled("${manual}/allocprof.1" "${mandir}/man1/allocprof.1")
install_filled("${manual}/allocprofd.1" "${mandir}/man1/allocprofd.1")

if(EXISTS "$ENV{DESTDIR}${config}")
  message(STATUS "Keeping: $ENV{DESTDIR}${config}")
else()
  file(INSTALL "${templates}/allocprofd.toml" DESTINATION "${sysconfdir}/allocprof")
endif()
