# shellcheck shell=bash disable=SC2034
# Constants and functions for the scripts that run from a checkout.
#
# These functions write only to stderr and never read stdin, because stdin and stdout may be pipes
# that belong to the command that the script runs afterwards.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
readonly CHECKOUT
readonly VENV=$CHECKOUT/.venv
readonly UV_VENV=$CHECKOUT/.uv
readonly DEFAULT_BUNDLE=$CHECKOUT/dist/edge-asc-bundle.tar
# The Debian packages that the tests need, in addition to RUNTIME_PACKAGES.
readonly TEST_PACKAGES=(
    # Simulated microphones.
    alsa-utils libasound2-plugins pulseaudio pulseaudio-utils pipewire pipewire-pulse wireplumber
    # The RTSP server that simulates a camera.
    gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-base gstreamer1.0-plugins-good python3-gi
    # The exported C++ headers, and MediaPipe.
    g++ libegl1 libgl1 libgles2
    ffmpeg git mosquitto openssl systemd
)

# shellcheck source=firmware_host/common.sh
source "$CHECKOUT/firmware_host/common.sh"

# Runs uv with the arguments. If PATH has no uv, it is first installed from PyPI into UV_VENV.
run_uv() {
    local PATH=$PATH:$UV_VENV/bin
    if ! command -v uv >/dev/null; then
        log_message "Installing uv into $UV_VENV"
        python3 -m venv "$UV_VENV"
        "$UV_VENV/bin/pip" install --quiet uv </dev/null >&2
    fi
    uv "$@" </dev/null >&2
}

# Syncs VENV with uv.lock, passing the arguments to `uv sync`. uv finds or downloads the Python
# version that .python-version names.
install_project() {
    require_64_bit_userland
    if [[ ! -x $VENV/bin/edge-asc ]]; then
        log_message "Installing edge-asc into $VENV"
    fi
    # --inexact keeps the packages that another script, or the user, has installed.
    UV_PROJECT_ENVIRONMENT=$VENV run_uv sync --quiet --frozen --inexact --project "$CHECKOUT" "$@"
}
