cmake_minimum_required(VERSION 3.25)
project(profiler_consumer CXX)

find_package(XSigma 0.3 CONFIG REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE XSigma::Core)
