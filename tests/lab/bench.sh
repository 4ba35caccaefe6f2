#!/usr/bin/env bash
# Compares nvmeofd with the kernel's nvmet in one lab guest: 4 KiB random reads of a null device,
# at depths 1 and 32. The two take turns, and each figure is the median of its runs. Those are many and
# short (41 of 200 ms), as an emulated guest changes its pace from one second to the next.
#
#   tests/lab/bench.sh [--bin FOLDER] [--transport rdma|tcp] [--runs N] [--milliseconds N | --seconds N]
#
# Unless the guest has KVM, emulation sets the pace and only the ratios mean anything.
# shellcheck disable=SC2034,SC2119,SC2154 # the helpers share variables
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"

bin=$root/build/bin way=rdma runs=41 milliseconds=200
while (($# > 0)); do
    case $1 in
    -h | --help) usage && exit ;;
    --bin | --runs | --milliseconds) declare "${1#--}=${2:?$1 needs a value}" ;;
    --transport) way=${2:?$1 needs a value} ;;
    --seconds) milliseconds=${2:?$1 needs a value}000 ;;
    *) die "unknown argument $1; see --help" ;;
    esac
    shift 2
done
[[ $runs$milliseconds =~ ^[0-9]+$ && $runs -gt 0 && $milliseconds -gt 0 ]] ||
    die "--runs, --milliseconds and --seconds take positive whole numbers"
[[ $way == rdma || $way == tcp ]] || die "--transport takes rdma or tcp, not '$way'"
[[ -x $bin/nvmeofd ]] || die "nvmeofd is not in $bin; run scripts/build"

if [[ -z ${LAB_OUT:-} ]]; then
    install_packages "${scenario_packages[@]}"
    exec "$root/scripts/lab" --timeout $((120 + runs * 4 * (milliseconds / 1000 + 3))) \
        "$0" --bin "$(realpath "$bin")" --transport "$way" --runs "$runs" --milliseconds "$milliseconds"
fi

# shellcheck source=tests/lab/lib/all.sh
source "$root/tests/lab/lib/all.sh"

# take_turns DEPTH: prints a name and its IOPS for each run. One fio does all, as it is slow to start.
take_turns() {
    local run turns=()
    for ((run = 0; run < runs; run++)); do
        turns+=(--name=nvmeofd --filename="$ours" --name=nvmet --filename="$theirs")
    done
    fio --direct=1 --ioengine=libaio --rw=randread --bs=4k --iodepth="$1" --time_based --stonewall \
        --runtime="${milliseconds}ms" --ramp_time=50ms --thread --minimal "${turns[@]}" | cut -d ';' -f 3,8
}

median() {
    printf '%s\n' "$@" | sort -n | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

new_scratch bench
stop_at_errors
[[ $way == rdma ]] || over tcp true
modprobe null_blk nr_devices=1 irqmode=0
configure "$(ns 1 null 1GiB)" '' "$one_poller"
start_daemon
connect
ours=$disk
nqn=nqn.2026-12.io.example:nvmet address=192.0.2.2
start_nvmet /dev/nullb0
connect
theirs=$disk

printf '%-22s %9s %9s %7s\n' "4 KiB reads, $way IOPS" nvmeofd nvmet ratio
for depth in 1 32; do
    take_turns "$depth" >"$scratch/runs"
    mapfile -t our_runs < <(sed -n 's/^nvmeofd;//p' "$scratch/runs")
    mapfile -t their_runs < <(sed -n 's/^nvmet;//p' "$scratch/runs")
    awk -v depth="$depth" -v ours="$(median "${our_runs[@]}")" -v theirs="$(median "${their_runs[@]}")" \
        'BEGIN { printf "depth %-16d %9d %9d %7.2f\n", depth, ours, theirs, ours / theirs }'
    echo "  runs: nvmeofd ${our_runs[*]}; nvmet ${their_runs[*]}"
done
