# Programs link the verbs libraries themselves, so that a test can link a stand-in instead.
nvmeofd_layer(rdma
    SOURCES
        completion_queue.cpp connection_id.cpp device.cpp driver.cpp event_channel.cpp memory_region.cpp nic.cpp
        provider.cpp providers.cpp queue_pair.cpp receive_request.cpp shared_receive_queue.cpp thread_domain.cpp
        mlx5_direct/completion_ring.cpp mlx5_direct/direct_queue_pair.cpp mlx5_direct/send_ring.cpp
        mlx5_direct/shared_receive_ring.cpp
        verbs/managed_queue_pair.cpp
        verbs_ex/external_queue_pair.cpp
    FOLDERS mlx5_direct verbs verbs_ex
    USES core
    FORBIDS "nvme/")
target_include_directories(nvmeofd_rdma SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
