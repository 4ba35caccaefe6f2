nvmeofd_layer(nvme
    SOURCES admin.cpp binding.cpp controller.cpp driver.cpp identify.cpp pci_function.cpp poller_queue.cpp
            queue.cpp quirks.cpp recovery.cpp vfio_device.cpp
    USES storage spec)
