# shellcheck shell=bash
# Bash completion for nvmeofctl. Commands and options come from its --help, names from the daemon.

# _nvmeofctl_offer WORD: reads candidates, one to a line. They are data, so they never meet compgen -W,
# which would expand them.
_nvmeofctl_offer() {
    local candidate
    while IFS= read -r candidate; do
        [[ $candidate != "$1"* ]] || COMPREPLY+=("$(printf %q "$candidate")")
    done
    __ltrim_colon_completions "$1"
}

# _nvmeofctl_names PROGRAM SOCKET KEY: the plain values of a key in the daemon's status.
_nvmeofctl_names() {
    "$1" ${2:+--socket "$2"} status --json --timeout 2 2>/dev/null |
        sed -n "s/^ *\"$3\": \"\\([^\\\\]*\\)\",\\{0,1\\}\$/\\1/p" | sort -u
}

_nvmeofctl() {
    local cur prev words cword index command='' action='' socket='' help
    _init_completion -n : || return
    for ((index = 1; index < cword; index++)); do
        if [[ ${words[index]} == --socket ]]; then
            socket=${words[++index]}
        elif [[ ${words[index]} == --timeout ]]; then
            ((++index))
        elif [[ ${words[index]} != -* && -z $command ]]; then
            command=${words[index]}
        elif [[ ${words[index]} != -* && -z $action && $command =~ ^(pool|volume|snapshot)$ ]]; then
            action=${words[index]}
        fi
    done
    help=$("$1" ${command:+"$command"} ${action:+"$action"} --help 2>/dev/null)

    case $prev in
    --socket | --config | --folder | --*-file) _filedir && return ;;
    --subsystem | --host) _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" nqn) && return ;;
    --pattern) _nvmeofctl_offer "$cur" < <(printf '%s\n' read randread write randwrite mixed) && return ;;
    --tls-derivation) _nvmeofctl_offer "$cur" < <(printf '%s\n' standard compat) && return ;;
    --provider)
        [[ $command == selftest ]] || _nvmeofctl_offer "$cur" <<<auto
        [[ $command != selftest ]] || _nvmeofctl_offer "$cur" <<<mlx5_direct
        _nvmeofctl_offer "$cur" < <(printf '%s\n' verbs verbs_ex mlx5_dv) && return
        ;;
    --*) [[ $help != *"  $prev "[A-Z]* ]] || return ;;
    esac

    case $command${action:+ $action}/$cur in
    */-*) _nvmeofctl_offer "$cur" < <(sed -n 's/^  \(-h,\)\{0,1\}\(--[a-z-]*\).*/\2/p' <<<"$help") ;;
    /* | pool/* | volume/* | snapshot/*) _nvmeofctl_offer "$cur" < <(sed -n '/^\(Subcommands\|SUBCOMMANDS\):/,$s/^  \([a-z]\{1,\}\).*/\1/p' <<<"$help") ;;
    set/*)
        case $prev in
        set) _nvmeofctl_offer "$cur" < <(printf '%s\n' disk host subsystem listener) ;;
        disk) _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" path) ;;
        listener) _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" name) ;;
        *) _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" nqn) ;;
        esac
        ;;
    'volume '*/* | 'snapshot '*/*) _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" volume) ;;
    config/*) _nvmeofctl_offer "$cur" <<<show ;;
    export/* | import/* | backup/* | restore/*) _filedir ;;
    drain/* | undrain/* | unlisten/*) _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" name) ;;
    allow/* | deny/* | disconnect/*) _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" nqn) ;;
    unexport/* | disable/* | enable/* | adopt/*)
        _nvmeofctl_offer "$cur" < <(_nvmeofctl_names "$1" "$socket" path)
        ;;
    esac
}

complete -F _nvmeofctl nvmeofctl
