# shellcheck shell=bash disable=SC2154
# The lab itself, against the kernel's target. If this fails, no other result means anything.
suite control

scenario failures-are-noticed 60 failures_are_noticed
failures_are_noticed() {
    { false; touch went-on; } 2>/dev/null &
    not wait $!
    [[ ! -e went-on ]] || fail "a scenario goes on after a command has failed"

    new_loop backing 2M
    start_load "$backing" --size=64k
    while ! has_ended "$load"; do dd if=/dev/zero of="$backing" bs=64k count=1 oflag=direct status=none; done
    matches "$(<fio.log)" 'verify:|verify failed'
}

scenario kernel-log-is-judged 60 kernel_log_is_judged
kernel_log_is_judged() {
    local verdict
    allow_kernel 'lab: (one|two|three) went wrong'
    # The runner knows only the marks that are listed in the scenario's own folder.
    local scratch=$scratch/inner && mkdir "$scratch"
    log_as_nvme 'one went wrong' # too early
    expect_kernel 'one went wrong' 'three went wrong'
    allow_kernel 'two went wrong' 'four went wrong'
    log_as_nvme 'one went wrong'
    log_as_nvme 'two went wrong'
    end_step
    log_as_nvme 'two went wrong'   # too late
    log_as_nvme 'three went wrong' # too late
    dmesg --raw >dmesg.txt
    verdict=$(judge_kernel_log dmesg.txt | sed 's/<.*lab: //')
    equals "$verdict" 'Unexpected from the kernel: one went wrong
Missing from the kernel: three went wrong
Unexpected from the kernel: two went wrong
Unexpected from the kernel: three went wrong' 'the verdict'
}

log_as_nvme() {
    echo "<4>nvme error in the lab: $1" >/dev/kmsg
}

scenario nvmet-serves 60 nvmet_serves
nvmet_serves() {
    new_loop backing 16M
    start_nvmet "$backing"
    matches "$(discover)" "subnqn: +$nqn"
    connect
    start_load "$disk"
    makes_progress "$disk"
    stop_load
    put "$disk" 3 a
    block_is "$backing" 3 a
}
