# shellcheck shell=bash disable=SC2154
# Everything that a scenario can call. Starting a program is slow under emulation, so the helpers
# prefer the shell's builtins, and leave their results in variables.
# shellcheck source=tests/lab/lib/checks.sh
source "$root/tests/lab/lib/checks.sh"
# shellcheck source=tests/lab/lib/daemon.sh
source "$root/tests/lab/lib/daemon.sh"
# shellcheck source=tests/lab/lib/host.sh
source "$root/tests/lab/lib/host.sh"
# shellcheck source=tests/lab/lib/host_messages.sh
source "$root/tests/lab/lib/host_messages.sh"
# shellcheck source=tests/lab/lib/kernel_log.sh
source "$root/tests/lab/lib/kernel_log.sh"
# shellcheck source=tests/lab/lib/rig.sh
source "$root/tests/lab/lib/rig.sh"
# shellcheck source=tests/lab/lib/ssd.sh
source "$root/tests/lab/lib/ssd.sh"
# shellcheck source=tests/lab/lib/transports.sh
source "$root/tests/lab/lib/transports.sh"
# shellcheck source=tests/lab/lib/volumes.sh
source "$root/tests/lab/lib/volumes.sh"
