# shellcheck shell=bash
# What every script starts with.

root=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
# shellcheck source=scripts/lib/packages.sh
source "$root/scripts/lib/packages.sh"

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints the comment at the top of the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

# cmake_build FOLDER [CMAKE_ARGUMENT...] [-- TARGET...]: configures and builds.
cmake_build() {
    local folder=$1 arguments=()
    shift
    while (($# > 0)) && [[ $1 != -- ]]; do
        arguments+=("$1")
        shift
    done
    shift || true
    # A folder that someone configured by hand keeps its generator.
    [[ -f $folder/CMakeCache.txt || -n ${CMAKE_GENERATOR:-} ]] || arguments+=(-G Ninja)
    cmake -S "$root" -B "$folder" --log-level=WARNING "${arguments[@]}"
    cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(build_jobs)}" ${1:+--target "$@"}
}

# emulator_crashed CONSOLE_LOG: when a guest kernel patches its own code, QEMU 7.2 now and then lets
# another processor run a stale breakpoint. That says nothing about what was being tested.
emulator_crashed() {
    grep -qs 'int3: 0000' "$1"
}

# One compiler for each processor, as far as there is a gigabyte of memory for each.
build_jobs() {
    awk -v cpus="$(nproc)" '/^MemAvailable/ {
        jobs = int($2 / 1048576)
        print (jobs < 1 ? 1 : jobs < cpus ? jobs : cpus)
    }' /proc/meminfo
}
