//! `tpm.toml`: which TPM to use, and how.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::tpm::Tpm;

use super::read_text;
use crate::Error;

/// The kernel's resource manager, through which programs share the machine's TPM.
const DEVICE: &str = "/dev/tpmrm0";
const PCRS: u8 = 24;
const INTERVAL: Duration = Duration::from_secs(15 * 60);
/// A chip's memory wears out, and a simulator's does not.
const SHORTEST_FOR_A_CHIP: Duration = Duration::from_secs(60);
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug)]
pub struct Settings {
    pub tpm: Option<Tpm>,
    /// In order, each once.
    pub pcrs: Vec<u8>,
    pub interval: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    tpm: Option<String>,
    #[serde(default)]
    pcrs: Vec<u8>,
    checkpoint_every: Option<String>,
}

impl Settings {
    pub fn load(layout: &Layout) -> Result<Self, Error> {
        let path = layout.tpm_settings();
        let text = read_text(&path)?.unwrap_or_default();
        Self::parse(&text, layout, Path::new(DEVICE).exists())
            .map_err(|cause| Error::unusable(&path, &cause))
    }

    fn parse(text: &str, layout: &Layout, has_device: bool) -> Result<Self, String> {
        let Written { tpm, mut pcrs, checkpoint_every } =
            vaultsudo_common::settings::parse(text).map_err(|it| it.to_string())?;
        // A private daemon leaves the machine's TPM alone unless told otherwise.
        let tcti = match tpm.as_deref().unwrap_or(if layout.is_system() { "auto" } else { "off" }) {
            "off" => None,
            "auto" => has_device.then(|| format!("device:{DEVICE}")),
            tcti if tcti.starts_with("device:/") || tcti.starts_with("swtpm:") => Some(tcti.into()),
            _ => return Err("tpm must be auto, off, device:PATH or swtpm:host=H,port=P".into()),
        };

        pcrs.sort_unstable();
        pcrs.dedup();
        if pcrs.last().is_some_and(|&pcr| pcr >= PCRS) {
            return Err(format!("pcrs must be below {PCRS}"));
        }

        let is_chip = tcti.as_ref().is_some_and(|tcti| tcti.starts_with("device:"));
        let shortest = if is_chip { SHORTEST_FOR_A_CHIP } else { SHORTEST };
        let interval = checkpoint_every
            .map_or(Some(INTERVAL), |every| humantime::parse_duration(&every).ok())
            .filter(|interval| (shortest..=LONGEST).contains(interval))
            .ok_or_else(|| {
                let shortest = humantime::format_duration(shortest);
                format!("checkpoint_every must be a time from {shortest} to 24h")
            })?;
        Ok(Self { tpm: tcti.map(|tcti| Tpm { tcti }), pcrs, interval })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_service_uses_the_machines_tpm_unasked() {
        let (system, private) = (Layout::system(), Layout::under(Path::new("/srv/private")));
        let tcti = |text, layout, has_device| {
            Settings::parse(text, layout, has_device).unwrap().tpm.map(|tpm| tpm.tcti)
        };
        let device = Some("device:/dev/tpmrm0".into());
        assert_eq!(tcti("", &system, true), device);
        assert_eq!(tcti("", &system, false), None);
        assert_eq!(tcti("tpm = 'off'", &system, true), None);
        assert_eq!(tcti("", &private, true), None);
        assert_eq!(tcti("pcrs = [7]", &private, true), None);
        assert_eq!(tcti("tpm = 'auto'", &private, true), device);
    }

    #[test]
    fn a_setting_that_is_wrong_or_would_wear_the_chip_is_refused() {
        for (text, cause) in [
            ("checkpoint_every = '1s'", "from 1m to 24h"),
            ("checkpoint_every = 'often'", "from 1m to 24h"),
            ("pcrs = [24]", "below 24"),
            ("pcr = [7]", "unknown field"),
            ("tpm = 'cmd:sh'", "must be auto"),
        ] {
            let error = Settings::parse(text, &Layout::system(), true).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
