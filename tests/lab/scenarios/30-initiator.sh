# shellcheck shell=bash disable=SC2034,SC2154
# Our initiator against our target and against the kernel's, so that the two cannot share a misreading.
suite initiator

scenario tools-against-nvmeofd 90 tools_against serve_by_daemon
scenario tools-against-nvmet 90 tools_against start_nvmet

serve_by_daemon() {
    configure "$(ns 1 block "$1")"
    start_daemon
}

# The binary is copied because its folder may be closed to other users.
as_nobody() {
    [[ -e /run/nvmeofctl ]] || install -m 755 "$bin/nvmeofctl" /run/nvmeofctl
    # udev opens these to everyone on a real machine. The lock limit is Debian's default.
    chmod 666 /dev/infiniband/{rdma_cm,uverbs*}
    prlimit --memlock=$((8 << 20)) setpriv --reuid=nobody --regid=nogroup --clear-groups /run/nvmeofctl "$@"
}

tools_against() {
    local writing=(perf "$(endpoint)" --pattern randwrite --depth 8 --queues 2 --duration 0.5 --verify --json)
    local other_way=(--header-digest --data-digest)
    new_loop backing 4M
    "$1" "$backing"
    matches "$(as_nobody probe "$(endpoint)")" "$nqn"
    if [[ $transport == rdma ]]; then
        other_way=(--provider verbs_ex)
        matches "$(ctl probe "$address" "${other_way[@]}" --tos 104)" 'provider verbs_ex' 'traffic class 104' 'ok +full_mtu'
    fi
    refused "FAILED +${transport}_connect.*nothing listens" ctl probe "$(endpoint "$address:4429")"

    refused 'allow-writes' ctl "${writing[@]}"
    cmp -n $((4 << 20)) backing.img /dev/zero
    matches "$(as_nobody "${writing[@]}" --allow-writes)" '"verified_bytes": *[1-9]'
    matches "$(ctl "${writing[@]}" --allow-writes --size 128KiB "${other_way[@]}")" '"verified_bytes": *[1-9]'
    refused differ cmp -n $((4 << 20)) backing.img /dev/zero
}

scenario tools-authenticate-to-nvmet 60 tools_authenticate_to_nvmet
tools_authenticate_to_nvmet() {
    local nvmet=/sys/kernel/config/nvmet
    new_loop backing 4M
    load_modules nvmet
    mkdir "$nvmet/hosts/$host1"
    defer rmdir "$nvmet/hosts/$host1"
    start_nvmet "$backing"
    new_key 1 >host.key
    new_key 2 "$nqn" >controller.key
    echo -n "$(<host.key)" >"$nvmet/hosts/$host1/dhchap_key"
    echo -n "$(<controller.key)" >"$nvmet/hosts/$host1/dhchap_ctrl_key"
    echo ffdhe2048 >"$nvmet/hosts/$host1/dhchap_dhgroup"
    echo 0 >"$nvmet/subsystems/$nqn/attr_allow_any_host"
    ln -s "$nvmet/hosts/$host1" "$nvmet/subsystems/$nqn/allowed_hosts/"
    defer rm "$nvmet/subsystems/$nqn/allowed_hosts/$host1"
    ctl probe "$(endpoint)" --nqn "$nqn" --dhchap-key-file host.key --dhchap-ctrl-key-file controller.key
    refused '[Aa]uthenticat' ctl probe "$(endpoint)" --nqn "$nqn"
}

scenario tools-as-released 120 tools_print_what_they_did
tools_print_what_they_did() {
    python3 -B "$root/tests/compat/compat_test.py" "$bin/.." InTheLab
}
