# One test for each release's folder and each function test_NAME in ./check.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS check)
file(STRINGS check functions REGEX "^test_")
file(GLOB recordings CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */profiles.txt)
foreach(recording IN LISTS recordings)
  get_filename_component(release ${recording} DIRECTORY)
  foreach(function IN LISTS functions)
    string(REGEX REPLACE "^test_([A-Za-z]+).*" "\\1" name "${function}")
    add_test(NAME Released.${name}/${release}
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${CMAKE_BINARY_DIR} ${release} ${name})
    set_tests_properties(Released.${name}/${release} PROPERTIES LABELS system TIMEOUT 300 SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
