#pragma once

#include <string>

/// Finding out who else uses a disk. Each of these throws Error with the code EBUSY.
namespace nvmeofd::storage {

/// For a block device that could not be opened exclusively.
[[noreturn]] void throw_device_held(const std::string& path);

/// For a file that could not be locked, and that the caller has closed again.
[[noreturn]] void throw_file_locked(const std::string& path);

/// Refuses a file or device that swap, a loop device or the kernel's own target is using. They take no
/// lock on a file, and the last two no exclusive hold on a device.
void check_kernel_is_not_using(const std::string& path);

/// Refuses a device node that another process has open.
void check_no_process_has(const std::string& path);

}  // namespace nvmeofd::storage
