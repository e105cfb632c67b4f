# find_package(darknet) gives the target darknet::darknet. Paths follow this file if it is moved.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

if(NOT TARGET darknet::darknet)
    get_filename_component(_darknet_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    add_library(darknet::darknet SHARED IMPORTED)
    set_target_properties(darknet::darknet PROPERTIES
        IMPORTED_LOCATION "${_darknet_prefix}/lib/libdarknet.so"
        IMPORTED_NO_SONAME TRUE
        INTERFACE_INCLUDE_DIRECTORIES "${_darknet_prefix}/include"
        INTERFACE_LINK_LIBRARIES Threads::Threads)
    unset(_darknet_prefix)
endif()
