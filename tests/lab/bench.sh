#!/usr/bin/env bash
# Compares nvmeofd with the kernel's nvmet in one lab guest: 4 KiB random reads of a null device,
# at depths 1 and 32. The two take turns, and each figure is the median of its runs.
#
#   tests/lab/bench.sh [--bin FOLDER] [--runs N] [--seconds N]
#
# Unless the guest has KVM, emulation sets the pace and only the ratios mean anything.
# shellcheck disable=SC2034,SC2119,SC2154 # the helpers share variables
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"

bin=$root/build/bin runs=9 seconds=1
while (($# > 0)); do
    case $1 in
    -h | --help) usage && exit ;;
    --bin | --runs | --seconds) declare "${1#--}=${2:?$1 needs a value}" ;;
    *) die "unknown argument $1; see --help" ;;
    esac
    shift 2
done
[[ $runs$seconds =~ ^[0-9]+$ && $runs -gt 0 && $seconds -gt 0 ]] || die "--runs and --seconds take positive numbers"
[[ -x $bin/nvmeofd ]] || die "nvmeofd is not in $bin; run scripts/build"

if [[ -z ${LAB_OUT:-} ]]; then
    install_packages "${scenario_packages[@]}"
    exec "$root/scripts/lab" --timeout $((120 + runs * 4 * (seconds + 5))) \
        "$0" --bin "$(realpath "$bin")" --runs "$runs" --seconds "$seconds"
fi

# shellcheck source=tests/lab/lib/all.sh
source "$root/tests/lab/lib/all.sh"

# iops DEVICE DEPTH
iops() {
    fio --name=bench --filename="$1" --direct=1 --ioengine=libaio --rw=randread --bs=4k --iodepth="$2" \
        --time_based --runtime="$seconds" --ramp_time=200ms --thread --minimal | cut -d ';' -f 8
}

median() {
    printf '%s\n' "$@" | sort -n | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

new_scratch bench
stop_at_errors
modprobe null_blk nr_devices=1 irqmode=0
configure "$(ns 1 null 1GiB)" '' "$one_poller"
start_daemon
connect
ours=$disk
nqn=nqn.2026-12.io.example:nvmet address=192.0.2.2
start_nvmet /dev/nullb0
connect
theirs=$disk

printf '%-22s %9s %9s %7s\n' '4 KiB reads, IOPS' nvmeofd nvmet ratio
for depth in 1 32; do
    our_runs=() their_runs=()
    for ((run = 0; run < runs; run++)); do
        our_runs+=("$(iops "$ours" "$depth")")
        their_runs+=("$(iops "$theirs" "$depth")")
    done
    awk -v depth="$depth" -v ours="$(median "${our_runs[@]}")" -v theirs="$(median "${their_runs[@]}")" \
        'BEGIN { printf "depth %-16d %9d %9d %7.2f\n", depth, ours, theirs, ours / theirs }'
    echo "  runs: nvmeofd ${our_runs[*]}; nvmet ${their_runs[*]}"
done
