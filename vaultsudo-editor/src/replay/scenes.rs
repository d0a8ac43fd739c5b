//! A verdict depends on the session's home, workspace and profile. Sessions that share all three
//! share a scene.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use vaultsudo_audit::Record;
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::Local;
use vaultsudo_common::rule::Layer;
use vaultsudo_common::session::{Places, Session};
use vaultsudo_policy::{Links, Policy, Profile};
use vaultsudo_redact::MARK;

use crate::Daemon;
use crate::desk::resolve;
use crate::history::{STARTS, started, walk};
use crate::proposal::{Proposal, Version};

const MOST: usize = 64;
/// How many are kept compiled.
const STAGED: usize = 4;

#[derive(Clone, Copy)]
pub enum Placed {
    In(usize),
    /// The file does not bear on its session.
    Elsewhere,
    Unknown,
}

#[derive(PartialEq)]
struct Setting {
    is_ours: bool,
    home: Bytes,
    workspace: Option<Bytes>,
    profile: Option<String>,
}

pub struct Scene {
    pub places: Places,
    pub is_ours: bool,
    pub before: Policy,
    pub after: Policy,
}

pub struct Scenes<'a> {
    proposal: &'a Proposal<'a>,
    settings: Vec<Setting>,
    /// Each start under an id, the latest first, since ids are used again.
    starts: HashMap<String, Vec<(u64, Placed)>>,
    staged: VecDeque<(usize, Option<Scene>)>,
}

impl<'a> Scenes<'a> {
    pub fn read(proposal: &'a Proposal<'a>, daemon: &dyn Daemon) -> Result<Self> {
        let (settings, starts, staged) = Default::default();
        let mut scenes = Self { proposal, settings, starts, staged };
        walk(daemon, &STARTS, |records| {
            for record in records {
                let (id, seq) = (record.entry.session.clone().unwrap_or_default(), record.seq);
                let placed = started(record).map_or(Placed::Elsewhere, |it| scenes.admit(it));
                scenes.starts.entry(id).or_default().push((seq, placed));
            }
        })?;
        Ok(scenes)
    }

    fn admit(&mut self, session: Session) -> Placed {
        let Session { uid, home, workspace, profile, rights, .. } = session;
        let document = self.proposal.document;
        let is_ours = uid == document.desk.uid;
        let is_reached = match document.layer {
            Layer::User => is_ours && home.as_path() == document.desk.home,
            Layer::Project => {
                is_ours && workspace.as_ref().map(Bytes::as_path) == document.workspace()
            }
            Layer::Admin | Layer::BuiltIn => true,
        };
        if workspace.iter().chain([&home]).any(|path| path.to_string().contains(MARK)) {
            return Placed::Unknown;
        } else if !is_reached {
            return Placed::Elsewhere;
        } else if rights.is_some() {
            return Placed::Unknown;
        }
        let setting = Setting { is_ours, home, workspace, profile };
        match self.settings.iter().position(|known| *known == setting) {
            Some(known) => Placed::In(known),
            None if self.settings.len() == MOST => Placed::Unknown,
            None => {
                self.settings.push(setting);
                Placed::In(self.settings.len() - 1)
            }
        }
    }

    pub fn place(&self, record: &Record) -> Placed {
        let starts = record.entry.session.as_ref().and_then(|id| self.starts.get(id));
        let start = starts.into_iter().flatten().find(|(seq, _)| *seq < record.seq);
        start.map_or(Placed::Unknown, |(_, placed)| *placed)
    }

    /// None if its rules cannot be put together any more.
    pub fn stage(&mut self, number: usize) -> Option<&Scene> {
        if self.staged.iter().all(|(known, _)| *known != number) {
            self.staged.truncate(STAGED - 1);
            self.staged.push_front((number, self.compile(&self.settings[number])));
        }
        self.staged.iter().find(|(known, _)| *known == number)?.1.as_ref()
    }

    fn compile(&self, setting: &Setting) -> Option<Scene> {
        let Proposal { document, before, after, .. } = self.proposal;
        let &Setting { is_ours, ref home, ref workspace, ref profile } = setting;
        let workspace = workspace.as_ref().map(Bytes::as_path);
        let places = document.desk.places(home.as_path(), workspace).ok()?;
        let profile = Profile::named(profile.as_deref().unwrap_or("none")).ok()?;
        let compile = |version: &Version| {
            let rules = version.of_session(document, &places, profile.as_ref(), is_ours);
            Policy::new(&Links::default().follow(&Local, &rules, &places), &places, resolve).ok()
        };
        let (before, after) = (compile(before)?, compile(after)?);
        Some(Scene { places, is_ours, before, after })
    }
}
