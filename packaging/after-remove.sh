if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
# Evidence is the administrator's to destroy, so even a purge leaves it.
if [ -d /var/lib/vaultsudo ]; then
    echo "The audit chain, its key and the undo stores stay in /var/lib/vaultsudo." >&2
fi
