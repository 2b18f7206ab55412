# shellcheck shell=bash
# Constants and functions that the installer and the checkout's scripts source.

# The Debian packages that the runtime needs.
# shellcheck disable=SC2034
readonly RUNTIME_PACKAGES=(python3 python3-venv libportaudio2)
# The extras of pyproject.toml that the service is installed with.
# shellcheck disable=SC2034
readonly SERVICE_EXTRAS=mqtt,plot

# Prints the arguments as one line on stderr.
log_message() {
    printf '%s\n' "$*" >&2
}

# Prints the arguments as a one-line error, and exits with status 1.
exit_with_error() {
    log_message "Error: $*"
    exit 1
}

# Succeeds if the Debian package $1 is installed.
is_package_installed() {
    dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# Installs those of the Debian packages in the arguments that are missing. If none is missing, it
# needs neither root nor a network.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        log_message "This system is not Debian, so install the equivalents of these packages: $*"
        return
    fi

    local package
    local missing_packages=()
    for package in "$@"; do
        if ! is_package_installed "$package"; then
            missing_packages+=("$package")
        fi
    done
    if ((${#missing_packages[@]} == 0)); then
        return
    fi

    local sudo=()
    if ((EUID != 0)); then
        sudo=(sudo)
    fi
    log_message "Installing ${missing_packages[*]}"
    # A third-party apt source that fails to update must not block packages from Debian's own.
    "${sudo[@]}" apt-get -qq update </dev/null >&2 || true
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "${missing_packages[@]}" </dev/null >/dev/null ||
        exit_with_error "cannot install system packages; with a network, run as root:" \
            "apt-get update && apt-get install ${missing_packages[*]}"
}

# Exits unless the userland is 64-bit. `uname` cannot tell, since it describes only the kernel.
require_64_bit_userland() {
    [[ $(getconf LONG_BIT) == 64 ]] ||
        exit_with_error \
            "this system is 32-bit, and LiteRT, which runs the model, has no 32-bit wheels;" \
            "write the 64-bit Raspberry Pi OS to the card (Pi 3, Zero 2 W or later)"
}

# Exits unless $1 is a readable file with TFLite's identifier in bytes 4 to 7.
require_tflite_file() {
    local path=$1
    [[ -f $path && -r $path ]] || exit_with_error "cannot read the model $path; name a .tflite file"
    [[ $(head -c 8 -- "$path" | tail -c 4 | LC_ALL=C tr -d '\0') == TFL3 ]] ||
        exit_with_error \
            "$path is not a .tflite model; make one with edge-asc teach or edge-asc quantize"
}
