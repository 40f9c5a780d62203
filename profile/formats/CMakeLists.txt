find_package(ZLIB REQUIRED)

allocprof_library(formats allocprof_model allocprof_views ZLIB::ZLIB)
file(GLOB html_sources CONFIGURE_DEPENDS html/*.cpp)
file(GLOB assets CONFIGURE_DEPENDS html/*.js html/*.css html/*.html ${PROJECT_SOURCE_DIR}/third_party/d3-*/*)
target_sources(allocprof_formats PRIVATE ${html_sources} html/assets.S)
set_source_files_properties(html/assets.S PROPERTIES OBJECT_DEPENDS "${assets}")
