//! The one approval that `vaultsudo doctor` gets with no password. Any client can call itself a
//! drill, so it covers only a delete that loses nothing.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use vaultsudo_common::Action;

use crate::sessions::Live;
use crate::view::View;

pub async fn needs_no_password(live: &Live, action: &Action) -> bool {
    if !live.dossier.drill {
        return false;
    }
    let (action, session) = (action.clone(), live.dossier.session.clone());
    let check =
        move |view: &View| Ok(is_harmless(view, &action, session.home.as_path(), session.uid));
    live.survey(check).await.unwrap_or(false) && !live.was_waved_through.swap(true, Relaxed)
}

fn is_harmless(view: &View, action: &Action, home: &Path, uid: u32) -> bool {
    let Action::Delete { file } = action else { return false };
    let path = file.path.as_path();
    // It must be the very file that the approval is bound to.
    file.object.zip(view.metadata(path).ok()).is_some_and(|(asked, found)| {
        (asked.device.0, asked.inode.0) == (found.dev(), found.ino())
            && path.parent() == Some(home)
            && found.is_file()
            && found.uid() == uid
            && found.len() == 0
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;
    use vaultsudo_common::action::{Identity, Number, Target};

    use super::*;
    use crate::process::Process;

    fn session(home: &Path, drill: bool) -> Live {
        let dossier = json!({
            "version": 1, "drill": drill, "supervisor_token": "", "gateway_token": "", "cgroup": "/",
            "session": { "id": "", "uid": 0, "command": [], "home": home, "timeout_ms": 1, "started": "" },
            "places": { "home": home, "hidden": [], "protected": [], "socket": "/s" },
            "user": { "uid": 0, "gid": 0, "groups": [] },
            "client": Process::open(std::process::id(), None).unwrap().identity,
        });
        Live::new(serde_json::from_value(dossier).unwrap())
    }

    fn file(path: &Path, content: &str, owner: u32) -> Target {
        fs::write(path, content).unwrap();
        std::os::unix::fs::chown(path, Some(owner), None).unwrap();
        let found = path.metadata().unwrap();
        let object =
            Identity { device: Number(found.dev()), inode: Number(found.ino()), born: Number(0) };
        Target { path: path.into(), folder: None, object: Some(object) }
    }

    #[tokio::test]
    async fn a_drill_may_delete_one_empty_file_of_its_own_and_nothing_else() {
        let scratch = tempfile::tempdir().unwrap();
        let home = &scratch.path().canonicalize().unwrap().join("home");
        fs::create_dir(home).unwrap();
        let (empty, full) = (file(&home.join("empty"), "", 0), file(&home.join("full"), "x", 0));
        let (drill, delete) = (session(home, true), |file| Action::Delete { file });
        for other in [
            delete(Target { object: full.object, ..empty.clone() }),
            delete(full),
            delete(file(&home.join("theirs"), "", 1000)),
            delete(file(&home.with_file_name("outside"), "", 0)),
            Action::DeleteTree { file: empty.clone() },
        ] {
            assert!(!needs_no_password(&drill, &other).await, "{other:?}");
        }
        let harmless = delete(empty);
        assert!(!needs_no_password(&session(home, false), &harmless).await);
        assert!(needs_no_password(&drill, &harmless).await);
        assert!(!needs_no_password(&drill, &harmless).await);
    }
}
