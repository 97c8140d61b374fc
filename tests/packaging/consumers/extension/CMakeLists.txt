cmake_minimum_required(VERSION 3.25)
project(extension CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(XSigma 0.3 CONFIG REQUIRED)

python_add_library(extension MODULE WITH_SOABI extension.cpp)
target_link_libraries(extension PRIVATE XSigma::Core)
# So that it can be imported before optix is.
set_target_properties(extension PROPERTIES INSTALL_RPATH "$ORIGIN/optix/lib")
install(TARGETS extension DESTINATION .)
