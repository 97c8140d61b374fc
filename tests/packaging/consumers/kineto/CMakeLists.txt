cmake_minimum_required(VERSION 3.25)
project(kineto_consumer CXX)

find_package(XSigma CONFIG REQUIRED COMPONENTS kineto)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE XSigma::kineto)
