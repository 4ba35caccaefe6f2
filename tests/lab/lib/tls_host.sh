# shellcheck shell=bash disable=SC2154
# Debian 12 has no tlshd, and its nvme-cli knows no TLS. Debian 13's are unpacked, with their libraries, from the
# mirror that this machine uses. Nothing is installed.

# fetch_tls_host LINK: makes the link point to them.
fetch_tls_host() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/nvmeofd/tls-host
    [[ -d $cache ]] || unpack_tls_host "$cache"
    ln -sfn "$cache" "$1"
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt's own variable
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p
}

unpack_tls_host() {
    local work=$1.partial package
    echo "Fetching Debian 13's tlshd and nvme-cli for the lab guest, once, into $1" >&2
    rm -rf "$work" && mkdir -p "$work"/{lists/partial,archives/partial,tree} && : >"$work/status"
    [[ -n $(debian_mirror) ]] || update_package_lists
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) trixie main" >"$work/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$work/lists" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work"
        -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
    "${apt[@]}" update || die "cannot read Debian 13's package list; debian-archive-keyring may need an upgrade"
    "${apt[@]}" install --yes --download-only --no-install-recommends ktls-utils nvme-cli keyutils
    for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$work/tree"; done
    mv "$work/tree" "$1"
    rm -r "$work"
}
