// The kernel's part: the commands that libibverbs and libmlx5 send to /dev/infiniband/uverbs0.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <cstddef>
#include <span>

namespace bench::soft_connectx {

// Both return an errno value, or 0.
int write_command(int descriptor, std::span<const std::byte> command);
int ioctl_command(ib_uverbs_ioctl_hdr& header);

/// Disassociates the card from the process, as unbinding its driver does. The caller holds the card's lock.
void remove_card();

/// So that closing the descriptor is noticed. It is in device_file.cpp.
void note_completion_channel(int descriptor);

}  // namespace bench::soft_connectx
