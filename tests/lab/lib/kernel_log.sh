# shellcheck shell=bash disable=SC2034,SC2154
# Judges the kernel's log. A scenario lists what a step provokes before the step, and calls end_step after it.
# Each of those calls leaves a mark in the log, which orders it among the kernel's own lines.

# Kernel warnings that come from the lab's own devices, whatever the target does.
lab_noise=('speed is unknown, defaulting' 'hrtimer: interrupt took' 'CONFIG_IMA_DISABLE_HTABLE'
    'operation not supported error, dev loop.*WRITE_ZEROES'
    '(scsi|sd) [0-9:]+ Power-on or device reset occurred' 'scsi_debug: trim poll_queues to 0')
# Each of these comes with a line that is judged itself. The count may be of an earlier scenario's messages.
lab_noise+=('callbacks suppressed' '\[ cut here \]')

# expect_kernel REGEX...: lines that must appear before end_step. Each names its device and status.
expect_kernel() {
    mark_kernel_log required "$@"
}

# allow_kernel REGEX...: lines that may appear before end_step, as they depend on timing or a rate limit.
allow_kernel() {
    mark_kernel_log allowed "$@"
}

# Ends all that was expected or allowed. Without it, a step lasts through the scenario's cleanup.
end_step() {
    mark_kernel_log end ''
}

# mark_kernel_log KIND REGEX...
mark_kernel_log() {
    local mark=$BASHPID-$EPOCHREALTIME pattern
    for pattern in "${@:2}"; do echo "$mark $1 $pattern"; done >>"$scratch/.expected"
    echo "<7>lab: mark $mark" >/dev/kmsg
}

# judge_kernel_log FILE: prints each required line that is missing from that output of `dmesg --raw`, and
# each line at warning level or above, or of NVMe trouble, that its step does not list.
judge_kernel_log() {
    local line mark pattern index in_trace='' listed=() missing=()
    local -A entries=()
    while read -r mark line; do entries[$mark]+=$line$'\n'; done <"$scratch/.expected"
    while IFS= read -r line; do
        if [[ $line == *'] lab: mark '* ]]; then
            apply_mark "${entries[${line##* }]:-}"
            continue
        fi
        if [[ -n $in_trace ]]; then
            [[ $line != *'[ end trace '* ]] || in_trace=''
            continue
        fi
        for index in "${!missing[@]}"; do
            [[ ! $line =~ ${missing[index]} ]] || unset 'missing[index]'
        done
        [[ $line =~ ^\<[0-4]\> || ${line,,} =~ nvme.*(error|fail|timeout|invalid) ]] || continue
        for pattern in "${listed[@]}" "${lab_noise[@]}"; do
            [[ $line =~ $pattern ]] || continue
            [[ $line != *'WARNING: CPU: '* ]] || in_trace=1 # the trace belongs to a listed warning
            continue 2
        done
        echo "Unexpected from the kernel: $line"
    done <"$1"
    close_step
}

# apply_mark LINES: updates judge_kernel_log's lists with a mark's kinds and patterns.
apply_mark() {
    local kind pattern
    while read -r kind pattern; do
        case $kind in
        required) listed+=("$pattern") missing+=("$pattern") ;;
        allowed) listed+=("$pattern") ;;
        end) close_step ;;
        esac
    done <<<"$1"
}

close_step() {
    ((${#missing[@]} == 0)) || printf 'Missing from the kernel: %s\n' "${missing[@]}"
    listed=() missing=()
}
