# shellcheck shell=bash
# scripts/demo --native, after the build. Its argument is the folder with the programs.
set -euo pipefail
PATH=$1:$PATH
folder=$(mktemp -d)
cd "$folder"
daemon=''
trap '[[ -z $daemon ]] || { kill "$daemon" && wait "$daemon"; } || cat daemon.log; rm -rf "$folder"' EXIT

show() {
    printf '\n# %s\n' "$*"
    "$@"
}

nvmeofctl() {
    command nvmeofctl --socket "$folder/control.sock" "$@"
}

# Below the ports that the kernel hands out. The NQN is new too, so that no other target can be meant.
target=tcp://127.0.0.1:$((20000 + RANDOM % 10000))
nqn=nqn.2014-08.org.nvmexpress:uuid:$(</proc/sys/kernel/random/uuid)
host=nqn.2026-12.io.example:host1

echo "== The target, in $folder"
echo '{}' >config.json
nvmeofd --config "$folder/config.json" --state-dir "$folder/state" --socket "$folder/control.sock" 2>daemon.log &
daemon=$!
until nvmeofctl health >/dev/null 2>&1; do
    kill -0 "$daemon"
    sleep 0.05
done
show nvmeofctl export disk.img --size 64MiB --subsystem "$nqn" --host "$host" --listen "$target"

printf '\n== A host connects, writes, and reads all of it back\n'
show nvmeofctl probe "$target" --nqn "$nqn" --host-nqn "$host"
show nvmeofctl perf "$target" --nqn "$nqn" --host-nqn "$host" --pattern randwrite --allow-writes --verify \
    --duration 1 --no-progress

printf '\n== What the target sees\n'
show nvmeofctl status
printf '\nThe data came back intact.\n'
