cmake_minimum_required(VERSION 3.25)
project(nvmeofd VERSION 0.1.0 DESCRIPTION "NVMe over Fabrics target for RDMA and TCP" LANGUAGES CXX)

option(NVMEOFD_TESTS "Build the tests and benchmarks (needs GoogleTest)" OFF)
option(NVMEOFD_CSI "Build the Kubernetes driver nvmeofd-csi (needs gRPC)" OFF)
option(NVMEOFD_FUZZ "With the tests, build the fuzzers (needs clang)" OFF)
option(NVMEOFD_WERROR "Treat compiler warnings as errors" OFF)
set(NVMEOFD_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Compiling each layer as one unit takes a third of the time, most of which goes into library headers.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile each layer as one unit; OFF makes small changes quicker")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(cmake/Flags.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layer.cmake)

foreach(folder core core/version core/storage core/storage/ceph rdma net nvmf/spec core/storage/nvme
        nvmf/auth nvmf/target nvmf/transport nvmf/host)
    add_subdirectory(${folder})
endforeach()

block(SCOPE_FOR VARIABLES)
    if(NVMEOFD_SANITIZE)
        # These layers take far longer to optimise than their tests take to run.
        string(TOUPPER ${CMAKE_BUILD_TYPE} type)
        string(APPEND CMAKE_CXX_FLAGS_${type} " -O0")
    endif()
    foreach(folder config rpc daemon https volumes ctl systemd docs)
        add_subdirectory(${folder})
    endforeach()
    if(NVMEOFD_CSI)
        add_subdirectory(csi)
    endif()
endblock()

if(NVMEOFD_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
