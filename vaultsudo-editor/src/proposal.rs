//! A new text that loads, with the rules before it and after it.

use vaultsudo_common::Digest;
use vaultsudo_common::disk::Local;
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::saving::Effect;
use vaultsudo_common::session::Places;
use vaultsudo_policy::{Error, Lower, Profile, Shelf, Source, load, loosens, read_lower, stack};

use crate::effect::{self, Altered};
use crate::{Document, administrators};

pub(crate) struct Proposal<'a> {
    pub document: &'a Document,
    pub places: Places,
    pub before: Version,
    pub after: Version,
    /// The file does not load as it is, so `before` is the policy without it.
    pub mends: bool,
    pub altered: Vec<Altered>,
}

/// The policy with one text in the document's place.
pub(crate) struct Version {
    pub file: Option<Source>,
    /// For a project's file.
    pub is_trusted: bool,
    /// The built-in rules and the administrator's.
    base: Vec<Rule>,
    /// With the lower layers at the document's own places, and every profile.
    pub rules: Vec<Rule>,
    /// How many of the project's rules want trust that they lack.
    pub untrusted: usize,
}

impl<'a> Proposal<'a> {
    pub fn new(document: &'a Document, text: &[u8]) -> Result<Self, Error> {
        // With no workspace, the rules on one would go unchecked.
        let workspace = document.workspace().unwrap_or("/{workspace}".as_ref());
        let places = document.desk.places(&document.desk.home, Some(workspace))?;
        let source = |bytes: &[u8]| Source { name: document.name.clone(), bytes: bytes.into() };
        let old = document.bytes.as_deref().map(source);

        let trusted = Shelf::read(&Local, &places).trusted;
        let was_trusted = old.is_some() && trusted == document.hash();
        // Trust is for a hash, so going back to the version that has it brings its rules back.
        let regains = trusted == Some(Digest::of(text));
        // Saving must not trust what came with a clone. Without such rules, all is the person's own.
        let is_own =
            || read_lower(Layer::Project, old.as_slice()).is_ok_and(|all| !all.iter().any(loosens));
        let is_trusted = document.layer == Layer::Project && (was_trusted || regains || is_own());

        let after = Version::new(document, &places, Some(source(text)), is_trusted)?;
        let before = Version::new(document, &places, old, was_trusted);
        let mends = before.is_err();
        let before = before.or_else(|_| Version::new(document, &places, None, false))?;
        let altered = effect::compare(&before.rules, &after.rules);
        Ok(Self { document, places, before, after, mends, altered })
    }

    pub fn effect(&self) -> Effect {
        match self.altered.first() {
            // The last good rules are in force, and nothing here says what they were.
            _ if self.mends => Effect::Lifts,
            loosest => loosest.map_or(Effect::Nothing, |it| it.effect),
        }
    }

    pub fn text(&self) -> &[u8] {
        self.after.file.as_ref().map_or(&[], |file| &file.bytes)
    }

    /// Names the file, both of its texts, and what the change was found to do.
    pub fn seal(&self) -> Digest {
        let Document { path, .. } = self.document;
        let (path, text) = (path.as_os_str().as_encoded_bytes(), Digest::of(self.text()));
        let all = (path, self.document.hash(), text, self.after.is_trusted, &self.altered);
        Digest::of(&serde_json::to_vec(&all).expect("it is plain data"))
    }
}

impl Version {
    fn new(
        document: &Document,
        places: &Places,
        file: Option<Source>,
        is_trusted: bool,
    ) -> Result<Self, Error> {
        let mut sources = administrators(&document.desk.layout)?;
        if document.layer == Layer::Admin {
            put(&mut sources, document, file.as_ref());
        }
        let base = load(&sources)?;
        let mut version = Self { file, is_trusted, base, rules: Vec::new(), untrusted: 0 };
        let (lower, errors) = version.lower(document, places);
        // The administrator's file is for everyone, whatever state their own files are in.
        if let Some(error) = errors.into_iter().next().filter(|_| document.layer != Layer::Admin) {
            return Err(error);
        }
        let every = Profile::all().flat_map(|profile| profile.rules).collect();
        let every = Profile { rules: every, ..Profile::default() };
        (version.rules, version.untrusted) =
            (stack(&version.base, Some(&every), &lower), lower.untrusted);
        Ok(version)
    }

    /// The rules of a session at `places`. Another user's own layers are not ours to read.
    pub fn of_session(
        &self,
        document: &Document,
        places: &Places,
        profile: Option<&Profile>,
        is_ours: bool,
    ) -> Vec<Rule> {
        let lower = if is_ours { self.lower(document, places).0 } else { Lower::default() };
        stack(&self.base, profile, &lower)
    }

    fn lower(&self, document: &Document, places: &Places) -> (Lower, Vec<Error>) {
        let mut shelf = Shelf::read(&Local, places);
        match (document.layer, &mut shelf.user) {
            (Layer::User, Ok(files)) => put(files, document, self.file.as_ref()),
            (Layer::Project, _) => {
                let trusted = self.file.as_ref().filter(|_| self.is_trusted);
                shelf.trusted = trusted.map(|file| Digest::of(&file.bytes));
                shelf.project = Ok(self.file.clone());
            }
            _ => {}
        }
        let mut lower = Lower::default();
        let errors = lower.update(&shelf);
        (lower, errors)
    }
}

/// Last, so that a clash between two files is reported in the one being edited. No verdict depends
/// on the order.
fn put(files: &mut Vec<Source>, document: &Document, file: Option<&Source>) {
    files.retain(|other| other.name != document.name);
    files.extend(file.cloned());
}
