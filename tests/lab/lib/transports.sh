# shellcheck shell=bash disable=SC2034,SC2154
# The ways in which a host can be connected. A scenario is written once, and `also_over` repeats it on others.

transport=rdma
tls=''
connect_options=() listener_keys=''
tls_key=NVMeTLSkey-1:01:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR: # the bytes 0 to 31

# over tcp|digests|tls COMMAND...: TCP that is plain, has both digests, or has TLS.
over() {
    transport=tcp listener_keys='"transport": "tcp", '
    load_modules nvme_tcp
    case $1 in
    digests) connect_options=(--hdr-digest --data-digest) ;;
    tls)
        tls=1 listener_keys+='"tls": "required", ' connect_options=(--tls --tls-key "$tls_key")
        start_tlshd
        ;;
    esac
    "${@:2}"
}

# endpoint [ADDRESS[:PORT]]: prints it as nvmeofctl takes it.
endpoint() {
    if [[ $transport == tcp ]]; then echo "tcp://${1:-$address}"; else echo "${1:-$address}"; fi
}

# with_tls_keys SUBSYSTEM_KEYS: prints them, under TLS with a key for each host that the lab has.
with_tls_keys() {
    local keys=$1 entry='{"nqn":'
    if [[ -n $tls ]]; then
        [[ $keys == *'"hosts"'* ]] || keys+=", \"hosts\": [$entry \"$host1\"}, $entry \"$host2\"}]"
        keys=${keys//"$entry"/"{\"tls_key\": \"$tls_key\", \"nqn\":"}
    fi
    echo "$keys"
}

# nvme_fabrics connect|connect-all|discover [OPTION...]: nvme-cli, to $address in the chosen way.
nvme_fabrics() {
    ${tls:+debian_13 usr/sbin/}nvme "$1" -t "$transport" -a "$address" -s 4420 "${connect_options[@]}" "${@:2}"
}

# debian_13 PROGRAM [ARGUMENT...]: one of those that fetch_tls_host unpacked.
debian_13() {
    local libraries=$LAB_OUT/tls-host/usr/lib/x86_64-linux-gnu
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$LAB_OUT/tls-host/$1" "${@:2}"
}

# The kernel leaves the handshake to this program, and takes the keys from its keyring.
start_tlshd() {
    load_modules tls
    defer debian_13 usr/bin/keyctl clear %:.nvme
    debian_13 usr/sbin/tlshd --stderr --config "$LAB_OUT/tls-host/etc/tlshd.conf" >>"$scratch/tlshd.log" 2>&1 &
    eventually 30 tlshd_listens
}

# It has joined a multicast group of generic netlink, protocol 16, which nothing else in the guest does.
tlshd_listens() {
    [[ $(</proc/net/netlink) =~ $'\n'[0-9a-f]+\ 16\ +[1-9][0-9]*\ +0*[1-9a-f] ]]
}
