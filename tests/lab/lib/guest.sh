# shellcheck shell=bash disable=SC2154
# Runs the named scenarios, in the guest. tests/lab/run starts it and sets bin, full and rounds.
set -uo pipefail
root=$(cd "${BASH_SOURCE[0]%/*}/../../.." && pwd)
# shellcheck source=tests/lab/lib/all.sh
source "$root/tests/lab/lib/all.sh"
# shellcheck source=tests/lab/lib/registry.sh
source "$root/tests/lab/lib/registry.sh"

# Kernel warnings that come from the lab's own devices, whatever the target does.
lab_noise=('speed is unknown, defaulting' 'hrtimer: interrupt took' 'CONFIG_IMA_DISABLE_HTABLE'
    'operation not supported error, dev loop.*WRITE_ZEROES')
# Each of these comes with a line that is judged itself. The count may be of an earlier scenario's messages.
lab_noise+=('callbacks suppressed' '\[ cut here \]')

# within SECONDS COMMAND...: runs it as a process group of its own, which it leaves in $group.
within() {
    local seconds=$1 timer first status
    set -m
    "${@:2}" </dev/null &
    group=$!
    set +m
    nap "$seconds" &
    timer=$!
    wait -n -p first "$group" "$timer"
    status=$?
    if [[ $first == "$timer" ]]; then
        echo "Timed out after $seconds s. Still running:"
        ps -e -o pgid,stat,wchan:24,args | awk -v group="$group" '$1 == group'
        kill -KILL "$group"
        return 124
    fi
    kill "$timer"
    return "$status"
}

play() {
    stop_at_errors
    cd "$scratch" || exit
    eval "${command_of[$1]}"
}

# Prints each kernel line at warning level or above, or of NVMe trouble, that was not expected.
unexpected_kernel_lines() {
    local line pattern patterns in_trace=''
    mapfile -t patterns <"$scratch/.expected"
    while IFS= read -r line; do
        if [[ -n $in_trace ]]; then
            [[ $line != *'[ end trace '* ]] || in_trace=''
            continue
        fi
        [[ $line =~ ^\<[0-4]\> || ${line,,} =~ nvme.*(error|fail|timeout|invalid) ]] || continue
        for pattern in "${lab_noise[@]}" "${patterns[@]}"; do
            [[ $line =~ $pattern ]] || continue
            [[ $line != *'WARNING: CPU: '* ]] || in_trace=1 # the trace belongs to an expected warning
            continue 2
        done
        echo "Unexpected from the kernel: $line"
    done <"$scratch/kernel.log"
}

show_logs() {
    local log
    for log in "$scratch"/*.log; do
        [[ -s $log ]] || continue
        echo "--- ${log##*/}"
        tail -n 25 "$log"
    done | cut -c 1-240 | sed 's/^/    /'
    mkdir -p "$LAB_OUT/$1" && cp "$scratch"/*.log "$LAB_OUT/$1/"
}

# Bash ignores "set -e" anywhere below a condition, so no caller of play may be part of one.
run_scenario() {
    local name=$1 began verdict=passed played=1 cleaned=0 scenario_group
    echo "started $name" >>"$LAB_OUT/results"
    run_suite_hook setup "${suite_of[$name]}" || verdict=failed
    now began
    new_scratch "$name"
    dmesg --clear
    if [[ $verdict == passed ]]; then
        within "$(time_limit "$name")" play "$name"
        played=$? scenario_group=$group
        within "$cleanup_seconds" run_deferred
        cleaned=$?
        kill -KILL -- "-$scenario_group" 2>/dev/null
    fi >>"$scratch/scenario.log" 2>&1
    dmesg --raw >"$scratch/kernel.log"
    unexpected_kernel_lines >"$scratch/warnings.log"
    [[ $played == 0 && $cleaned == 0 && ! -s $scratch/warnings.log ]] || verdict=failed

    elapsed "$began" began
    printf '%-7s %-36s %4d.%d s\n' "${verdict/failed/FAILED}" "$name" $((began / 1000)) $((began % 1000 / 100))
    [[ ! -s $scratch/.notes ]] || echo "$(<"$scratch/.notes")"
    [[ $verdict == passed ]] || show_logs "$name"
    echo "$verdict $name" >>"$LAB_OUT/results"
    # What is left gets a new guest.
    ((cleaned == 0)) || exit 1
    rm -rf "$scratch"
}

for name; do
    run_scenario "$name"
done
