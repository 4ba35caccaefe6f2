set(NVMEOFD_FUZZ OFF) # no fuzzer runs these layers, so they report no coverage
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++ protobuf)
pkg_check_modules(mount REQUIRED IMPORTED_TARGET mount)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(generated_sources csi.pb.cc csi.grpc.pb.cc registration.pb.cc registration.grpc.pb.cc)
list(TRANSFORM generated_sources PREPEND ${generated}/)
# The tests build their messages from csi.descriptors.
add_custom_command(
    OUTPUT ${generated_sources}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
    COMMAND ${PROTOC} --cpp_out=${generated} --grpc_out=${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}
            --include_imports --descriptor_set_out=${CMAKE_CURRENT_BINARY_DIR}/csi.descriptors
            csi.proto registration.proto
    DEPENDS csi.proto registration.proto
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
add_custom_target(csi_generated DEPENDS ${generated_sources})
add_library(csi_messages STATIC ${generated_sources})
set_source_files_properties(${generated}/registration.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(csi_messages csi_generated)
target_include_directories(csi_messages SYSTEM PUBLIC ${generated})
target_link_libraries(csi_messages PUBLIC PkgConfig::grpc)
# Optimising them would take most of this folder's build time, and they handle a few calls a second.
target_compile_options(csi_messages PRIVATE -w -O0)

add_subdirectory(host)
nvmeofd_layer(csi
    SOURCES calls.cpp controller.cpp controller_snapshots.cpp identity.cpp management_client.cpp node.cpp
            publish_context.cpp usage.cpp
    USES csi_host https rpc version
    LIBRARIES csi_messages nlohmann_json::nlohmann_json
    FORBIDS "asio|beast")

add_executable(nvmeofd-csi main.cpp)
target_link_libraries(nvmeofd-csi PRIVATE nvmeofd_csi CLI11::CLI11)
target_link_options(nvmeofd-csi PRIVATE LINKER:--as-needed)

install(TARGETS nvmeofd-csi RUNTIME DESTINATION ${CMAKE_INSTALL_SBINDIR} COMPONENT nvmeofd-csi)
