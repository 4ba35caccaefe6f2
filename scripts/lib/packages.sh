# shellcheck shell=bash disable=SC2034,SC2154
# The packages that each job needs, and how the scripts install them. Debian 12 and 13 and Ubuntu 24.04 have these
# names in common. Those of RHEL 9 are the BuildRequires of packaging/rpm/nvmeofd.spec.

build_packages=(
    cmake
    g++
    git
    libblkid-dev
    libboost-dev
    libcli11-dev
    libfmt-dev
    libibverbs-dev
    libisal-dev
    libnuma-dev
    libnvme-dev
    librdmacm-dev
    libspdlog-dev
    libssl-dev
    libsystemd-dev
    liburing-dev
    ninja-build
    nlohmann-json3-dev
    pkg-config
)

# Making the Debian package.
package_packages=(
    dpkg-dev
)

# The unit tests and the simulation.
test_packages=(
    libgmock-dev
    libgtest-dev
    python3
    python3-grpcio
    python3-jsonschema
    python3-protobuf
    python3-yaml
    valgrind
)

# Booting the lab guest and connecting a host in it. The guest runs this machine's programs.
lab_packages=(
    cpio
    e2fsprogs
    ibverbs-providers
    iproute2
    kmod
    nvme-cli
    qemu-system-x86
    xz-utils
)

# The scenarios in tests/lab.
scenario_packages=(
    bash-completion
    btrfs-progs
    curl
    dmsetup
    fdisk
    fio
    jq
    lvm2
    mdadm
    procps
    python3
    thin-provisioning-tools
    udev
    xfsprogs
)

# The scenario recipe-ansible, which installs them when it is run.
ansible_packages=(
    ansible-core
)

# The suite csi.
csi_test_packages=(
    python3-grpcio
    python3-protobuf
)

# The scenario kubernetes-pod, which installs them when it is run.
kubernetes_packages=(
    busybox-static
    containerd
    etcd-server
    openssl
    runc
)

# The Kubernetes driver, which -DNVMEOFD_CSI=ON builds.
csi_packages=(
    libgrpc++-dev
    libmount-dev
    libprotobuf-dev
    protobuf-compiler
    protobuf-compiler-grpc
)

# The rbd plug-in, which is built when these are there.
rbd_packages=(
    librados-dev
    librbd-dev
)

# The cluster of scripts/ceph.
ceph_packages=(
    ceph-common
    ceph-mgr
    ceph-mon
    ceph-osd
)

# scripts/bench.
bench_packages=(
    fio
    python3
    valgrind
)

lint_packages=(
    clang-format
    clang-tidy
    flake8
    git
    jq
    mypy
    shellcheck
)

# Sanitizers and fuzzing.
sanitizer_packages=(
    clang
    libclang-rt-dev
    llvm
)

# as_root COMMAND...
as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        echo "Running through sudo: $*" >&2
        sudo "$@"
    else
        echo "This needs root, and sudo is not installed. As root, run: $*" >&2
        return 1
    fi
}

update_package_lists() {
    # One unreachable source must not stop an installation that the others can serve.
    as_root apt-get update -qq || echo "Could not update every package list; going on." >&2
}

# install_packages PACKAGE...: installs those that are missing, saying so first.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu, so nothing is installed. Their packages would be: $*" >&2
        ! command -v dnf >/dev/null || echo "With CRB and EPEL enabled, this installs what the build needs:" \
            "dnf builddep $root/packaging/rpm/nvmeofd.spec" >&2
        return 0
    fi
    local installed package missing=()
    installed=$(dpkg-query -W -f '${db:Status-Status}:${Package} ' "$@" 2>/dev/null) || true
    for package; do
        [[ " $installed" == *" installed:$package "* || " ${missing[*]} " == *" $package "* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    echo "Installing missing packages: ${missing[*]}" >&2
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -q --no-install-recommends "${missing[@]}" >&2
}
