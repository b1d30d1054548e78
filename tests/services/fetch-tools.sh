#!/bin/sh
# Gets the programs that the tests need and this machine lacks. It starts and enables no service.
#
# Whatever can live in the checkout goes to .tools/bin. Java, Maven and Chromium cannot, so they are installed with
# apt-get, and only for root or in CI. A program that stays missing is named; in CI that is a failure.
set -eu

tools="$(cd "$(dirname "$0")/../.." && pwd)/.tools"
mkdir -p "$tools/bin"
PATH="$tools/bin:$PATH"
missing=0
lists_updated=0

have() {
    for program; do command -v "$program" >/dev/null || return 1; done
}

may_install() {
    have apt-get && { [ "$(id -u)" = 0 ] || [ -n "${CI:-}" ]; }
}

apt_as_root() {
    if [ "$(id -u)" = 0 ]; then
        DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
    else
        sudo -n DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
    fi
}

update_lists() {
    if [ "$lists_updated" = 0 ] && may_install; then
        apt_as_root update && lists_updated=1
    fi
}

link() {
    folder="$1"
    shift
    for program; do ln -sf "../$folder/$program" "$tools/bin/$program"; done
}

installed() {
    may_install && update_lists && apt_as_root install -y --no-install-recommends "$1" >/dev/null
}

# Installing these packages would start their servers, so they are only unpacked.
unpacked() {
    package="$1"
    shift
    have apt-get dpkg && update_lists && mkdir -p "$tools/$package" &&
        (cd "$tools/$package" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" &&
            dpkg -x ./*.deb . && rm ./*.deb) &&
        link "$package/usr/bin" "$@"
}

from_conda_forge() {
    package="$1"
    shift
    have micromamba && micromamba create --yes --quiet --prefix "$tools/$package" --channel conda-forge "$package" &&
        link "$package/bin" "$@"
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
need unpacked prometheus prometheus
# Debian 13 moved promtool to a package of its own.
[ -x "$tools/prometheus/usr/bin/promtool" ] && link prometheus/usr/bin promtool
need unpacked promtool promtool
have alertmanager || need unpacked prometheus-alertmanager prometheus-alertmanager
[ -x "$tools/prometheus-alertmanager/usr/bin/amtool" ] && link prometheus-alertmanager/usr/bin amtool
need unpacked prometheus-alertmanager amtool
need from_conda_forge kubernetes-helm helm
need from_conda_forge docker-compose docker-compose

[ "$missing" = 0 ] || [ -z "${CI:-}" ]
