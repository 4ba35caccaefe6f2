# shellcheck shell=bash disable=SC2154
# The lab itself, against the kernel's target. If this fails, no other result means anything.
suite control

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
