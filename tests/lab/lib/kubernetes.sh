# shellcheck shell=bash disable=SC2034,SC2154
# One Kubernetes node in the guest: etcd, the API server, containerd and kubelet. There is no scheduler and no
# controller manager. Its files are in $scratch, and kubelet's in $scratch/nodes.

kubernetes_version=1.34

# fetch_kubernetes LINK: makes the link point to conda-forge's programs, as Debian has none.
fetch_kubernetes() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/nvmeofd/kubernetes
    if [[ ! -x $cache/bin/kubelet || ! -x $cache/bin/kubectl ]]; then
        command -v micromamba >/dev/null || die "Kubernetes comes from conda-forge, and micromamba is not installed"
        echo "Fetching Kubernetes $kubernetes_version for the lab guest, once, into $cache" >&2
        micromamba create -y -q -p "$cache" -c conda-forge --override-channels \
            "kubernetes-server=$kubernetes_version" "kubernetes-client=$kubernetes_version"
    fi
    ln -sfn "$cache/bin" "$1"
}

# make_busybox_image TAR: the image localhost/busybox:lab, which sleeps unless it is given a command.
make_busybox_image() (
    local work layer
    work=$(mktemp -d)
    trap 'rm -r "$work"' EXIT
    mkdir -p "$work/tree/bin"
    cp /bin/busybox "$work/tree/bin/"
    ln -s busybox "$work/tree/bin/sh"
    tar -C "$work/tree" --owner 0 --group 0 -cf "$work/layer.tar" bin
    read -r layer _ < <(sha256sum "$work/layer.tar")
    echo "{\"architecture\": \"amd64\", \"os\": \"linux\", \"config\": {\"Cmd\": [\"/bin/busybox\", \"sleep\", \"86400\"]},
           \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [\"sha256:$layer\"]}}" >"$work/config.json"
    echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:lab"], "Layers": ["layer.tar"]}]' >"$work/manifest.json"
    tar -C "$work" -cf "$1" manifest.json config.json layer.tar
)

# spawn_logged NAME COMMAND...: runs it until the scenario ends, with its output in NAME.log.
spawn_logged() {
    "${@:2}" >>"$scratch/$1.log" 2>&1 &
    defer kill_quietly $!
}

# Starts etcd and the API server on loopback, without waiting. Writes kubeconfig, api.crt and token.
spawn_api_server() {
    local token
    read -r token </proc/sys/kernel/random/uuid
    echo "$token" >token
    echo "$token,admin,admin,system:masters" >tokens.csv
    openssl ecparam -name prime256v1 -genkey -noout -out api.key
    openssl req -x509 -key api.key -subj /CN=api -addext subjectAltName=IP:127.0.0.1 -days 2 -out api.crt
    echo "{\"apiVersion\": \"v1\", \"kind\": \"Config\", \"current-context\": \"lab\",
           \"clusters\": [{\"name\": \"lab\", \"cluster\": {\"server\": \"https://127.0.0.1:6443\",
                                                          \"certificate-authority\": \"$scratch/api.crt\"}}],
           \"users\": [{\"name\": \"lab\", \"user\": {\"token\": \"$token\"}}],
           \"contexts\": [{\"name\": \"lab\", \"context\": {\"cluster\": \"lab\", \"user\": \"lab\"}}]}" >kubeconfig
    spawn_logged etcd etcd --data-dir "$scratch/etcd" --listen-client-urls http://127.0.0.1:2379 \
        --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
    eventually 120 says 'ready to serve client requests' cat etcd.log
    spawn_logged api-server "$LAB_OUT/kubernetes/kube-apiserver" --etcd-servers http://127.0.0.1:2379 \
        --bind-address 127.0.0.1 --advertise-address "$address" --endpoint-reconciler-type none \
        --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv \
        --service-account-key-file api.key --service-account-signing-key-file api.key --service-account-issuer lab \
        --service-cluster-ip-range 198.51.100.0/24 --disable-admission-plugins ServiceAccount --allow-privileged \
        --enable-priority-and-fairness=false --profiling=false
}

kubectl() {
    "$LAB_OUT/kubernetes/kubectl" --kubeconfig "$scratch/kubeconfig" --cache-dir "$scratch/kubectl" "$@"
}

start_containerd() {
    mount --make-rshared /
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo 00000000000040008000000000000001 >/etc/machine-id
    cat >containerd.toml <<TOML
version = 2
root = "$scratch/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:lab"
disable_apparmor = true
TOML
    defer unmount_below /run/containerd
    spawn_logged containerd containerd --config containerd.toml
    eventually 120 says 'containerd successfully booted' cat containerd.log
    ctr --timeout 120s --namespace k8s.io images import "$LAB_OUT/busybox.tar"
}

# The node is called node1.
spawn_kubelet() {
    cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
podLogsDir: $scratch/pods
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
healthzPort: 0
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
YAML
    spawn_logged kubelet "$LAB_OUT/kubernetes/kubelet" --config kubelet.yaml --kubeconfig kubeconfig --v 2 \
        --root-dir "$scratch/nodes" --hostname-override node1 --node-ip "$address"
}
