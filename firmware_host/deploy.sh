#!/usr/bin/env bash
# Copies an offline bundle to a Pi over ssh, and runs its installer there.
set -euo pipefail
SCRIPT_DIRECTORY=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/setup.sh
source "$SCRIPT_DIRECTORY/../scripts/setup.sh"

readonly USAGE="Usage: $0 [--bundle FILE.tar] [USER@]HOST [SSH OPTION...]

Copies a bundle made by bundle.sh to a Pi and runs its installer there with sudo.

  --bundle FILE  Deploy this bundle. The default is dist/edge-asc-bundle.tar in the checkout.
  SSH OPTION     Pass these options to ssh, for example: -p 2222 -i KEY"

bundle_path=$DEFAULT_BUNDLE
if [[ ${1-} == --bundle && -n ${2-} ]]; then
    bundle_path=$2
    shift 2
fi
case ${1-} in
-h | --help)
    echo "$USAGE"
    exit
    ;;
"" | -*) exit_with_error "name the Pi, as in pi@raspberrypi.local; see $0 --help" ;;
esac
host=$1
shift
tar -tf "$bundle_path" edge-asc-bundle/install.sh &>/dev/null ||
    exit_with_error "$bundle_path is missing or is not a complete bundle;" \
        "make one with $SCRIPT_DIRECTORY/bundle.sh"

# The copy needs stdin and sudo's prompt needs a terminal, so there are two ssh commands. They share
# a connection, so that ssh asks for a password once. A socket's path must be short, hence /tmp.
socket_directory=$(mktemp -d /tmp/edge-asc-XXXXXX)
ssh_command=(
    ssh "$@" -o ControlMaster=auto -o "ControlPath=$socket_directory/ssh" -o ControlPersist=60
)

close_connection() {
    "${ssh_command[@]}" -O exit "$host" 2>/dev/null || true
    rm -rf "$socket_directory"
}
trap close_connection EXIT

log_message "Copying $bundle_path to $host"
remote_directory=/var/tmp/edge-asc-deploy-$$-$RANDOM$RANDOM
unpack_command="tar -xmf - -C $remote_directory || { rm -rf $remote_directory; exit 1; }"
"${ssh_command[@]}" "$host" "mkdir -m 700 $remote_directory && { $unpack_command; }" \
    <"$bundle_path" ||
    exit_with_error "could not copy the bundle to $host, for the reason above; the Pi is unchanged"

if [[ -t 0 ]]; then
    ssh_command+=(-t)
fi
# The remote shell expands this: to nothing for root, and to sudo for any other user.
# shellcheck disable=SC2016
remote_sudo='$([ "$(id -u)" = 0 ] || echo sudo)'
install_command="$remote_sudo bash $remote_directory/edge-asc-bundle/install.sh"
"${ssh_command[@]}" "$host" "trap 'rm -rf $remote_directory' EXIT; $install_command"
