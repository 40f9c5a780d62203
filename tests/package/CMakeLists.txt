# One test for each function test_NAME in ./check.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS check)
file(STRINGS check functions REGEX "^test_")
foreach(function IN LISTS functions)
  string(REGEX REPLACE "^test_([A-Za-z]+).*" "\\1" name "${function}")
  add_test(NAME Package.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${CMAKE_BINARY_DIR} ${name})
  # Each installation writes the build's install_manifest.txt.
  set_tests_properties(Package.${name} PROPERTIES LABELS system TIMEOUT 300 SKIP_RETURN_CODE 77
    RESOURCE_LOCK manifest)
endforeach()
set_tests_properties(Package.Builds PROPERTIES FIXTURES_SETUP deb)
set_tests_properties(Package.PassesLintian Package.InstallsRunsAndPurges PROPERTIES FIXTURES_REQUIRED deb)
