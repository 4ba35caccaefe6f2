# shellcheck shell=bash
# Scenarios of the other files, again on TCP. Those left out are about RDMA devices, or do not involve a host.

also_over tcp nvmet-serves tools-against-nvmeofd tools-against-nvmet tools-authenticate-to-nvmet
also_over tcp discovery-verbs data-verbs filesystems-verbs reset-verbs linux-6.1-verbs
also_over digests data-verbs linux-6.1-verbs
also_over tls data-verbs filesystems-verbs reset-verbs

also_over tcp ipv6 geometry read-only discard-and-zeroes log-pages without-io-uring busy-port idle
also_over digests compare-copy-verify

also_over tcp ana-multipath referrals persistent-discovery masking qos withdrawal-waits-for-writes
also_over digests reservations
also_over tcp dhchap-algorithms dhchap-refusals
also_over tls dhchap-rotation

also_over tcp power-cut-block hung-device remove-slow-namespace disk-errors unplugged-disk swapped-disks
also_over tcp stuck-write-path-closed
also_over digests stuck-write-path-silent

also_over tcp churn blackouts packet-loss vanished-host
also_over digests sigkill
also_over tls sigkill
also_over tcp huge-io state-damaged

also_over digests restart
also_over tls restart
also_over tcp restart-with-a-slow-write sandbox watchdog upgrade-and-purge
