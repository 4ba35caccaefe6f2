# Link this instead of libibverbs, librdmacm and libmlx5.
add_library(nvmeofd_fabric STATIC
    cm_connections.cpp cm_ids.cpp completions.cpp fabric.cpp handshake.cpp network.cpp posting.cpp profile.cpp
    queue_pairs.cpp rings.cpp verbs.cpp wire.cpp)
target_link_libraries(nvmeofd_fabric PUBLIC nvmeofd_core)
target_include_directories(nvmeofd_fabric SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
# Its files are small and share their heavy headers.
set_target_properties(nvmeofd_fabric PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
