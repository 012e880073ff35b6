file(GLOB geometry_sources CONFIGURE_DEPENDS geometry/*.c)
add_library(shardc-geometry STATIC ${geometry_sources})
