# What a tree with a GPU back end can test with no GPU.

if(NOT XSIGMA_BACKEND STREQUAL "cpu")
    xsigma_add_test(test_no_device no_device.cpp)
    target_compile_definitions(test_no_device PRIVATE BACKEND="${XSIGMA_BACKEND}")
endif()
if(NOT XSIGMA_BACKEND STREQUAL "cuda")
    return()
endif()

# The rest is for test_stand_in.py. It is built into <tree>/stand-in, and never installed.
string(REGEX MATCH "^[0-9]+" major "${XSIGMA_TOOLKIT_VERSION}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/stand-in")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/stand-in")
set(CMAKE_CXX_VISIBILITY_PRESET default)

function(add_stand_in target source name soversion)
    add_library(${target} SHARED EXCLUDE_FROM_ALL stand_in/${source})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion})
    target_include_directories(${target} SYSTEM PRIVATE ${XSIGMA_TOOLKIT_INCLUDES})
    target_compile_definitions(${target} PRIVATE STAND_IN_CUPTI="libcupti.so.${major}")
    target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
    xsigma_own_code(${target})
endfunction()

add_stand_in(stand_in_driver driver.cpp cuda 1)
add_stand_in(stand_in_nvml driver.cpp nvidia-ml 1)
add_stand_in(stand_in_cupti cupti.cpp cupti ${major})
# CUPTI's symbols carry its soname as their version.
target_link_options(stand_in_cupti PRIVATE "LINKER:--default-symver")

add_executable(stand_in_program EXCLUDE_FROM_ALL stand_in/program.cpp)
target_link_libraries(stand_in_program PRIVATE stand_in_driver)

add_library(
    module_without_converter
    MODULE
    EXCLUDE_FROM_ALL
    stand_in/no_converter.cpp
    "$<FILTER:$<TARGET_OBJECTS:xsigma_backend_objects>,EXCLUDE,/clock\\.cpp>"
)
target_link_libraries(module_without_converter PRIVATE xsigma_backend_interface)
xsigma_export_only(module_without_converter xsigma_get_backend)
set_target_properties(
    module_without_converter
    PROPERTIES
        PREFIX ""
        OUTPUT_NAME ${XSIGMA_BACKEND_MODULE}
        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/stand-in/without-converter"
)

add_custom_target(stand_ins)
add_dependencies(stand_ins stand_in_nvml stand_in_cupti stand_in_program module_without_converter)
