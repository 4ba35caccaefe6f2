nvmeofd_layer(storage
    SOURCES batch_thread.cpp block_device.cpp blocking_io.cpp engine.cpp file.cpp fingerprint.cpp holder.cpp
            kernel_channel.cpp kernel_disk.cpp kernel_threads.cpp work_queue.cpp null.cpp place.cpp
            polled_ring.cpp ram.cpp ring.cpp stable_path.cpp sysfs.cpp
    USES core)
target_link_libraries(nvmeofd_storage PRIVATE PkgConfig::uring)
