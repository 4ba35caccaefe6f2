# shellcheck shell=bash disable=SC2034,SC2154
# A real kubelet drives the Kubernetes driver. It changes the guest's mounts and cgroups, so it has its own guest.
suite kubernetes --memory 3072
# shellcheck source=tests/lab/lib/kubernetes.sh
source "$root/tests/lab/lib/kubernetes.sh"

prepare_kubernetes() {
    run_suite_hook prepare csi
    install_packages "${kubernetes_packages[@]}"
    fetch_kubernetes "$out/kubernetes"
    make_busybox_image "$out/busybox.tar"
    [[ -x $bin/nvmeofd-csi ]] || die "nvmeofd-csi is not in $bin; run scripts/build -DNVMEOFD_CSI=ON"
    /usr/bin/python3 -B "$root/tests/csi/compare_protocol.py" "$bin" "$out/kubernetes/kubelet"
}

scenario kubernetes-pod 1200 pod_writes_through_a_restart
pod_writes_through_a_restart() {
    local listeners='{"address": "192.0.2.1"}'
    spawn_api_server
    new_xfs_pool pool
    serve_csi "$(xfs_pool pool)"
    start_containerd
    run_csi_tests kubelet_test
}

tier soak kubernetes-pod
