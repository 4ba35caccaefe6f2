# nvmeofd_layer(NAME SOURCES file... [FOLDERS folder...] [USES layer...] [LIBRARIES target...] [FORBIDS regex])
#
# Makes the current folder, with the FOLDERS below it, the static library nvmeofd_NAME. Its build fails when
# one of its files includes a project header from outside the layers that it uses, or one that FORBIDS matches.
function(nvmeofd_layer name)
    cmake_parse_arguments(PARSE_ARGV 1 layer "" "FORBIDS" "SOURCES;FOLDERS;USES;LIBRARIES")
    set(target nvmeofd_${name})
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})

    set(allowed ${folder})
    file(GLOB headers *.hpp)
    foreach(below IN LISTS layer_FOLDERS)
        list(APPEND allowed ${folder}/${below})
        file(GLOB more ${below}/*.hpp)
        list(APPEND headers ${more})
    endforeach()
    foreach(used IN LISTS layer_USES)
        get_target_property(folders nvmeofd_${used} NVMEOFD_FOLDERS)
        list(APPEND allowed ${folders})
    endforeach()
    list(REMOVE_DUPLICATES allowed)

    set(files ${layer_SOURCES} ${headers})
    set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${name}.includes-checked)
    add_custom_command(
        OUTPUT ${stamp}
        COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" "-DALLOWED=${allowed}" "-DFORBIDS=${layer_FORBIDS}"
                -DSTAMP=${stamp} -P ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake
        DEPENDS ${files}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        COMMENT "Checking what ${folder} includes"
        VERBATIM)

    # As one of the library's sources, the stamp would make it wait until the layers below are built.
    add_custom_target(${target}_includes DEPENDS ${stamp})
    add_library(${target} STATIC ${layer_SOURCES})
    add_dependencies(${target} ${target}_includes)
    set_target_properties(${target} PROPERTIES NVMEOFD_FOLDERS "${allowed}")
    target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
    if(NVMEOFD_FUZZ)
        # Only the product reports its coverage, so that the fuzzers do not explore the test rigs.
        target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    endif()
    list(TRANSFORM layer_USES PREPEND nvmeofd_)
    target_link_libraries(${target} PUBLIC ${layer_USES} ${layer_LIBRARIES})
endfunction()
