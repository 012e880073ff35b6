pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET glib-2.0)
add_executable(call-functions call-functions.c)
target_link_libraries(call-functions PRIVATE shardc-runtime PkgConfig::GLIB)
