# shellcheck shell=sh
# Resolves the symlinks in the path $1. Prints its canonical existing prefix, a newline, a NUL and its missing suffix.
existing=$1 missing=
while [ ! -e "$existing" ] && [ ! -L "$existing" ]; do
  missing=/${existing##*/}$missing existing=${existing%/*}
  existing=${existing:-/}
done
case $missing/ in */../*) exit 1 ;; esac
[ -e "$existing" ] && realpath "$existing" && printf '\0%s' "$missing"
