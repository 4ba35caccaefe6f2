# shellcheck shell=bash disable=SC2154
# Runs the named scenarios, in the guest. tests/lab/run starts it and sets bin, full and rounds.
set -uo pipefail
root=$(cd "${BASH_SOURCE[0]%/*}/../../.." && pwd)
# shellcheck source=tests/lab/lib/all.sh
source "$root/tests/lab/lib/all.sh"
# shellcheck source=tests/lab/lib/registry.sh
source "$root/tests/lab/lib/registry.sh"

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
        # The cleanup deletes the controllers, while the host or udev may still be reading a new disk.
        allow_cancelled_commands "$any_controller"
        allow_lost_disk "${any_controller}n[0-9]+"
        within "$cleanup_seconds" run_deferred
        cleaned=$?
        kill -KILL -- "-$scenario_group" 2>/dev/null
    fi >>"$scratch/scenario.log" 2>&1
    dmesg --raw >"$scratch/kernel.log"
    judge_kernel_log "$scratch/kernel.log" >"$scratch/warnings.log"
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
