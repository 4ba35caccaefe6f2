# Programs link the verbs libraries themselves, so that a test can link a stand-in instead.
nvmeofd_layer(rdma
    SOURCES
        completion_queue.cpp connection_id.cpp device.cpp driver.cpp event_channel.cpp
        memory_region.cpp nic.cpp provider.cpp queue_pair.cpp shared_receive_queue.cpp
        verbs/managed_queue_pair.cpp
        verbs_ex/external_queue_pair.cpp
    FOLDERS verbs verbs_ex
    USES core
    FORBIDS "nvme/")
target_include_directories(nvmeofd_rdma SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
