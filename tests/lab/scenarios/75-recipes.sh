# shellcheck shell=bash disable=SC2034,SC2154
# The recipes of docs/recipes.md, as far as one guest can follow them.

# Starts the service with a listener, and exports the 64 MiB file $image to the host as namespace 1 of $nqn.
serve_an_image() {
    image=$scratch/a.img
    configure_subsystems ''
    start_service
    nvmeofctl export "$image" --size 64MiB --subsystem "$nqn" --host "$host1"
}

# The disk is a file, because target and host share one LVM here, which would find the group twice on a device.
scenario recipe-lvm 180 lvm_on_an_exported_disk
lvm_on_an_exported_disk() {
    local volume=/dev/vmstore/vm-100-disk-0 lvm=(--config 'activation {monitoring=0} backup {backup=0 archive=0}')
    load_modules dm_mod
    serve_an_image
    connect
    settle_udev
    pvcreate "${lvm[@]}" "$disk"
    vgcreate "${lvm[@]}" vmstore "$disk"
    defer settle_udev
    defer vgchange "${lvm[@]}" --activate n vmstore
    lvcreate "${lvm[@]}" --yes --size 32M --name "${volume##*/}" vmstore
    make_ext4 "$volume"
    mount_at "$scratch/mount" "$volume" -t ext4
    head -c 1M /dev/urandom >data
    dd if=data of=mount/before bs=1M conv=fsync status=none
    settle_udev

    expect_reconnects
    systemctl restart nvmeofd
    dd if=data of=mount/after bs=1M conv=fsync status=none # waits for the host to reconnect
    end_step

    # As when a virtual machine moves to another node. Nothing of the volume stays in the host's cache.
    umount mount
    settle_udev
    vgchange "${lvm[@]}" --activate n vmstore
    vgchange "${lvm[@]}" --activate y vmstore
    e2fsck -fn "$volume"
    mount -t ext4 -o ro "$volume" mount
    cmp data mount/before
    cmp data mount/after
    umount mount
    settle_udev
}

# The service is the standby. The active daemon has another state directory, and so counts as another server.
# They have one address, so the standby restores only after the fence, and the host arrives before `enable`.
scenario recipe-standby 180 standby_takes_over
standby_takes_over() {
    local image=$scratch/a.img uuid mounted writer
    start_service
    defer rm -f /etc/nvmeofd/config.json.bak
    configure_subsystems ''
    start_daemon
    ctl export "$image" --size 8MiB --subsystem "$nqn" --host "$host1"
    connect
    mounted=$disk uuid=$(<"/sys/block/${disk##*/}/uuid")
    nvme resv-register "$disk" --nrkey 0xa1
    nvme resv-acquire "$disk" --crkey 0xa1 --rtype 1
    ctl backup "$scratch/active.backup"
    put "$disk" 1 a dsync
    settle_udev

    expect_reconnects
    kill_daemon
    put "$disk" 2 b dsync &
    writer=$!
    cp "$image" "$image.replica"
    mv "$image.replica" "$image"
    exits 0 'from another server' nvmeofctl restore "$scratch/active.backup"
    exits 1 disabled nvmeofctl health --strict
    eventually 30 says "$host1" nvmeofctl connections
    eventually 30 is_live
    exits 4 "$image.*in place of" nvmeofctl adopt --all
    exits 0 "$image" nvmeofctl adopt --all --force
    not has_ended "$writer" || fail "the write ended while the disk was disabled"
    exits 0 'enable namespace 1' nvmeofctl enable --all
    eventually 30 has_ended "$writer"
    wait "$writer"
    settle_udev
    end_step

    await_disk 1
    equals "$disk" "$mounted" 'the block device'
    matches "$(nvme ns-descs "$disk")" "$uuid"
    block_is "$disk" 1 a
    block_is "$disk" 2 b
    matches "$(nvme resv-report "$disk" --eds)" 'rtype +: 1' 'rkey +: a1'
    matches "$(nvmeofctl status)" "reserved \(write_exclusive\) by $host1"
    nvmeofctl health --strict
}

# A suite of its own, so that Ansible is installed only for this scenario. It shares the service's guest.
suite ansible --systemd

prepare_ansible() {
    install_packages "${ansible_packages[@]}"
    run_suite_hook prepare service
}

setup_ansible() {
    run_suite_hook setup service
}

# run_playbook [OPTION...]: the one that the package ships, on this machine, with $scratch/variables.json.
run_playbook() {
    # Ansible refuses a locale without UTF-8. Pipelining saves it several programs for each task.
    LC_ALL=C.UTF-8 ANSIBLE_HOME=$scratch/ansible ANSIBLE_PIPELINING=1 ANSIBLE_NOCOLOR=1 \
        ansible-playbook --inventory "$scratch/inventory.ini" --extra-vars "@$scratch/variables.json" "$@" \
        /usr/share/nvmeofd/examples/ansible/nvmeofd.yml
}

scenario recipe-ansible 600 playbook_converges
playbook_converges() {
    local image=$scratch/a.img before
    start_service
    printf '%s\n' '[nvmeofd]' \
        'localhost ansible_connection=local ansible_become=false ansible_python_interpreter=/usr/bin/python3' \
        >inventory.ini
    echo "{\"nvmeofd_config\": {\"listeners\": [{\"address\": \"$address\"}]},
           \"nvmeofd_disks\": [{\"path\": \"$image\", \"size\": \"8MiB\", \"subsystem\": \"$nqn\",
                                \"hosts\": [\"$host1\"], \"settings\": [\"qos.iops=5000\"]}]}" >variables.json

    exits 0 'changed=4 .*failed=0' run_playbook # the file, the reload, the export and its settings
    before=$(cat /etc/nvmeofd/config.json /etc/nvmeofd/config.d/*.json && nvmeofctl config show)
    matches "$before" '"iops": 5000'
    lacks "$before" '0\.0\.0\.0'
    connect
    put "$disk" 1 a
    exits 0 'changed=0 .*failed=0' run_playbook

    # This file is valid by itself, and clashes with the drop-in that `export` wrote.
    exits 2 'failed to validate' run_playbook --extra-vars \
        "{\"nvmeofd_config\": {\"subsystems\": [$(subsystem "$nqn" "$(ns 1 ram 8MiB)")]}}"
    matches "$output" 'config\.d/nvmeofctl-' 'changed=0 .*failed=1'
    equals "$(cat /etc/nvmeofd/config.json /etc/nvmeofd/config.d/*.json && nvmeofctl config show)" "$before" \
        'the configuration'
    nvmeofctl health --strict
    block_is "$disk" 1 a
}

# The files that follow belong to it again.
suite service --systemd
