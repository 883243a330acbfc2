cmake_minimum_required(VERSION 3.16)
project(Segment LANGUAGES CXX)

find_package(Ferrule 0.1 REQUIRED)
add_executable(segment main.cpp)
target_link_libraries(segment PRIVATE Ferrule::vision)
