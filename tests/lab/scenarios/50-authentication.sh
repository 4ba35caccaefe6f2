# shellcheck shell=bash disable=SC2034,SC2154
# DH-HMAC-CHAP with Linux as the host.
suite authentication

# configure_keys HOST_KEY [CONTROLLER_KEY [KEYS]]
configure_keys() {
    configure "$(ns 1 ram 4MiB)" \
        "\"hosts\": [{\"nqn\": \"$host1\", \"dhchap_key\": \"$1\"${2:+, \"dhchap_ctrl_key\": \"$2\"}${3:+, $3}}]"
}

# authenticated COUNT [HOW]: the host has said so that often.
authenticated() {
    (($(dmesg | grep -c "qid 0: authenticated with hash ${2:-}") >= $1))
}

# Every group, hash and key transformation, mutually.
scenario dhchap-algorithms 90 dhchap_algorithms
dhchap_algorithms() {
    local choice hash group transform=0 key controller_key
    local choices=(sha256:null sha384:ffdhe2048 sha512:ffdhe3072 sha256:ffdhe4096 sha384:ffdhe6144 sha512:ffdhe8192)
    configure ''
    start_daemon
    for choice in "${choices[@]}"; do
        hash=${choice%:*} group=${choice#*:}
        key=$(new_key "$transform")
        transform=$(((transform + 1) % 4))
        controller_key=$(new_key "$transform" "$nqn")
        configure_keys "$key" "$controller_key" "\"dhchap_hash\": \"$hash\", \"dhchap_group\": \"$group\""
        ctl reload
        connect --nr-io-queues 1 --dhchap-secret "$key" --dhchap-ctrl-secret "$controller_key"
        authenticated 1 "hmac($hash) dhgroup $group"
        put "$disk" 0 a
        disconnect
    done
    equals "$(dmesg | grep -c 'qid 0: controller authenticated')" "${#choices[@]}" "mutual authentications"
}

scenario dhchap-refusals 60 dhchap_refusals
dhchap_refusals() {
    local key controller_key wrong
    key=$(new_key 1) controller_key=$(new_key 1 "$nqn") wrong=$(new_key 1)
    configure_keys "$key" "$controller_key" '"dhchap_group": "null"'
    start_daemon
    is_refused_with 'no key'
    is_refused_with 'authentication failed, error -129' --dhchap-secret "$wrong"
    is_refused_with 'controller authentication failed' --dhchap-secret "$key" --dhchap-ctrl-secret "$wrong"
    connect --dhchap-secret "$key"
    block_is "$disk" 0 0
    matches "$(ctl status)" "$host1 +mutual"

    echo "$key" >host.key
    echo "$controller_key" >controller.key
    matches "$(ctl probe "$(endpoint)" --dhchap-key-file host.key --dhchap-ctrl-key-file controller.key)" \
        'DH-HMAC-CHAP, mutual'

    { ctl status --json && ctl connections --json && ctl config show; } >shown
    not grep -F -e "${key:10:20}" -e "${controller_key:10:20}" shown daemon.log
}

# is_refused_with KERNEL_MESSAGE [NVME_CONNECT_OPTION...]
is_refused_with() {
    local prefix="nvme $any_controller: " errors='-(126|129)' # ENOKEY and EKEYREJECTED
    expect_kernel "${prefix}qid 0: $1\$" "${prefix}failed to connect queue: 0 ret=$errors\$"
    allow_kernel "${prefix}qid 0: authentication (setup failed|failed, error $errors)\$"
    allow_cancelled_commands "$any_controller"
    refused '' attach "${@:2}"
    end_step
}

scenario dhchap-rotation 60 dhchap_rotation
dhchap_rotation() {
    local key next id
    key=$(new_key 2) next=$(new_key 3)
    echo "$key" >host.key
    configure "$(ns 1 ram 4MiB)" "\"hosts\": [{\"nqn\": \"$host1\", \"dhchap_key\": {\"file\": \"$scratch/host.key\"}}]"
    start_daemon
    connect --dhchap-secret "$key"
    id=$(controller_id)
    start_load "$disk"

    echo "$next" >host.key
    ctl reload
    makes_progress "$disk"
    # Writing the host's key makes it authenticate every queue again.
    echo -n "$next" >"/sys/class/nvme/$controller/dhchap_secret"
    eventually 10 authenticated 2
    makes_progress "$disk"
    stop_load
    equals "$(controller_id)" "$id" "the controller's id"
}
