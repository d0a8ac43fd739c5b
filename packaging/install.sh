#!/bin/sh
# Installs the files beside this script, or with --remove takes them away again.
set -eu
umask 022

case "$*" in
"" | --remove) ;;
*) echo "usage: $0 [--remove]" >&2; exit 2 ;;
esac
[ "$(id -u)" = 0 ] || { echo "$0: this needs root. Run it with sudo." >&2; exit 1; }
cd "$(dirname "$0")/files"

if [ $# = 1 ]; then
@BEFORE_REMOVE@
    find . ! -type d | while read -r file; do rm -f "/$file"; done
    find . -depth -type d -path '*vaultsudo*' | while read -r folder; do
        rmdir "/$folder" 2> /dev/null || true
    done
@AFTER_REMOVE@
    exit
fi

find . -type d | while read -r folder; do mkdir -p "/$folder"; done
# By rename, so that a running program is undisturbed and nobody starts half of one.
find . ! -type d | while read -r file; do
    draft="/$file.new"
    if [ -L "$file" ]; then
        ln -sfn "$(readlink "$file")" "$draft"
    elif [ -n "$(find "$file" -perm -100)" ]; then # -x is false on a noexec mount.
        install -m 755 "$file" "$draft"
    else
        install -m 644 "$file" "$draft"
    fi
    mv -fT "$draft" "/$file"
done
@AFTER_INSTALL@
