# shellcheck shell=bash disable=SC2034,SC2154
# Loads the scenario files. It is read both on the machine and in the guest.

declare -a scenarios=()
declare -A suite_options=() suite_of=() seconds_of=() command_of=() tier_of=() hooks_run=()
cleanup_seconds=60

# suite NAME [OPTION...]: the scenarios that follow belong to it. The options are scripts/lab's;
# suites with equal options share a boot. If they exist, prepare_NAME runs once on the machine and
# setup_NAME once in each guest, before the suite's first scenario.
suite() {
    current_suite=$1
    suite_options[$1]=${*:2}
}

# scenario NAME SECONDS[/FULL_SECONDS] FUNCTION [ARGUMENT...]
scenario() {
    [[ -z ${suite_of[$1]:-} ]] || { echo "two scenarios are called $1" >&2 && exit 1; }
    scenarios+=("$1")
    suite_of[$1]=$current_suite
    seconds_of[$1]=$2
    tier_of[$1]=default
    printf -v "command_of[$1]" '%q ' "${@:3}"
}

# also_over tcp|digests|tls SCENARIO...: repeats each as SCENARIO-WAY, in the tier "soak". See transports.sh.
# A provider's name is left out, as TCP has none.
also_over() {
    local name copy
    for name in "${@:2}"; do
        [[ -n ${suite_of[$name]:-} ]] || { echo "no scenario is called $name" >&2 && exit 1; }
        current_suite=${suite_of[$name]} copy=${name%-verbs}-$1
        scenario "$copy" "${seconds_of[$name]}" over "$1"
        command_of[$copy]+=${command_of[$name]}
        tier_of[$copy]=soak
    done
}

# tier quick|default|soak SCENARIO...: those in "quick" run with --quick too, and those in "soak" only with --full
# or when they are named. Any other is in "default".
tier() {
    local name
    for name in "${@:2}"; do
        [[ $1 =~ ^(quick|default|soak)$ && -n ${suite_of[$name]:-} ]] || { echo "cannot put $name in tier $1" >&2 && exit 1; }
        tier_of[$name]=$1
    done
}

time_limit() {
    if [[ -n $full$rounds ]]; then echo "${seconds_of[$1]#*/}"; else echo "${seconds_of[$1]%/*}"; fi
}

# run_suite_hook prepare|setup SUITE
run_suite_hook() {
    local hook=$1_${2//-/_}
    if [[ -z ${hooks_run[$hook]:-} ]] && declare -F "$hook" >/dev/null; then
        hooks_run[$hook]=1
        "$hook"
    fi
}

for file in "$root"/tests/lab/scenarios/*.sh; do
    # shellcheck source=/dev/null
    source "$file"
done
