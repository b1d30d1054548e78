#!/bin/sh
# Gets the programs that the tests need and this machine lacks. It starts and enables no service.
#
# Whatever can live in the checkout goes to .tools/bin. Nothing outside it is changed, except for root or in CI.
# A program that stays missing is named; in CI that is a failure.
set -eu

tools="$(cd "$(dirname "$0")/../.." && pwd)/.tools"
mkdir -p "$tools/bin"
PATH="$tools/bin:$PATH"
missing=0
lists_updated=0

have() {
    for program; do command -v "$program" >/dev/null || return 1; done
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else [ -n "${CI:-}" ] && sudo -n "$@"; fi
}

have_apt() {
    have apt-get dpkg || return 1
    [ "$lists_updated" = 1 ] || as_root apt-get -qq update || true
    lists_updated=1
}

# link FOLDER PROGRAM...
link() {
    folder="$1"
    shift
    for program; do ln -sf "../$folder/$program" "$tools/bin/$program"; done
}

# Installing Prometheus's packages would start their servers, so they are only unpacked.
unpack() {
    have_apt && mkdir -p "$tools/$1" && (
        cd "$tools/$1" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1" && dpkg -x ./*.deb . && rm ./*.deb
    )
}

installed() {
    have_apt && as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "$1" >/dev/null
}

unpacked_prometheus() {
    # Since Debian 13, promtool has a package of its own.
    unpack prometheus && link prometheus/usr/bin prometheus promtool &&
        { have promtool || { unpack promtool && link promtool/usr/bin promtool; }; }
}

unpacked_alertmanager() {
    # Debian's build reads its message templates from this one place, and does not start without them.
    templates=/usr/share/prometheus/alertmanager
    unpack "$1" &&
        { [ -f "$templates/default.tmpl" ] || as_root install -D -m 644 -t "$templates" "$tools/$1$templates"/*.tmpl; } &&
        link "$1/usr/bin" prometheus-alertmanager amtool
}

from_conda_forge() {
    have micromamba && micromamba create --yes --quiet --prefix "$tools/$1" --channel conda-forge "$1" && link "$1/bin" "$2"
}

# need HOW PACKAGE PROGRAM...
need() {
    how="$1" package="$2"
    shift 2
    have "$@" && return
    echo "fetch-tools: getting $package"
    "$how" "$package" "$@" || true
    have "$@" && return
    echo "fetch-tools: the tests need $* on the PATH: install $package, or your system's equivalent" >&2
    missing=1
}

need installed default-jdk-headless java javac
need installed maven mvn
need installed chromium chromium
need unpacked_prometheus prometheus prometheus promtool
have alertmanager amtool || need unpacked_alertmanager prometheus-alertmanager prometheus-alertmanager amtool
need from_conda_forge kubernetes-helm helm
need from_conda_forge docker-compose docker-compose

[ "$missing" = 0 ] || [ -z "${CI:-}" ]
