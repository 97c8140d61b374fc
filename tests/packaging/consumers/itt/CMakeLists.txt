cmake_minimum_required(VERSION 3.25)
project(itt_consumer C)

find_package(XSigma CONFIG REQUIRED COMPONENTS ittapi)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE XSigma::ittnotify XSigma::jitprofiling)

add_library(jit_agent MODULE jit_agent.c)
set_target_properties(jit_agent PROPERTIES PREFIX "" WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_link_libraries(jit_agent PRIVATE XSigma::jitprofiling)
