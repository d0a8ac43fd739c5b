//! How much later a command starts under a grant than bare: through `sudo`, or with a credential.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use super::contender::{BARE, Contender};
use super::report::{beside_bare, median, outcomes};
use super::stage::{Medium, Stage};

/// Prints the microseconds from before each start until the command read the clock. The first is not
/// timed, since it asks.
const STARTS: &str = r#"head -c "$SCALE"MB /dev/urandom >named
"$@" >/dev/null
for _ in {1..20}; do
    before=${EPOCHREALTIME/./}; after=$("$@"); echo $((after - before)); sleep 0.05
done"#;

const TOOL: &str = "#!/bin/sh\nexec date +%s%6N\n";

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    // A program of root's, which is lent `~/.aws` for its name.
    let (aws, home) = (stage.root.0.with_file_name("tools").join("aws"), Medium::Tmpfs.home());
    fs::create_dir(aws.with_file_name(""))?;
    fs::write(&aws, TOOL)?;
    fs::set_permissions(&aws, PermissionsExt::from_mode(0o755))?;
    fs::create_dir(home.join(".aws"))?;
    fs::write(home.join(".aws/credentials"), "[default]\n")?;
    let aws = &*aws.to_string_lossy();

    let _daemon = stage.daemon()?;
    let start = |contender: &Contender, line: &[&str]| -> Result<f64> {
        let line = line.iter().skip_while(|word| contender.name == BARE && **word == "sudo");
        let printed = stage.granting(stage.script(contender, STARTS)?.args(line))?;
        Ok(median(printed.lines().map(str::parse).collect::<Result<_, _>>()?))
    };
    let named = format!("`sudo`, naming a file of {} MB", stage.scale);
    let [bare, ours] =
        beside_bare(["`sudo`", &named, "a tool with a credential"], rounds, |who| {
            Ok([
                start(who, &["sudo", "date", "+%s%6N"])?,
                start(who, &["sudo", aws, "named"])?,
                start(who, &[aws, "s3", "ls"])?,
            ])
        })?;
    outcomes(&[("added by `sudo`, ms", 15.0, Some(ours[0] - bare[0]))]);
    Ok(())
}
