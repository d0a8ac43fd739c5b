# Running sessions keep their walls, and can no longer ask.
if command -v systemctl > /dev/null; then
    systemctl --quiet --no-reload disable vaultsudo.service || true
fi
if [ -d /run/systemd/system ]; then
    systemctl stop vaultsudo.service vaultsudo-launcher.service vaultsudo-courier.socket || true
fi
