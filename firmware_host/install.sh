#!/usr/bin/env bash
# Installs, upgrades or removes the edge-asc systemd service.
#
# A release is a virtual environment in /opt/edge-asc, and the symlink /opt/edge-asc/current selects
# the active one. An upgrade builds a new release beside it, checks the configs with that release,
# and only then switches the symlink. If a service then fails to start, the switch is rolled back.
set -euo pipefail
SCRIPT_DIRECTORY=$(dirname "$(realpath "$0")")
# shellcheck source=firmware_host/common.sh
source "$SCRIPT_DIRECTORY/common.sh"

readonly USAGE="Usage: sudo $0 [--model FILE.tflite | --uninstall]

Installs or upgrades edge-asc as a service, from a checkout or an unpacked bundle. The copy of this
script in /opt/edge-asc/current keeps the installed software, and only checks and applies the config
and --model. Each /etc/edge-asc/sources/NAME.toml configures an additional service, edge-asc@NAME.

  --model FILE  Copy this model to /etc/edge-asc/models, and select it in the config.
  --uninstall   Remove the services, their user and the software. /etc/edge-asc and
                /var/lib/edge-asc are kept."

readonly INSTALL_PREFIX=/opt/edge-asc
readonly CURRENT_LINK=$INSTALL_PREFIX/current
readonly CONFIG_DIRECTORY=/etc/edge-asc
readonly SOURCES_DIRECTORY=$CONFIG_DIRECTORY/sources
readonly CONFIG_PATH=$CONFIG_DIRECTORY/config.toml
# In the config's directory, so that relative paths in them resolve to the same files.
readonly STAGED_CONFIG_PATH=$CONFIG_DIRECTORY/config.toml.new
readonly BACKUP_CONFIG_PATH=$CONFIG_DIRECTORY/config.toml.old-release
readonly UNIT_PATH=/etc/systemd/system/edge-asc.service
readonly TEMPLATE_UNIT_PATH=/etc/systemd/system/edge-asc@.service
readonly STATE_DIRECTORY=/var/lib/edge-asc
readonly COMMAND_LINK=/usr/local/bin/edge-asc

model_path=""       # the model to install, if any
added_model_path="" # its copy in CONFIG_DIRECTORY, if this run created that copy
previous_release="" # the release that was active at the start, if any
new_release=""      # the release to activate
source_names=()     # the NAME of each edge-asc@NAME service
needs_rollback=false

# Fails in a chroot, as when preparing an image. The service then starts at the first boot.
is_systemd_running() {
    [[ -d /run/systemd/system ]]
}

# Runs systemctl with the arguments, or does nothing if systemd is not running.
control_running_systemd() {
    if is_systemd_running; then
        systemctl "$@"
    fi
}

require_root() {
    ((EUID == 0)) || exit_with_error "this script needs root; run it again with sudo"
}

# Locks INSTALL_PREFIX until this process exits.
acquire_lock() {
    mkdir -p "$INSTALL_PREFIX"
    exec 9<"$INSTALL_PREFIX"
    flock --nonblock 9 ||
        exit_with_error "another instance of this installer is running; wait for it to finish"
}

create_service_user() {
    if ! id edge-asc &>/dev/null; then
        useradd --system --user-group --groups audio --no-create-home --home-dir /nonexistent \
            --shell /usr/sbin/nologin edge-asc
    fi
}

# Creates new_release, from the bundle's wheels if there are any, and otherwise from the checkout.
build_release() {
    local pip_arguments=("$SCRIPT_DIRECTORY/..[$SERVICE_EXTRAS]")
    local wheel_directory=$SCRIPT_DIRECTORY/wheels
    if [[ -d $wheel_directory ]]; then
        local wheel_path
        wheel_path=$(echo "$wheel_directory"/edge_asc-*.whl)
        pip_arguments=(--no-index --find-links "$wheel_directory" "${wheel_path}[$SERVICE_EXTRAS]")
    fi

    new_release=$(mktemp --directory "$INSTALL_PREFIX/release-XXXXXX")
    chmod 755 "$new_release"
    log_message "Installing edge-asc into $new_release"
    /usr/bin/python3 -m venv "$new_release"
    # /tmp may be a small RAM disk.
    TMPDIR=/var/tmp "$new_release/bin/pip" install --quiet --no-cache-dir --only-binary :all: \
        "${pip_arguments[@]}" </dev/null ||
        exit_with_error \
            "pip could not install edge-asc, for the reason above; the service is unchanged"
    install --mode 644 "$SCRIPT_DIRECTORY"/{common.sh,config.toml,*.service} "$new_release"
    install --mode 755 "$SCRIPT_DIRECTORY/install.sh" "$new_release"
}

# Writes STAGED_CONFIG_PATH from the existing config, or from the default one. If model_path is set,
# copies that model into CONFIG_DIRECTORY and selects it in the staged config.
stage_config() {
    local original_path=$CONFIG_PATH
    if [[ ! -e $CONFIG_PATH ]]; then
        original_path=$SCRIPT_DIRECTORY/config.toml
    fi
    mkdir -p "$CONFIG_DIRECTORY"
    install --mode 640 --group edge-asc "$original_path" "$STAGED_CONFIG_PATH"
    if [[ -z $model_path ]]; then
        return
    fi

    # The file name includes a digest, so that the running service's model is never overwritten.
    local model_name digest
    model_name=$(basename -- "$model_path" .tflite)
    digest=$(sha256sum <"$model_path" | cut -c 1-8)
    local stored_path=$CONFIG_DIRECTORY/models/${model_name//[^A-Za-z0-9_-]/_}-$digest.tflite
    if [[ ! -e $stored_path ]]; then
        added_model_path=$stored_path
    fi
    install -D --compare --mode 644 -- "$model_path" "$stored_path"
    # The key goes first, because after a [sounds.NAME] header it would belong to that table.
    # sed removes a UTF-8 byte order mark and the previous `model` key.
    {
        echo "model = \"$stored_path\""
        sed -E -e '1s/^\xEF\xBB\xBF//' -e "/^\s*[\"']?model[\"']?\s*=/Id" "$original_path"
    } >"$STAGED_CONFIG_PATH"
}

# Makes the config $1, which may contain passwords, readable only by root and the service.
restrict_config_permissions() {
    chown root:edge-asc "$1"
    chmod 640 "$1"
}

# Fills source_names from the configs in SOURCES_DIRECTORY, and restricts their permissions.
find_source_configs() {
    local path name
    install --directory --mode 755 "$SOURCES_DIRECTORY"
    for path in "$SOURCES_DIRECTORY"/*.toml; do
        [[ -e $path ]] || continue # the glob matched nothing
        name=$(basename -- "$path" .toml)
        [[ $name =~ ^[[:alnum:]_-]+$ && $name != *[![:ascii:]]* ]] ||
            exit_with_error \
                "$path cannot name a service; use only a to z, digits, - and _ before .toml"
        restrict_config_permissions "$path"
        source_names+=("$name")
    done
}

# Runs new_release's `edge-asc doctor` on the config $1, as the service's user.
check_config() {
    local path=$1
    log_message "Checking ${path%.new} and running its model"
    # sed makes the messages name the file that the user edits, instead of the staged copy.
    runuser --user edge-asc -- env --ignore-environment --chdir "$CONFIG_DIRECTORY" PATH="$PATH" \
        "$new_release/bin/edge-asc" doctor --config "$path" --no-microphone 2>&1 |
        sed "s|$STAGED_CONFIG_PATH|$CONFIG_PATH|g" ||
        exit_with_error \
            "the check above failed; the service is unchanged, so fix that and run this again"
}

check_all_configs() {
    local name
    if [[ -d $STATE_DIRECTORY ]]; then
        chown -R edge-asc: "$STATE_DIRECTORY" # an uninstall transfers it to root
    fi
    check_config "$STAGED_CONFIG_PATH"
    for name in "${source_names[@]}"; do
        check_config "$SOURCES_DIRECTORY/$name.toml"
    done
}

# Atomically installs the unit of the release $1, and the edge-asc@.service template made from it.
install_units() {
    local release=$1
    install --mode 644 "$release/edge-asc.service" "$UNIT_PATH.new" || return 1
    mv "$UNIT_PATH.new" "$UNIT_PATH" || return 1
    sed -E \
        -e "s|$CONFIG_PATH|$SOURCES_DIRECTORY/%i.toml|" \
        -e 's|^Description=.*|& (%i)|' \
        -e 's|^StateDirectory=.*|&/%i|' \
        -e 's|^SyslogIdentifier=.*|&@%i|' \
        "$UNIT_PATH" >"$TEMPLATE_UNIT_PATH.new" || return 1
    mv "$TEMPLATE_UNIT_PATH.new" "$TEMPLATE_UNIT_PATH"
}

# Stops and disables each edge-asc@NAME service whose NAME is not among the arguments.
disable_sources_except() {
    local link name
    for link in /etc/systemd/system/multi-user.target.wants/edge-asc@*.service; do
        name=${link##*@}
        name=${name%.service}
        if [[ -L $link && " $* " != *" $name "* ]]; then
            control_running_systemd stop "edge-asc@$name.service"
            rm "$link"
        fi
    done
}

# Switches every service to the release $1. With Type=notify, the restart returns once each service
# has run its model. Callers test the status, which disables `set -e`, hence each `return 1`.
activate_release() {
    local release=$1
    local name
    local services=(edge-asc.service)
    for name in "${source_names[@]}"; do
        services+=("edge-asc@$name.service")
    done
    ln -sfn "$release" "$CURRENT_LINK.new" || return 1
    mv -T "$CURRENT_LINK.new" "$CURRENT_LINK" || return 1
    disable_sources_except "${source_names[@]}" || return 1
    install_units "$release" || return 1
    ln -sfn "$CURRENT_LINK/bin/edge-asc" "$COMMAND_LINK" || return 1
    systemctl --quiet enable "${services[@]}" || return 1
    sync || return 1
    control_running_systemd daemon-reload || return 1
    control_running_systemd restart "${services[@]}"
}

# Stops every service, and removes the units and the symlinks.
remove_services() {
    disable_sources_except
    if [[ -e $UNIT_PATH ]]; then
        control_running_systemd stop edge-asc.service
        systemctl --quiet disable edge-asc.service
    fi
    rm -f "$UNIT_PATH" "$TEMPLATE_UNIT_PATH" "$COMMAND_LINK" "$CURRENT_LINK"
    control_running_systemd daemon-reload
}

# Applies the staged config and activates new_release. If this fails, clean_up rolls both back.
switch_to_new_release() {
    local start_time
    start_time=$(date +%s)
    if [[ -e $CONFIG_PATH ]]; then
        restrict_config_permissions "$CONFIG_PATH"
        if [[ -n $model_path ]]; then
            cp --archive "$CONFIG_PATH" "$BACKUP_CONFIG_PATH"
        fi
    fi
    sync # otherwise a power cut could leave CURRENT_LINK pointing at empty files

    needs_rollback=true
    if [[ -n $model_path || ! -e $CONFIG_PATH ]]; then
        mv "$STAGED_CONFIG_PATH" "$CONFIG_PATH"
    fi
    if ! activate_release "$new_release"; then
        if is_systemd_running; then
            journalctl -u 'edge-asc*' --since "@$start_time" -o cat --no-pager >&2
        fi
        exit_with_error "the service did not start, for the reason above; rolling back"
    fi
    needs_rollback=false
}

roll_back_release() {
    if [[ -e $BACKUP_CONFIG_PATH ]]; then
        mv "$BACKUP_CONFIG_PATH" "$CONFIG_PATH"
    fi
    if [[ -n $previous_release ]]; then
        activate_release "$previous_release"
    else
        remove_services
    fi
}

# The EXIT trap, which also runs after a signal such as the SIGHUP of a dropped ssh connection.
# Rolls back an unfinished switch, then deletes temporary files and every inactive release.
clean_up() {
    set +e
    trap '' HUP INT PIPE TERM
    if $needs_rollback; then
        roll_back_release
    fi
    rm -f "$STAGED_CONFIG_PATH" "$BACKUP_CONFIG_PATH"
    if [[ -n $added_model_path ]] && ! grep -qsF "$added_model_path" "$CONFIG_PATH"; then
        rm -f "$added_model_path"
    fi
    local release
    for release in "$INSTALL_PREFIX"/release-*; do
        if [[ ! $release -ef $CURRENT_LINK ]]; then
            rm -rf "$release"
        fi
    done
}

print_summary() {
    if is_systemd_running; then
        log_message "edge-asc is running."
    else
        log_message "edge-asc will start at boot."
    fi
    if ((${#source_names[@]} > 0)); then
        log_message "Additional services: ${source_names[*]/#/edge-asc@}"
    fi
    log_message "Settings: $CONFIG_PATH    Log: journalctl -u edge-asc -f"
}

install_service() {
    require_64_bit_userland
    if [[ -z $model_path && -e $SCRIPT_DIRECTORY/model.tflite ]]; then
        model_path=$SCRIPT_DIRECTORY/model.tflite # from `bundle.sh --model`
    fi
    require_root

    install_packages "${RUNTIME_PACKAGES[@]}" systemd
    /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        exit_with_error \
            "edge-asc needs Python 3.11 or later; use Raspberry Pi OS Bookworm or Trixie"
    acquire_lock
    if [[ -d $CURRENT_LINK ]]; then
        previous_release=$(realpath "$CURRENT_LINK")
    fi
    # A run that lost power may have left a backup, which this run's rollback must not restore.
    rm -f "$BACKUP_CONFIG_PATH"
    trap clean_up EXIT
    create_service_user

    if [[ $SCRIPT_DIRECTORY == "$previous_release" ]]; then
        new_release=$previous_release # the installed copy of this script only applies the config
    else
        build_release
    fi
    stage_config
    find_source_configs
    check_all_configs
    switch_to_new_release
    print_summary
}

uninstall_service() {
    require_root
    acquire_lock
    remove_services
    rm -rf "$INSTALL_PREFIX"
    # A later account may reuse the service's UID and GID, and a config may contain a password.
    if [[ -d $CONFIG_DIRECTORY ]]; then
        find "$CONFIG_DIRECTORY" -type f -name '*.toml*' -exec chgrp root {} +
    fi
    if [[ -d $STATE_DIRECTORY ]]; then
        chown -R root: "$STATE_DIRECTORY"
    fi
    if id edge-asc &>/dev/null; then
        userdel edge-asc
    fi
    log_message "edge-asc is removed. Your settings remain in $CONFIG_DIRECTORY," \
        "and lessons and logs in $STATE_DIRECTORY."
}

umask 022
PATH=$PATH:/usr/sbin:/sbin
if (($# == 0)); then
    install_service
elif [[ $# == 2 && $1 == --model ]]; then
    require_tflite_file "$2"
    model_path=$2
    install_service
elif [[ $# == 1 && $1 == --uninstall ]]; then
    uninstall_service
elif [[ $# == 1 && ($1 == -h || $1 == --help) ]]; then
    echo "$USAGE"
else
    exit_with_error "expected no arguments, --model FILE or --uninstall; see $0 --help"
fi
