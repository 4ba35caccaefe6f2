# Runs at every build. Writes RELEASE+DATE.TIME.gCOMMIT, with .dDIGEST after it for uncommitted changes, to
# version.txt and version.cpp. The date is the commit's, in UTC, so dpkg and rpm take a later commit for an upgrade.
cmake_minimum_required(VERSION 3.25)

# `git archive` fills this in: see .gitattributes.
set(commit "$Format:%ct %H$")
set(changes "")
if(EXISTS ${SOURCE_DIR}/.git)
    # Root may be building another user's checkout, whose code it runs anyway.
    set(git git -c safe.directory=${SOURCE_DIR} --no-optional-locks -C ${SOURCE_DIR})
    execute_process(COMMAND ${git} log -1 --no-show-signature "--format=%ct %H" OUTPUT_VARIABLE commit)
    execute_process(COMMAND ${git} diff-index --patch HEAD -- OUTPUT_VARIABLE changes)
endif()

set(version ${RELEASE})
if(commit MATCHES "^([0-9]+) ([0-9a-f]+)")
    set(ENV{SOURCE_DATE_EPOCH} ${CMAKE_MATCH_1})
    string(SUBSTRING ${CMAKE_MATCH_2} 0 8 hash)
    string(TIMESTAMP date "%Y%m%d.%H%M%S" UTC)
    string(APPEND version "+${date}.g${hash}")
endif()
if(NOT changes STREQUAL "")
    string(SHA256 digest "${changes}")
    string(SUBSTRING ${digest} 0 8 digest)
    string(APPEND version ".d${digest}")
endif()

file(CONFIGURE OUTPUT ${BINARY_DIR}/version.txt CONTENT "${version}\n")
configure_file(${SOURCE_DIR}/core/version/version.cpp.in ${BINARY_DIR}/core/version/version.cpp @ONLY)
