# shellcheck shell=bash disable=SC2034,SC2154
# The user-space NVMe driver, on QEMU's SSD behind its IOMMU.

# Three SSDs that stay: one with two namespaces, the second with metadata, and two that share an IOMMU group.
suite userspace --iommu \
    --qemu -device --qemu nvme,id=two,serial=TWO,addr=12 \
    --qemu -blockdev --qemu null-co,node-name=plain,read-zeroes=on --qemu -device --qemu nvme-ns,bus=two,drive=plain \
    --qemu -blockdev --qemu null-co,node-name=meta,read-zeroes=on --qemu -device --qemu nvme-ns,bus=two,drive=meta,ms=8 \
    --qemu -blockdev --qemu null-co,node-name=left,read-zeroes=on \
    --qemu -device --qemu nvme,serial=LEFT,drive=left,addr=13.0,multifunction=on \
    --qemu -device --qemu nvme,serial=RIGHT,addr=13.1

# The kernel would probe them all at once. QEMU 7.2 then now and then misses the reset of one, which goes on
# reading the queue that the BIOS gave it.
setup_userspace() {
    local address
    echo 0 >/sys/bus/pci/drivers_autoprobe
    load_modules nvme
    for address in 0000:00:{12.0,13.0,13.1}; do
        driver_is nvme "$address" || echo "$address" >/sys/bus/pci/drivers/nvme/bind
    done
    echo 1 >/sys/bus/pci/drivers_autoprobe
}

# serve_ssd [TOP_LEVEL_KEYS]: $ssd through our driver, as namespace 1 and $disk. Namespace 2 is a file.
serve_ssd() {
    configure "$(ns 2 file "$scratch/other.img" '"size": "16MiB"')" '' "${1:-$two_pollers}"
    start_daemon
    ctl export "$ssd" --userspace --subsystem "$nqn" --nsid 1 >>"$scratch/ctl.log"
    driver_is vfio-pci
    file_is "/sys/bus/pci/devices/$ssd_address/power/control" on
    connect
}

# Gives the SSD back, and compares the kernel's view of it with the host's.
kernel_reads_the_same() {
    dd if="$disk" of="$scratch/seen" bs=1M count=2 iflag=direct status=none
    disconnect
    matches "$(ctl unexport "$ssd_address")" "the kernel has the SSD at $ssd_address again"
    eventually 20 find_ssd
    cmp -n 2097152 "$scratch/seen" "$ssd"
}

# It has one queue for the two pollers, and takes 16 KiB at a time.
scenario userspace-data 120/900 userspace_data
userspace_data() {
    local round id
    plug_ssd DATA '"max_ioqpairs": 1, "mdts": 2'
    put "$ssd" 300 k
    serve_ssd
    block_is "$disk" 300 k
    verify "$disk" --bsrange=512-128k
    put "$disk" 301 f dsync && put "$disk" 302 z && put "$disk" 303 d
    nvme flush "$disk" >/dev/null
    blkdiscard --force --zeroout --offset $((302 * 4096)) --length 4096 "$disk"
    blkdiscard --force --offset $((303 * 4096)) --length 4096 "$disk"
    block_is "$disk" 301 f && block_is "$disk" 302 0 && block_is "$disk" 303 0
    matches "$(ctl status)" "nvme .* $ssd_address" 'SMART: no warning, 0% worn, [0-9]+% spare, 50 C'
    qmp qom-set '"path": "/machine/peripheral/ssd", "property": "smart_critical_warning", "value": 4'

    start_load "$disk"
    start_ledger "$disk"
    for ((round = $(count 1 20); round > 0; round--)); do
        id=$(controller_id)
        expect_reconnects
        kill_daemon
        spawn_daemon
        await_reconnect "$id"
        makes_progress "$disk"
    done
    stop_ledger
    stop_load
    json_holds "$(nvme smart-log "$disk" -o json)" '.critical_warning == 4 and .temperature == 323'
    matches "$(ctl health)" 'its SSD reports degraded reliability'
    kernel_reads_the_same
}

scenario userspace-moves 120 userspace_moves
userspace_moves() {
    local before
    plug_ssd MOVES
    configure "$(ns 2 ram 16MiB)"
    start_daemon
    make_ext4 "$ssd"
    mount_at "$scratch/mounted" "$ssd"
    refused "mounted.*$scratch/mounted" ctl export "$ssd" --userspace
    umount "$scratch/mounted"
    ctl export "$ssd" --subsystem "$nqn" --nsid 1 >>"$scratch/ctl.log"
    connect
    before=$(<"/sys/block/${disk##*/}/wwid")
    allow_requeues
    start_ledger "$disk"
    matches "$(ctl export "$ssd" --userspace)" "Exported $ssd_address .* as namespace 1 of $nqn"
    status_has access vfio
    makes_progress "$disk"
    matches "$(ctl export "$ssd" --userspace)" 'Nothing changed'
    matches "$(ctl export "$ssd_address" --kernel)" "Exported /dev/.* as namespace 1 of $nqn"
    status_has access direct
    makes_progress "$disk"
    stop_ledger
    equals "$(<"/sys/block/${disk##*/}/wwid")" "$before" 'the identity'
}

scenario userspace-refusals 90 userspace_refusals
userspace_refusals() {
    local two=0000:00:12.0 first
    allow_kernel 'Ignoring bogus Namespace Identifiers'
    load_modules nvme
    configure "$(ns 2 ram 16MiB)"
    start_daemon
    eventually 30 find_ssd 0000:00:13.0
    refused 'shares its IOMMU group with 0000:00:13.1' ctl export "$ssd" --userspace
    eventually 30 find_ssd "$two" && first=$ssd
    eventually 30 find_ssd "$two" 2
    refused "$ssd.* is in use by process" ctl export "$first" --userspace 3<"$ssd"
    refused '8 bytes of metadata' ctl export "$ssd" --userspace
    driver_is nvme "$two"
    new_loop volume 8M
    refused 'not a whole namespace' ctl export "$volume" --userspace

    configure "{\"nsid\": 1, \"type\": \"nvme\", \"pci_address\": \"00:12.0\", \"device_serial\": \"OTHER\"}"
    refused 'serial number "TWO", and not "OTHER"' bind_ssds
    configure "{\"nsid\": 2, \"type\": \"nvme\", \"pci_address\": \"00:12.0\"}"
    refused 'serial number "TWO", and is not .*set "device_serial"' bind_ssds
    driver_is nvme "$two"
    configure "{\"nsid\": 1, \"type\": \"nvme\", \"pci_address\": \"00:12.0\"}"
    ctl reload >>"$scratch/ctl.log" 2>&1
    matches "$(ctl status)" 'run .nvmeofctl bind'
    bind_ssds
    eventually 20 status_has access vfio
    refused "$two is on the same SSD" ctl export "$two/2" --kernel
    echo auto >"/sys/bus/pci/devices/$two/power/control" # as if something else had bound it
    bind_ssds
    file_is "/sys/bus/pci/devices/$two/power/control" on
    configure "$(ns 2 ram 16MiB)"
    ctl reload >>"$scratch/ctl.log"
    matches "$(bind_ssds)" "the kernel has the SSD at $two again"
}

scenario userspace-faults 180 userspace_faults
userspace_faults() {
    local other
    plug_ssd FAULTS '' '{"event": "none", "iotype": "read", "sector": 80000, "errno": 5},
                        {"event": "none", "iotype": "write", "sector": 80008, "errno": 5}'
    serve_ssd "$two_pollers, \"metrics\": {}"
    await_disk 2 other
    refused 'Unrecovered Read Error' io read "$disk" 10000
    refused 'Write Fault' io write "$disk" 10001
    matches "$(curl --silent --show-error --fail --noproxy '*' http://127.0.0.1:9420/metrics)" \
        'nvmeofd_ssd_temperature_celsius\{[^}]*nsid="1"[^}]*\} (49\.85|50)' 'nvmeofd_ssd_wear_ratio\{[^}]*\} 0'
    start_ledger "$disk"

    # Without bus mastering, the SSD cannot fetch a command, and reports a fatal status.
    printf '\x02' | dd of="/sys/bus/pci/devices/$ssd_address/config" bs=1 seek=4 conv=notrunc status=none
    eventually 40 logged 'and is being reset'
    makes_progress "$disk"

    : >"$scratch/daemon.log"
    limit_ssd 1
    nap 2
    verify "$other"
    eventually 40 logged 'has not answered a command in time, and is being reset'
    limit_ssd 0
    makes_progress "$disk"
    stop_ledger
    kernel_reads_the_same
}

scenario userspace-unplug 180 userspace_unplug
userspace_unplug() {
    local other
    plug_ssd FIRST
    serve_ssd
    await_disk 2 other
    start_ledger "$disk"
    allow_requeues
    allow_kernel 'Relaying device request to user' 'vfio-pci .*: Device is currently in use'
    unplug_ssd
    eventually 20 status_has state waiting
    verify "$other"

    plug_ssd SECOND
    refused 'serial number "SECOND", and not "FIRST"' bind_ssds
    driver_is nvme
    unplug_ssd
    plug_ssd FIRST
    bind_ssds
    makes_progress "$disk"
    stop_ledger
    kernel_reads_the_same
}

scenario userspace-idle 120 userspace_idle
userspace_idle() {
    local began span share wakes
    local -A used_before slices_before
    plug_ssd IDLE
    serve_ssd "$one_poller"
    verify "$disk"
    nap 2
    begin_idling
    nap 20
    measure_idling
    note "idle with an SSD: $share hundredths of a percent of an emulated core"
    holds "$share < 100" 'hundredths of a percent of a core'
    put "$disk" 0 w && block_is "$disk" 0 w # only the interrupt wakes the poller for these
}

suite userspace-service --systemd --iommu
prepare_userspace_service() { run_suite_hook prepare service; }
setup_userspace_service() { run_suite_hook setup service; }

scenario userspace-service 240 userspace_service
userspace_service() {
    plug_ssd SERVICE
    put "$ssd" 0 k
    start_service
    nvmeofctl export "$ssd" --userspace --subsystem "$nqn" --allow-any-host >>"$scratch/ctl.log"
    connect
    block_is "$disk" 0 k && put "$disk" 1 u
    matches "$(nvmeofctl doctor || true)" "$ssd_address is online"
    disconnect

    # As at a boot, the kernel has the SSD and no unit has run.
    systemctl stop nvmeofd nvmeofd-bind
    echo >"/sys/bus/pci/devices/$ssd_address/driver_override"
    echo "$ssd_address" >/sys/bus/pci/drivers/vfio-pci/unbind
    echo "$ssd_address" >/sys/bus/pci/drivers_probe
    rm -r /run/nvmeofd-bind
    eventually 30 find_ssd
    refused 'is in use by process' nvmeofctl bind 3<"$ssd"
    systemctl start nvmeofd
    eventually 30 is_healthy
    equals "$(journal --priority err)" '' 'what was logged as an error'

    nvmeofctl unexport "$ssd" >>"$scratch/ctl.log"
    eventually 20 find_ssd
    block_is "$ssd" 1 u
}
