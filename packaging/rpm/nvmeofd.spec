# For RHEL 9 and its rebuilds, with the CRB and EPEL repositories. `scripts/package --rpm` builds it.
%bcond_without rbd

Name:           nvmeofd
Version:        %{?build_version}%{!?build_version:0}
Release:        %{?revision}%{!?revision:1}%{?dist}
Summary:        NVMe over Fabrics target for RDMA and TCP
License:        Unspecified
Source0:        nvmeofd.tar

BuildRequires:  boost-devel >= 1.74
BuildRequires:  cli11-devel >= 2.1
BuildRequires:  cmake >= 3.25
BuildRequires:  fmt-devel >= 8.1
BuildRequires:  gcc-c++ >= 11
BuildRequires:  git-core
BuildRequires:  isa-l-devel >= 2.30
BuildRequires:  json-devel >= 3.11
BuildRequires:  libblkid-devel
BuildRequires:  libnvme-devel
BuildRequires:  liburing-devel >= 2.3
BuildRequires:  ninja-build
BuildRequires:  numactl-devel
BuildRequires:  openssl-devel >= 3
BuildRequires:  pkgconf-pkg-config
BuildRequires:  rdma-core-devel
BuildRequires:  spdlog-devel >= 1.10
BuildRequires:  systemd-devel
BuildRequires:  systemd-rpm-macros
%if %{with rbd}
BuildRequires:  librados-devel
BuildRequires:  librbd-devel
%endif
Requires:       kmod
Recommends:     rdma-core
Suggests:       bash-completion
Suggests:       nvme-cli

%description
nvmeofd exports block devices, files and RAM disks over RoCE, InfiniBand,
iWARP or TCP with optional TLS, to hosts that attach them with nvme-cli. It
runs as a systemd service, is configured by a JSON file, and is changed while
it serves with nvmeofctl.

%if %{with rbd}
%package rbd
Summary:        NVMe over Fabrics target - Ceph RBD plug-in
Requires:       nvmeofd >= %{version}-%{release}

%description rbd
Lets nvmeofd export Ceph RBD images, from one machine or from several
gateways that take over from each other.
%endif

%prep
%setup -q -n nvmeofd

%build
cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=%{_prefix}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build --component nvmeofd
%if %{with rbd}
DESTDIR=%{buildroot} cmake --install build --component nvmeofd-rbd
%endif

%post
%{?systemd_post:%systemd_post nvmeofd.service}
# The old daemon is still serving. Its own arguments say which configuration and state to check.
# The next start may be without --last-good, so the files themselves have to be valid.
pid=$(systemctl show --property=MainPID --value nvmeofd.service 2>/dev/null) || pid=0
[ "${pid:-0}" != 0 ] || exit 0
if tail -z -n +2 "/proc/$pid/cmdline" | grep -zvx -- --last-good | xargs -0 %{_sbindir}/nvmeofd --check; then
    # One restart, not a stop and a start: systemd keeps the RAM disks only over a restart.
    systemctl daemon-reload
    systemctl try-restart nvmeofd.service || echo "nvmeofd did not start: see 'journalctl -u nvmeofd'." >&2
    systemctl try-restart nvmeofd-volumes.service || true
else
    echo "The new nvmeofd refuses the configuration or the state, so the old one goes on serving." >&2
fi

%preun
if [ "$1" = 0 ]; then
    connected=$(%{_bindir}/nvmeofctl connections --hosts --timeout 5 2>/dev/null) || connected=
    [ -z "$connected" ] || printf 'Removing nvmeofd cuts off these hosts:\n%%s\n' "$connected" >&2
fi
%{?systemd_preun:%systemd_preun nvmeofd.service}

%files
%dir /etc/nvmeofd
%config(noreplace) %attr(0600, root, root) /etc/nvmeofd/config.json
%{_bindir}/nvmeofctl
%{_sbindir}/nvmeofd
%{_sbindir}/nvmeofd-volumes
%{_prefix}/lib/systemd/system/nvmeofd*
%{_datadir}/bash-completion/completions/nvmeofctl
%{_datadir}/nvmeofd
%{_datadir}/doc/nvmeofd
%{_mandir}/man?/nvmeof*

%if %{with rbd}
%files rbd
%{_prefix}/lib*/nvmeofd
%endif
