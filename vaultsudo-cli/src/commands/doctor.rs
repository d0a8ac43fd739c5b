//! `doctor`: what the daemon says of itself, then a drill against each wall.

use anyhow::{Result, ensure};
use vaultsudo_common::client::{Check, Command, Health};
use vaultsudo_common::text::printable;

use super::{Format, drill, output};
use crate::daemon::Call;

pub fn run(format: Format) -> Result<()> {
    print(&examine(), format)
}

/// It fails if any of them did.
pub fn print(checks: &[Check], format: Format) -> Result<()> {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or_default();
    let text = |check: &&Check| {
        let health = match check.health {
            Health::Ok => "ok",
            Health::Off => "off",
            Health::Failed => "FAILED",
        };
        format!("{health:6}  {:width$}  {}\n", printable(&check.name), printable(&check.detail))
    };
    let printed = output::list(format, checks.iter().map(Ok), text, "");
    let failed = checks.iter().filter(|check| check.health == Health::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", checks.len());
    printed
}

fn examine() -> Vec<Check> {
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut checks = vec![check("kernel", Ok(format!("Linux {kernel}")))];
    match Call::new(&Command::Status).and_then(|call| call.status()) {
        Err(error) => checks.push(check("daemon", Err(error))),
        Ok(status) => {
            checks.push(check("daemon", Ok(format!("version {}", status.version))));
            checks.extend(status.checks);
            let courier = Call::new(&Command::CourierStatus).and_then(|call| call.checks());
            checks.extend(courier.unwrap_or_else(|error| vec![check("courier", Err(error))]));
            checks.extend([
                check("floor wall", drill::floor()),
                check("supervisor wall", drill::delete()),
                check("network wall", drill::connect()),
            ]);
        }
    }
    checks
}

fn check(name: &str, finding: Result<String>) -> Check {
    let (health, detail) = match finding {
        Ok(detail) => (Health::Ok, detail),
        Err(error) => (Health::Failed, format!("{error:#}")),
    };
    Check { name: name.into(), health, detail }
}
