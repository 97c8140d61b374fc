# The back-end module: libkineto, hidden, behind the C ABI of Core's backend/abi.h.

set(sources
    src/clock.cpp
    src/module.cpp
    src/plugins.cpp
    src/reporter.cpp
    src/requests.cpp
    src/tracer.cpp
)
set(name ${XSIGMA_BACKEND})
set(wrapped "")
set(rpath "")
if(XSIGMA_BACKEND STREQUAL "cuda")
    file(GLOB vendor_sources CONFIGURE_DEPENDS src/vendors/cuda/*.cpp)
    # libxsigma chooses between releases of CUDA by name, since loading a module loads its CUPTI.
    string(REGEX MATCH "^[0-9]+" major "${XSIGMA_TOOLKIT_VERSION}")
    string(APPEND name ${major})
    set(wrapped cuptiActivityEnable cuptiActivityRegisterCallbacks)
    set(rpath ../../nvidia/cu${major}/lib ../../nvidia/cuda_cupti/lib)
else()
    set(vendor_sources src/vendors/${XSIGMA_BACKEND}.cpp)
endif()
if(XSIGMA_BACKEND STREQUAL "xpu")
    set(rpath ../../../..) # Intel's wheels install into the environment's own lib
endif()

add_library(xsigma_backend_interface INTERFACE)
target_link_libraries(xsigma_backend_interface INTERFACE xsigma_kineto_internal ${CMAKE_DL_LIBS})
target_include_directories(xsigma_backend_interface INTERFACE src ../Core/src)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # Each __wrap_ function says why it is there.
    list(APPEND wrapped __cxa_atexit)
    list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")
    target_link_options(
        xsigma_backend_interface
        INTERFACE ${wrapped} "LINKER:-z,nodelete,--as-needed"
    )
    # A vendor's file needs parts of libkineto that only its back end has, so this also proves that
    # the back end is inside. Sanitizers leave symbols for the program to define.
    if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
        target_link_options(xsigma_backend_interface INTERFACE "LINKER:-z,defs")
    endif()
endif()

# The tests link these objects again, with a plug-in added or a part left out.
add_library(xsigma_backend_objects OBJECT ${sources} ${vendor_sources})
target_link_libraries(xsigma_backend_objects PRIVATE xsigma_backend_interface)
target_compile_definitions(
    xsigma_backend_objects
    PRIVATE XSIGMA_VERSION="${PROJECT_VERSION}" XSIGMA_TOOLKIT_VERSION="${XSIGMA_TOOLKIT_VERSION}"
)
xsigma_own_code(xsigma_backend_objects)

set(module xsigma_backend_${name})
if(NOT XSIGMA_WHEEL)
    set(rpath "")
endif()
xsigma_add_module(
    ${module}
    SOURCES $<TARGET_OBJECTS:xsigma_backend_objects>
    EXPORTS xsigma_get_backend
    COMPONENT backend
    RPATH ${rpath}
)
target_link_libraries(${module} PRIVATE xsigma_backend_interface)
set_target_properties(${module} PROPERTIES LINKER_LANGUAGE CXX)
if(NOT XSIGMA_WHEEL)
    set_target_properties(${module} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
elseif(XSIGMA_BACKEND STREQUAL "rocm")
    set_property(TARGET ${module} APPEND PROPERTY INSTALL_RPATH /opt/rocm/lib)
endif()
# Whatever links libxsigma needs its module built too.
add_dependencies(xsigma ${module})
set(XSIGMA_BACKEND_MODULE ${module} PARENT_SCOPE)

if(XSIGMA_BACKEND STREQUAL "cuda")
    xsigma_add_module(
        xsigma_cuda_injection
        SOURCES injection/injection.cpp
        EXPORTS InitializeInjection
        COMPONENT backend
        RPATH ../../optix/lib
    )
    target_link_libraries(xsigma_cuda_injection PRIVATE xsigma_internal)
endif()

if(XSIGMA_WHEEL AND NOT XSIGMA_BACKEND STREQUAL "cpu")
    install(FILES ../../LICENSE DESTINATION "${SKBUILD_METADATA_DIR}/licenses" COMPONENT backend)
endif()
