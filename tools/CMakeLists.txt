add_library(shardc-flags STATIC common/flags.c)
target_compile_definitions(shardc-flags PUBLIC SHARDC_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardc-flags PUBLIC shardc-compiler)

add_executable(shardc-opt shardc-opt/main.c shardc-opt/expectations.c shardc-opt/settings.c)
target_link_libraries(shardc-opt PRIVATE shardc-flags)

add_executable(shardc shardc/main.c)
target_link_libraries(shardc PRIVATE shardc-flags $<TARGET_NAME_IF_EXISTS:shardc-runtime>)
target_link_options(shardc PRIVATE -Wl,--unresolved-symbols=ignore-all -no-pie)
