#!/usr/bin/env bash
# Counts the instructions of a 4 KiB command at 4 x 32, the kernel's included, with an emulated NVMe SSD behind the
# target. It fails when a count passes its budget.
#
#   tests/lab/whole_system.sh [--bin FOLDER]
#
# The guest has one processor, whose clock QEMU advances by a nanosecond for each instruction. The daemon runs on the
# null NIC, so that stand-in's time for a command is the count. tests/bench/README.md says what it leaves out.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"

bin=$root/build/bin
while (($# > 0)); do
    case $1 in
    -h | --help) usage && exit ;;
    --bin) bin=${2:?$1 needs a value} ;;
    *) die "unknown argument $1; see --help" ;;
    esac
    shift 2
done
bin=$(realpath "$bin")
[[ -x $bin/nvmeofd && -e $bin/../tests/bin/null_nic.so ]] || die "nvmeofd or the null NIC is missing; run scripts/test build"

if [[ -z ${LAB_OUT:-} ]]; then
    install_packages fio
    qemu=(-icount 'shift=0,sleep=off' -blockdev 'driver=null-co,node-name=ssd,size=1073741824'
        -device 'nvme,serial=lab,drive=ssd')
    options=()
    for argument in "${qemu[@]}"; do options+=(--qemu "$argument"); done
    exec "$root/scripts/lab" --accel tcg --cpus 1 "${options[@]}" "$0" --bin "$bin"
fi

# While the guest waits for this machine's files, its clock jumps to the next timer. So nothing below has a time
# limit, and what is measured runs from memory.
cd /run
cp "$bin/nvmeofd" "$bin/../tests/bin/null_nic.so" .
ssd=/dev/nvme0n1 status=0

# load_driver POLL_QUEUES
load_driver() {
    [[ ! -d /sys/module/nvme ]] || rmmod nvme
    modprobe nvme "poll_queues=$1"
    until [[ -b $ssd ]]; do sleep 0.01; done
}

# count_daemon read|write NAMESPACE_KEYS
count_daemon() {
    local line
    rm -rf state start
    echo "{\"listeners\": [{\"address\": \"127.0.0.1\"}], \"subsystems\": [{\"nqn\": \"nqn.2026-12.io.example:bench\",
           \"allow_any_host\": true, \"namespaces\": [{\"nsid\": 1, $2}]}]}" >config.json
    while read -r line; do
        [[ $line != *' ready: '* ]] || : >start
        [[ ! $line =~ commands=.*\ ns=([0-9]+) ]] || { echo "${BASH_REMATCH[1]}" && return; }
        echo "$line" >>log
    done < <(NULL_NIC_OP=$1 NULL_NIC_START_FILE=/run/start NULL_NIC_COMMANDS=100000 \
        LD_PRELOAD=/run/null_nic.so ./nvmeofd --config config.json --state-dir /run/state --socket /run/socket 2>&1)
    die "the daemon gave no figures: $(<log)"
}

# count_fio read|write [OPTION...]: the same transfers, with all that makes fio faster.
count_fio() {
    local field=8
    [[ $1 == read ]] || field=49
    fio --name=ssd --filename="$ssd" --ioengine=io_uring --direct=1 --rw="rand$1" --bs=4k --iodepth=128 \
        --fixedbufs --registerfiles --iodepth_batch_submit=32 --iodepth_batch_complete_max=128 --gtod_reduce=1 \
        --norandommap --number_ios=100000 --thread --minimal "${@:2}" | awk -F ';' -v field="$field" '{ print int(1e9 / $field) }'
}

# report NAME COUNT BUDGET [FIO_COUNT]
report() {
    local verdict=''
    (($2 <= $3)) || verdict=FAILED status=1
    printf '%-32s %8d %8d %8s  %s\n' "$1" "$2" "$3" "${4:-}" "$verdict"
}

printf '%-32s %8s %8s %8s\n' 'Instructions, whole system' nvmeofd budget fio
count=$(count_daemon read '"type": "null", "size": "1GiB"')
report 'read, null disk' "$count" 900
for poll_queues in 0 1; do
    load_driver "$poll_queues"
    for operation in read write; do
        count=$(count_daemon "$operation" "\"type\": \"block\", \"path\": \"$ssd\"")
        wait
        if ((poll_queues)); then
            report "$operation, block, poll queues" "$count" 5400 "$(count_fio "$operation" --hipri)"
        else
            report "$operation, block, interrupts" "$count" 7300 "$(count_fio "$operation")"
        fi
    done
done
exit "$status"
