# Tells the running system about the new files.
if command -v systemd-sysusers > /dev/null; then
    systemd-sysusers vaultsudo.conf
fi
if [ -e /usr/local/lib/systemd/system/vaultsudo.service ] && [ -e /usr/bin/vaultsudo ]; then
    echo "VaultSudo is in /usr/local too, and that copy hides the package's. Remove one." >&2
fi
if [ -d /run/systemd/system ]; then
    # Neither reload may keep the old daemon running by failing.
    systemctl daemon-reload || true
    # polkit watches its own folder.
    if systemctl --quiet is-active dbus.service; then
        systemctl reload dbus.service || true
    fi
    # Sessions outlast this, and a stopped unit stays stopped. A daemon that refuses its settings
    # must not leave the package manager stuck.
    systemctl try-restart vaultsudo-launcher.service vaultsudo.service ||
        echo "VaultSudo did not restart. See: journalctl -u vaultsudo" >&2
    systemctl --quiet is-enabled vaultsudo.service ||
        echo "To start VaultSudo now and at each boot: sudo systemctl enable --now vaultsudo" >&2
else
    echo "systemd is not running here, so start VaultSudo with: sudo vaultsudod" >&2
fi
