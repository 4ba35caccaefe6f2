# shellcheck shell=bash disable=SC2034,SC2154
# From the kernel's target to the service, under a mounted filesystem.

identity_seen() {
    local name=${1##*/}
    cat "/sys/block/$name"/{wwid,uuid,size,queue/logical_block_size,device/serial,device/model}
}

scenario migrate-from-nvmet 120 migrates_from_nvmet
migrates_from_nvmet() {
    local before mounted
    new_loop backing 64M
    make_ext4 "$backing"
    reset_service
    start_nvmet "$backing"
    connect
    mounted=$disk before=$(identity_seen "$disk")
    mount_at "$scratch/mount" "$disk"
    # The file is named after the device, as that is whose writes start_load waits for.
    start_load "$scratch/mount/${disk##*/}" --fsync=32
    makes_progress "$disk"

    nvmeofctl import >/etc/nvmeofd/config.json
    expect_reconnects
    stop_nvmet
    systemctl start nvmeofd

    eventually 30 says "$host1" nvmeofctl connections
    makes_progress "$mounted"
    makes_progress "$mounted"
    end_step
    stop_load
    await_disk 1
    equals "$disk" "$mounted" 'the block device'
    equals "$(identity_seen "$disk")" "$before" 'what the host sees'
    umount "$scratch/mount"
    e2fsck -fn "$disk"
}
