# Programs link the verbs libraries themselves, so that a test can link a stand-in instead.
nvmeofd_layer(rdma
    SOURCES address.cpp completion_queue.cpp connection_id.cpp device.cpp event_channel.cpp
            external_queue_pair.cpp managed_queue_pair.cpp memory_region.cpp provider.cpp queue_pair.cpp
            shared_receive_queue.cpp
    USES core
    FORBIDS "nvme/")
target_include_directories(nvmeofd_rdma SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
