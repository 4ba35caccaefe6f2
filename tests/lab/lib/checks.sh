# shellcheck shell=bash disable=SC2034,SC2154
# Assertions, waiting and cleaning up.

# Makes $scratch, an empty folder in memory.
new_scratch() {
    scratch=/run/scenarios/$1
    mkdir -p "$scratch"
    : >"$scratch/.expected"
    : >"$scratch/.deferred"
}

stop_at_errors() {
    set -eE
    shopt -s inherit_errexit
    trap 'fail "status $? from: $BASH_COMMAND"' ERR
}

fail() {
    local frame
    echo "FAIL: $*" >&2
    for ((frame = 1; frame < ${#FUNCNAME[@]}; frame++)); do
        [[ ${BASH_SOURCE[frame]} == */guest.sh ]] ||
            echo "  in ${FUNCNAME[frame]}, ${BASH_SOURCE[frame]##*/}:${BASH_LINENO[frame - 1]}" >&2
    done
    exit 1
}

# note TEXT: shown under the scenario's result.
note() {
    echo "        $*" >>"$scratch/.notes"
}

# pick SHORT FULL: prints the one that this run calls for.
pick() {
    if [[ -n $full ]]; then echo "$2"; else echo "$1"; fi
}

# count SHORT FULL: prints how often to repeat something in this run.
count() {
    echo "${rounds:-$(pick "$@")}"
}

# tool NAME ARGUMENT...: becomes one of tests/lab/tools, so it is for use with & or coproc.
tool() {
    exec python3 -IS "$root/tests/lab/tools/$1.py" "${@:2}"
}

# defer COMMAND...: runs after the scenario however it ends, last first. Its status is ignored.
defer() {
    echo "${*@Q}" >>"$scratch/.deferred"
}

run_deferred() {
    local steps index
    mapfile -t steps <"$scratch/.deferred"
    for ((index = ${#steps[@]} - 1; index >= 0; index--)); do
        eval "${steps[index]}" || true
    done
}

# equals ACTUAL EXPECTED [WHAT]
equals() {
    [[ $1 == "$2" ]] || fail "${3:-the value} is '$1', not '$2'"
}

# matches TEXT REGEX...
matches() {
    local pattern
    for pattern in "${@:2}"; do
        [[ $1 =~ $pattern ]] || fail "no match for '$pattern' in: $1"
    done
}

# lacks TEXT REGEX
lacks() {
    [[ ! $1 =~ $2 ]] || fail "'${BASH_REMATCH[0]}' is in: $1"
}

# holds 'ARITHMETIC' WHAT
holds() {
    (($1)) || fail "$2: not $1"
}

# refused REGEX COMMAND...: it must fail, and say something that matches, which is left in $output.
refused() {
    if output=$(trap - ERR && "${@:2}" 2>&1); then fail "this should have failed: ${*:2}: $output"; fi
    matches "$output" "$1"
}

# json_holds JSON JQ_FILTER
json_holds() {
    jq -e "$2" <<<"$1" >/dev/null || fail "'$2' does not hold for: $1"
}

# now VARIABLE: milliseconds.
now() {
    printf -v "$1" %d $((${EPOCHREALTIME/./} / 1000))
}

# elapsed SINCE VARIABLE: milliseconds.
elapsed() {
    printf -v "$2" %d $((${EPOCHREALTIME/./} / 1000 - $1))
}

# nap SECONDS: sleep, without starting a program.
exec {never_readable}<> <(:)
nap() {
    read -r -t "$1" -u "$never_readable" || true
}

# eventually SECONDS COMMAND...: polls until it succeeds.
eventually() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS <= deadline)) || fail "not true within $1 s: ${*:2}"
        nap 0.1
    done
}

not() {
    ! "$@"
}

# file_is PATH TEXT: its first line is that text.
file_is() {
    local line
    { read -r line <"$1"; } 2>/dev/null && [[ $line == "$2" ]]
}

# says REGEX COMMAND...: what it prints matches.
says() {
    [[ $(trap - ERR && "${@:2}" 2>&1) =~ $1 ]]
}

has_ended() {
    local state
    ! { read -r _ _ state _ <"/proc/$1/stat"; } 2>/dev/null || [[ $state == Z ]]
}
