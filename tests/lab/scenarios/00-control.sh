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
