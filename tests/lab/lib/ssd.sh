# shellcheck shell=bash disable=SC2034,SC2154
# QEMU's NVMe SSDs, for a suite with --iommu. They are plugged in and made to fail through QMP.

ssd_address=0000:01:00.0 # behind slot1

# qmp COMMAND [ARGUMENTS]: the arguments are the members of a JSON object.
qmp() {
    local port line id=$BASHPID-$EPOCHREALTIME
    exec {port}<>/dev/ttyS2
    stty raw -echo <&"$port"
    # The byte 0xff resets QEMU's parser. Only the first negotiation succeeds, and needs to.
    printf '\xff{"execute": "qmp_capabilities"}\n{"execute": "%s", "arguments": {%s}, "id": "%s"}\n' \
        "$1" "${2:-}" "$id" >&"$port"
    while read -r -t 20 -u "$port" line && [[ $line != *"$id"* ]]; do :; done
    exec {port}>&-
    [[ $line == *'"return"'* ]] || { echo "QEMU answers $1 with: $line" >&2 && return 1; }
}

# plug_ssd SERIAL [DEVICE_MEMBERS [BLKDEBUG_RULE]]: of 64 MiB, in slot1. Its contents go with its serial.
# Sets $ssd once the kernel has it.
plug_ssd() {
    local node=ssd$RANDOM image=$LAB_OUT/${scratch##*/}-$1.img
    [[ -e $image ]] || { truncate -s 64M "$image" && defer rm "$image"; }
    qmp blockdev-add "\"node-name\": \"$node\", \"driver\": \"blkdebug\", \"discard\": \"unmap\", ${3:+\"inject-error\": [$3],}
        \"image\": {\"driver\": \"file\", \"filename\": \"$image\", \"locking\": \"off\", \"discard\": \"unmap\"}"
    allow_kernel 'pci(eport)? 0000:.*(BAR|bridge window)' 'Ignoring bogus Namespace Identifiers'
    qmp device_add "\"driver\": \"nvme\", \"id\": \"ssd\", \"bus\": \"slot1\", \"drive\": \"$node\",
        \"serial\": \"$1\"${2:+, $2}"
    defer unplug_ssd
    load_modules nvme
    eventually 30 find_ssd
}

unplug_ssd() {
    [[ -e /sys/bus/pci/devices/$ssd_address ]] || return 0
    qmp device_del '"id": "ssd"'
    eventually 30 not test -e "/sys/bus/pci/devices/$ssd_address"
    eventually 30 not qmp qom-list '"path": "/machine/peripheral/ssd"' 2>/dev/null
}

# find_ssd [ADDRESS [NSID]]: sets $ssd to the kernel's block device for it.
find_ssd() {
    local path
    for path in "/sys/bus/pci/devices/${1:-$ssd_address}"/nvme/nvme*/nvme*; do
        file_is "$path/nsid" "${2:-1}" || continue
        [[ ${path##*/} =~ ^(nvme[0-9]+)(c[0-9]+)?(n[0-9]+)$ ]] || continue
        ssd=/dev/${BASH_REMATCH[1]}${BASH_REMATCH[3]}
        [[ -b $ssd && -c /dev/ng${ssd#/dev/nvme} ]] && return
    done
    return 1
}

# driver_is NAME [ADDRESS]
driver_is() {
    [[ /sys/bus/pci/devices/${2:-$ssd_address}/driver -ef /sys/bus/pci/drivers/$1 ]]
}

# limit_ssd BYTES_PER_SECOND: 1 makes it hang, and 0 is no limit.
limit_ssd() {
    qmp block_set_io_throttle "\"id\": \"ssd\", \"bps\": $1, \"bps_rd\": 0, \"bps_wr\": 0,
        \"iops\": 0, \"iops_rd\": 0, \"iops_wr\": 0"
}

bind_ssds() {
    ctl bind --config "$scratch/config.json" --state-dir "$scratch/state"
}
