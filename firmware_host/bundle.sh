#!/usr/bin/env bash
# Builds a tar archive from which install.sh installs edge-asc on a Pi with no access to PyPI.
set -euo pipefail
SCRIPT_DIRECTORY=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/setup.sh
source "$SCRIPT_DIRECTORY/../scripts/setup.sh"

readonly USAGE="Usage: $0 [--model FILE.tflite] [--output FILE.tar] [--machine aarch64|x86_64]

Builds an offline bundle: the installer, this checkout's wheel, and the wheels of its dependencies
for Raspberry Pi OS Bookworm and Trixie.

  --model FILE    Include this model for the service. Without it, the Pi keeps its current model,
                  or uses the bundled one.
  --output FILE   Write the bundle here. The default is dist/edge-asc-bundle.tar in the checkout.
  --machine NAME  Collect wheels for this architecture. The default is aarch64."

readonly PYTHON_VERSIONS=(3.11 3.13) # Bookworm's and Trixie's
readonly OLDEST_GLIBC_MINOR=17       # manylinux2014 is glibc 2.17
readonly NEWEST_GLIBC_MINOR=36       # Bookworm has glibc 2.36

model_path=""
output_path=$DEFAULT_BUNDLE
machine=aarch64

# Sets model_path, output_path and machine from the command line, and validates them.
parse_arguments() {
    while (($# > 0)); do
        case $1 in
        --model) model_path=${2-} ;;
        -o | --output) output_path=${2-} ;;
        --machine) machine=${2-} ;;
        -h | --help)
            echo "$USAGE"
            exit
            ;;
        *) exit_with_error "$1 is not an option; see $0 --help" ;;
        esac
        [[ -n ${2-} ]] || exit_with_error "$1 lacks its value; see $0 --help"
        shift 2
    done
    [[ $machine == aarch64 || $machine == x86_64 ]] ||
        exit_with_error "--machine must be aarch64 or x86_64"
    [[ $output_path == *.tar && ! -d $output_path ]] ||
        exit_with_error "--output must name a file that ends in .tar"
    if [[ -n $model_path ]]; then
        require_tflite_file "$model_path"
    fi
}

# Copies the wheel $1 into the directory $2, with its dependencies' wheels for Python version $3.
#
# pip evaluates environment markers for its own interpreter, so it would omit a dependency that only
# the Pi's Python needs. `scripts/check arm` installs the bundle offline, and would detect that.
collect_wheels() {
    local project_wheel=$1
    local wheel_directory=$2
    local python_version=$3
    log_message "Collecting $machine wheels for Python $python_version"

    # pip matches --platform literally, so every compatible glibc version has to be listed.
    local glibc_minor
    local platform_options=(--platform "manylinux2014_$machine")
    for ((glibc_minor = OLDEST_GLIBC_MINOR; glibc_minor <= NEWEST_GLIBC_MINOR; glibc_minor++)); do
        platform_options+=(--platform "manylinux_2_${glibc_minor}_$machine")
    done
    "$VENV/bin/pip" download --quiet --only-binary :all: --python-version "$python_version" \
        "${platform_options[@]}" --dest "$wheel_directory" "${project_wheel}[$SERVICE_EXTRAS]"
}

parse_arguments "$@"
install_packages python3 python3-venv
install_project --extra mqtt --group bundle
if [[ -n $model_path ]]; then
    # Detect a damaged model now, instead of on a Pi with no network.
    "$VENV/bin/edge-asc" info --model "$model_path" >/dev/null
fi

# The work directory is on the output's file system, so that the final rename is atomic.
output_directory=$(dirname -- "$output_path")
mkdir -p -- "$output_directory"
work_directory=$(mktemp -d "$output_directory/.bundle-XXXXXX")
trap 'rm -rf -- "$work_directory"' EXIT

bundle_directory=$work_directory/edge-asc-bundle
mkdir "$bundle_directory"
cp "$SCRIPT_DIRECTORY"/{install.sh,common.sh,config.toml,*.service} "$bundle_directory"
if [[ -n $model_path ]]; then
    cp -- "$model_path" "$bundle_directory/model.tflite"
fi
"$VENV/bin/pip" wheel --quiet --no-deps --wheel-dir "$work_directory" "$CHECKOUT"
project_wheel=$(echo "$work_directory"/edge_asc-*.whl)
for python_version in "${PYTHON_VERSIONS[@]}"; do
    collect_wheels "$project_wheel" "$bundle_directory/wheels" "$python_version"
done

tar -cf "$work_directory/bundle.tar" -C "$work_directory" edge-asc-bundle
mv -- "$work_directory/bundle.tar" "$output_path"
log_message "Wrote $output_path"
