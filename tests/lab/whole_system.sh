#!/usr/bin/env bash
# Counts the instructions of a 4 KiB command at 4 x 32, the kernel's included, with an emulated NVMe SSD behind the
# target. It fails when a count passes its budget.
#
#   tests/lab/whole_system.sh [--bin FOLDER] [--spdk PROGRAM]
#
# The guest has one processor, whose clock QEMU advances by a nanosecond for each instruction. The daemon runs on the
# null NIC, so that stand-in's time for a command is the count. tests/bench/README.md says what it leaves out.
# With --spdk, SPDK's nvmf_tgt is counted in the same boot as our driver, which may take at most half as many.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"

bin=$root/build/bin spdk=''
while (($# > 0)); do
    case $1 in
    -h | --help) usage && exit ;;
    --bin | --spdk) declare "${1#--}=${2:?$1 needs a value}" ;;
    *) die "unknown argument $1; see --help" ;;
    esac
    shift 2
done
bin=$(realpath "$bin")
[[ -x $bin/nvmeofd && -e $bin/../tests/bin/null_nic.so ]] || die "nvmeofd or the null NIC is missing; run scripts/test build"

if [[ -z ${LAB_OUT:-} ]]; then
    install_packages fio
    qemu=(-icount 'shift=0,sleep=off' -blockdev 'driver=null-co,node-name=ssd,size=1073741824'
        -device 'nvme,serial=lab,drive=ssd,addr=12')
    options=()
    for argument in "${qemu[@]}"; do options+=(--qemu "$argument"); done
    options+=(--accel tcg --cpus 1 "$0" --bin "$bin" ${spdk:+--spdk "$(realpath "$spdk")"})
    # The kernel's driver is counted without an IOMMU, which would add the mapping of every transfer.
    status=0
    "$root/scripts/lab" "${options[@]}" || status=1
    "$root/scripts/lab" --iommu "${options[@]}" || status=1
    exit "$status"
fi

# While the guest waits for this machine's files, its clock jumps to the next timer. So nothing below has a time
# limit, and what is measured runs from memory.
cd /run
cp "$bin/nvmeofd" "$bin/../tests/bin/null_nic.so" .
ssd=/dev/nvme0n1 pci_address=0000:00:12.0 status=0

# load_driver POLL_QUEUES
load_driver() {
    [[ ! -d /sys/module/nvme ]] || rmmod nvme
    modprobe nvme "poll_queues=$1"
    until [[ -b $ssd ]]; do sleep 0.01; done
}

# count read|write READY_TEXT COMMAND...
count() {
    local line
    rm -f start
    while read -r line; do
        [[ $line != *"$2"* ]] || : >start
        [[ ! $line =~ commands=.*\ ns=([0-9]+) ]] || { echo "${BASH_REMATCH[1]}" && wait "$!" && return; }
        echo "$line" >>log
    done < <(NULL_NIC_OP=$1 NULL_NIC_START_FILE=/run/start NULL_NIC_COMMANDS=100000 \
        LD_PRELOAD=/run/null_nic.so "${@:3}" 2>&1)
    die "the target gave no figures: $(<log)"
}

# count_daemon read|write NAMESPACE_KEYS
count_daemon() {
    rm -rf state
    echo "{\"listeners\": [{\"address\": \"127.0.0.1\"}], \"subsystems\": [{\"nqn\": \"nqn.2026-12.io.example:bench\",
           \"allow_any_host\": true, \"namespaces\": [{\"nsid\": 1, $2}]}]}" >config.json
    count "$1" ' ready: ' ./nvmeofd --config config.json --state-dir /run/state --socket /run/socket
}

# count_spdk read|write
count_spdk() {
    local command
    cp "$spdk" nvmf_tgt
    mapfile -t command < <(python3 -B "$root/tests/bench/spdk.py" /run/nvmf_tgt /run "$pci_address")
    count "$1" 'Target Listening on' "${command[@]}"
}

# count_fio read|write [OPTION...]: the same transfers, with all that makes fio faster.
count_fio() {
    local field=8
    [[ $1 == read ]] || field=49
    fio --name=ssd --filename="$ssd" --ioengine=io_uring --direct=1 --rw="rand$1" --bs=4k --iodepth=128 \
        --fixedbufs --registerfiles --iodepth_batch_submit=32 --iodepth_batch_complete_max=128 --gtod_reduce=1 \
        --norandommap --number_ios=100000 --thread --minimal "${@:2}" | awk -F ';' -v field="$field" '{ print int(1e9 / $field) }'
}

# report NAME COUNT BUDGET [RIVAL_COUNT]
report() {
    local verdict=''
    (($2 <= $3)) || verdict=FAILED status=1
    printf '%-32s %8d %8d %8s  %s\n' "$1" "$2" "$3" "${4:-}" "$verdict"
}

count_through_the_kernel() {
    printf '%-32s %8s %8s %8s\n' 'Instructions, whole system' nvmeofd budget fio
    ours=$(count_daemon read '"type": "null", "size": "1GiB"')
    report 'read, null disk' "$ours" 750
    for poll_queues in 0 1; do
        load_driver "$poll_queues"
        for operation in read write; do
            ours=$(count_daemon "$operation" "\"type\": \"block\", \"path\": \"$ssd\"")
            if ((poll_queues)); then
                report "$operation, block, poll queues" "$ours" 5000 "$(count_fio "$operation" --hipri)"
            else
                report "$operation, block, interrupts" "$ours" 7300 "$(count_fio "$operation")"
            fi
        done
    done
}

count_through_vfio() {
    printf '%-32s %8s %8s %8s\n' '' nvmeofd budget SPDK
    modprobe -a vfio-pci vfio_iommu_type1
    echo vfio-pci >"/sys/bus/pci/devices/$pci_address/driver_override"
    echo "$pci_address" >/sys/bus/pci/drivers_probe
    for operation in read write; do
        ours=$(count_daemon "$operation" "\"type\": \"nvme\", \"pci_address\": \"$pci_address\"")
        theirs=${spdk:+$(count_spdk "$operation")}
        report "$operation, nvme" "$ours" $((${theirs:-3000} < 3000 ? theirs / 2 : 1500)) "$theirs"
    done
}

if [[ -e /sys/bus/pci/devices/$pci_address/iommu_group ]]; then count_through_vfio; else count_through_the_kernel; fi
exit "$status"
