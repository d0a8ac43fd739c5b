//! Turns what the agent wishes into the command that a person is asked about.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::Disk;
use vaultsudo_common::elevation::{Elevation, Found, Rights, Wish, variable};
use vaultsudo_policy::Policy;
use vaultsudo_policy::elevation::{TERMS, Tool, Use, is_carried, tool};

use super::account::Person;
use super::files::Files;
use crate::places;
use crate::sessions::{Dossier, Live};
use crate::view::View;

pub struct Examined {
    pub command: Elevation,
    /// Who it runs as, if not the session's user.
    pub person: Option<Person>,
    /// What it amounts to.
    pub warning: Option<String>,
    /// The text of the files that it names.
    pub shown: Option<String>,
    /// Each path that decides what its words mean.
    pub held: BTreeSet<PathBuf>,
}

pub async fn examine(live: &Arc<Live>, policy: &Arc<Policy>, wish: &Wish) -> Result<Examined> {
    places::check_spelling(&wish.cwd)?;
    ensure!(!wish.argv.is_empty(), "there is no command to run");
    ensure!(!wish.argv.iter().chain(&wish.env).any(|it| it.0.contains(&0)), "a word holds a NUL");
    let asker = live.dossier.user.uid;
    let person = match wish.user.clone() {
        Some(user) => Some(tokio::task::spawn_blocking(move || Person::find(&user, asker)).await??),
        None => None,
    };
    let (parent, policy, wish) = (live.clone(), policy.clone(), wish.clone());
    live.survey(move |view| {
        let setting = Setting { view, policy: &policy, dossier: &parent.dossier, wish: &wish };
        match person {
            Some(person) => setting.sudo(person),
            None => setting.credential(),
        }
    })
    .await
}

struct Setting<'a> {
    view: &'a View,
    policy: &'a Policy,
    dossier: &'a Dossier,
    wish: &'a Wish,
}

impl<'a> Setting<'a> {
    fn sudo(&self, person: Person) -> Result<Examined> {
        for entry in &self.wish.env {
            let (name, _) = variable(entry).with_context(|| format!("{entry} is no variable"))?;
            ensure!(
                !TERMS.sudo.refused.has(name),
                "{name} cannot be passed on, as it chooses code that nobody is shown. Leave it out."
            );
        }
        let mut files = self.files(self.wish.cwd.as_path())?;
        let called = self.search(&files.cwd)?;
        let (program, content) = files.program(&called)?;
        let is_installed = files.named.is_empty();
        let is_shell = [&called, &program]
            .iter()
            .any(|it| TERMS.sudo.shells.has(it.file_name().unwrap_or_default().as_encoded_bytes()));
        let argv = [&[called.into()], &self.wish.argv[1..]].concat();
        let name = Bytes::from(program.file_name().unwrap_or_default().to_owned());
        let has_plain_flags = is_installed && TERMS.sudo.plain_flags.has(&name.0);
        files.name_all(argv.iter().skip(1).chain(&self.wish.env), !has_plain_flags)?;

        let uid = person.account.uid;
        let system_secrets = uid == 0 && is_installed && TERMS.sudo.system_secrets.has(&name.0);
        let kind = match () {
            () if is_shell => Some("a shell, or runs other commands"),
            () if !is_installed => Some("a program that the agent can write"),
            () => None,
        };
        let command = Elevation {
            rights: Rights::User { name: person.name.clone(), uid, system_secrets },
            program: program.into(),
            content,
            argv,
            cwd: files.cwd.as_path().into(),
            env: self.wish.env.clone(),
            named: files.named(),
            is_read: false,
        };
        let warning = kind.map(|kind| {
            format!("{name} is {kind}: this amounts to all that {} can do", person.name)
        });
        Ok(Examined {
            command,
            warning,
            shown: files.shown(),
            held: files.held,
            person: Some(person),
        })
    }

    /// The agent's `PATH` has no say.
    fn search(&self, cwd: &Path) -> Result<PathBuf> {
        let word = &self.wish.argv[0];
        if word.0.contains(&b'/') {
            return Ok(cwd.join(word.as_path()).components().collect());
        }
        let runs = |path: &PathBuf| {
            let found = self.view.resolve(path).and_then(|real| self.view.metadata(&real));
            found.is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
        };
        let mut paths = TERMS.path.split(':').map(|folder| Path::new(folder).join(word.as_path()));
        paths.find(runs).with_context(|| format!("{word}: command not found in {}", TERMS.path))
    }

    fn credential(&self) -> Result<Examined> {
        let called = &self.wish.argv[0];
        let Some((name, tool)) = tool(called).filter(|_| called.as_path().is_absolute()) else {
            bail!("{called} is not a tool that has a credential");
        };
        let found = self.use_of(name, tool, self.wish.cwd.as_path())?;
        // Where the agent has no files, no configuration of its own can be picked up.
        if found.command.is_read && !tool.reads_in_folder {
            let apart = self.use_of(name, tool, Path::new("/"))?;
            ensure!(
                apart.command.is_read,
                "a word of this names another file from `/`. Rename it."
            );
            return Ok(apart);
        }
        Ok(found)
    }

    fn use_of(&self, name: &str, tool: &'static Tool, cwd: &Path) -> Result<Examined> {
        let argv = &self.wish.argv;
        let mut env = self.wish.env.clone();
        env.retain(|entry| is_carried(entry, Some(tool)));
        let (mut files, used) = (self.files(cwd)?, tool.read(argv));
        let (program, content) = files.program(argv[0].as_path())?;
        ensure!(
            !files.held.iter().any(|path| files.is_in_zone(path) && !files.cwd.starts_with(path)),
            "{} is the agent's to change, so it is lent no credential. Run the installed one.",
            argv[0]
        );
        let own = files.named.len();
        files.name_all(argv.iter().skip(1).chain(&env), true)?;
        if let Some((names, folder)) = used.configuration()
            && let Some(folder) = files.name(&folder)?
        {
            for file in self.view.names(&folder)?.filter(|file| names.has(&file.0)) {
                files.name(&folder.join(file.as_path()))?;
            }
        }

        let lent = tool.places(self.dossier.session.home.as_path());
        let lent = lent.iter().map(|place| self.view.resolve(place).unwrap_or(place.clone()));
        let lent: Vec<_> = lent.collect();
        let mut touched = files.held.iter().filter(|it| lent.iter().any(|top| it.starts_with(top)));
        // A tool may be installed among its own files.
        let touched = touched.find(|path| !program.starts_with(path));
        let exposure = used.exposure(&env).or_else(|| {
            let is_file = |found: &Found| !matches!(found, Found::Inode(_));
            let names_a_file = files.named.values().filter(|it| is_file(it)).count() > own;
            let named = touched.map(|path| Bytes::from(path.as_path()).to_string());
            named.or((names_a_file && used.only_reads()).then(|| "a file that it names".into()))
        });
        let is_read = used.only_reads() && exposure.is_none();
        let exposure = exposure.map(|what| {
            format!("{what} can give away secrets or the credential, or run other code with it")
        });
        let warning = self.root_by(&used, &mut files)?.map(|how| format!("{how} amounts to root"));
        let command = Elevation {
            rights: Rights::Credential { tool: name.into() },
            program: program.into(),
            content,
            argv: argv.clone(),
            cwd: files.cwd.as_path().into(),
            env,
            named: files.named(),
            is_read,
        };
        let warning = warning.or(exposure);
        Ok(Examined { command, warning, shown: files.shown(), held: files.held, person: None })
    }

    /// How a container would get the run of the host.
    fn root_by(&self, used: &Use, files: &mut Files) -> Result<Option<String>> {
        let workspace = self.dossier.session.workspace.as_ref();
        for source in used.mounts() {
            let real = files.name(&source)?.unwrap_or_else(|| files.cwd.join(&source));
            let climbs = real.components().any(|part| part.as_os_str() == "..");
            if climbs || workspace.is_none_or(|top| !real.starts_with(top.as_path())) {
                return Ok(Some(format!("mounting {}", Bytes::from(real))));
            }
        }
        Ok(used.root_flag())
    }

    fn files(&self, cwd: &Path) -> Result<Files<'a>> {
        Files::new(self.view, self.policy, self.dossier, cwd)
    }
}
