# shellcheck shell=bash
# Which scenarios run when. This file comes last, as it names those of the others.

# One of each kind, and at least one of each suite.
tier quick failures-are-noticed kernel-log-is-judged nvmet-serves
tier quick discovery-verbs data-verbs data-verbs_ex filesystems-verbs reset-verbs linux-6.1-verbs
tier quick discard-and-zeroes held-disks storage-unit-tests numa-node-1
tier quick tools-against-nvmeofd tools-against-nvmet
tier quick ana-multipath reservations masking qos dhchap-refusals dhchap-rotation
tier quick power-cut-block hung-device stuck-write-path-silent disk-errors swapped-disks
tier quick blackouts device-removal sigkill state-damaged
tier quick fresh-install export upgrade-and-purge-tcp ceph-gateways
tier quick data-digests both-transports userspace-data

# Of those that are repeated on TCP, the ones that CI runs.
tier default tools-against-nvmet-tcp data-tls reset-tcp reservations-digests dhchap-rotation-tls
tier default stuck-write-path-silent-digests sigkill-digests restart-digests

# Slow ones, each with those of its kind that stay in the default tier.
tier soak filesystems-verbs_ex                      # filesystems-verbs, data-verbs_ex
tier soak linux-6.1-verbs_ex linux-6.1-storage      # linux-6.1-verbs, storage-unit-tests
tier soak hung-filesystem huge-io                   # hung-device
tier soak stuck-write-path-closed                   # stuck-write-path-silent
tier soak packet-loss vanished-host                 # blackouts
tier soak address-removal last-device-removal       # device-removal, bond-failover
tier soak state-read-only                           # state-full
tier soak concurrent-exports                        # export, and Program.RunsAsAProcess among the unit tests
tier soak ceph-link-down                            # ceph-gateways
tier soak idle                                      # ConnectX.Providers among the unit tests
tier soak default-thin-pool udev-leaves-the-disk    # full-thin-pool, service-udev
tier soak selftest-names-the-cause                  # selftest-beside-a-daemon
tier soak tools-as-released                         # tools-against-nvmeofd
tier soak dhchap-algorithms                         # dhchap-rotation
tier soak churn                                     # blackouts
tier soak power-cut-file                            # power-cut-block
tier soak ddf-arrays btrfs-snapshot                 # copied-filesystem
tier soak frozen-state-directory                    # state-full
tier soak watchdog boot-order shutdown-order        # fresh-install, sandbox
tier soak reload-refusals reload-under-load         # export, masking
tier soak move-a-disk migrate-from-nvmet            # swapped-disks, upgrade-and-purge-tcp
tier soak upgrade-and-purge                         # restart, upgrade-and-purge-tcp
tier soak restart-with-a-slow-write                 # restart
tier soak userspace-faults userspace-unplug         # NvmeDriver among the unit tests
tier soak userspace-idle userspace-service          # userspace-data, userspace-refusals
tier soak recipe-lvm recipe-ansible recipe-standby  # restart, export, manage-by-command
tier soak last-good removal-names-hosts             # fresh-install, upgrade-and-purge-tcp
tier soak reset-verbs_ex port-is-not-polled         # reset-verbs, port-events
tier soak renumbered-zvols late-mount state-full    # renamed-volume, swapped-disks, state-damaged
tier soak bond-failover hung-nbd-server             # vlan, hung-array
tier soak identities-tls rotation-tls               # data-tls, dhchap-rotation-tls
tier soak remove-slow-namespace                     # withdrawal-waits-for-writes
