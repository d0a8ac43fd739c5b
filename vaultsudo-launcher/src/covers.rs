//! All that the keeper mounts on the floor, at launch and for as long as the session lives.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use vaultsudo_common::session::Blueprint;
use vaultsudo_common::wire;

use crate::blanks::{self, Blanks};
use crate::disguises::Disguises;
use crate::late::Late;
use crate::masks::Masks;
use crate::own::OwnMounts;
use crate::probes::Probes;
use crate::rights::with_file_access;
use crate::watch::Watch;

/// The keeper's ends of its two sockets to the supervisor.
pub struct Links {
    /// The supervisor has made a cache's folder, and waits until it is mounted.
    pub caches: UnixStream,
    pub probes: UnixStream,
}

pub struct Covers<'a, 'b> {
    blueprint: &'a Blueprint,
    own: &'b mut OwnMounts<'a>,
    masks: Masks<'a>,
    disguises: Option<Disguises<'a>>,
    late: Option<Late<'a>>,
    watch: Watch<'a>,
    probes: Option<Probes>,
    supervisor: UnixStream,
}

impl<'a, 'b> Covers<'a, 'b> {
    /// Call in the session's namespace. The command may start when this returns. Also gives a
    /// warning for each guard that the session must do without.
    pub fn lay(
        blueprint: &'a Blueprint,
        own: &'b mut OwnMounts<'a>,
        watch: Watch<'a>,
        late: Result<Late<'a>>,
        links: Links,
    ) -> Result<(Self, Vec<String>)> {
        let user = &blueprint.user;
        let mut blanks = with_file_access(user, Blanks::mount).context("cannot make the masks")?;
        let probes = Probes::watch(&blanks.writable, user.uid, links.probes);
        let losses = [
            ("a secret that is made during this session may be readable", late.as_ref().err()),
            ("this session's attempts to read secrets go unrecorded", probes.as_ref().err()),
        ];
        let warnings =
            losses.iter().filter_map(|(loss, cause)| Some(format!("{loss}: {:#}", (*cause)?)));
        let warnings: Vec<_> = warnings.collect();
        warnings.iter().for_each(|warning| eprintln!("vaultsudo-launcher: {warning}"));
        blanks.is_watched = probes.is_ok();
        let masks = Masks::new(blueprint, blanks);
        let mut covers = Self {
            blueprint,
            own,
            masks,
            disguises: with_file_access(user, || Disguises::mount(blueprint, &links.caches))?,
            late: late.ok(),
            watch,
            probes: probes.ok(),
            supervisor: links.caches,
        };
        covers.own.apply()?;
        with_file_access(user, || covers.hide())?;
        blanks::share_later_mounts()?;
        Ok((covers, warnings))
    }

    /// Watches first, so that nothing can appear unnoticed between the two.
    fn renew(&mut self) -> Result<()> {
        with_file_access(&self.blueprint.user, || self.watch.renew())?;
        self.late.as_mut().map_or(Ok(()), |late| late.renew(&mut self.watch))?;
        with_file_access(&self.blueprint.user, || self.hide())?;
        self.deepen()?;
        self.own.apply()
    }

    /// The part of masking that nothing waits for.
    pub fn deepen(&mut self) -> Result<()> {
        with_file_access(&self.blueprint.user, || {
            self.masks.blanks.deepen();
            Ok(())
        })
    }

    fn hide(&mut self) -> Result<()> {
        self.masks.apply()?;
        self.disguises.as_ref().map_or(Ok(()), |disguises| disguises.apply(&mut self.masks))
    }

    pub fn sources(&self) -> Vec<BorrowedFd<'_>> {
        let probes = self.probes.as_ref().map(AsFd::as_fd);
        [self.watch.as_fd(), self.supervisor.as_fd()]
            .into_iter()
            .chain(probes)
            .chain(self.late.iter().flat_map(Late::sentries))
            .collect()
    }

    /// `ready` says which of [`Self::sources`] are readable.
    pub fn react(&mut self, ready: &[bool]) -> Result<()> {
        let sentries = &ready[2 + usize::from(self.probes.is_some())..];
        ensure!(!sentries.contains(&true), "the guard on new secrets died");
        if ready[0] && self.watch.saw_a_change()? {
            self.renew()?;
        }
        if ready[1] {
            wire::receive::<()>(&self.supervisor).context("the supervisor died")?;
            self.own.apply()?;
            wire::send(&self.supervisor, &(), &[]).context("the supervisor died")?;
        }
        self.probes.as_mut().filter(|_| ready[2]).map_or(Ok(()), Probes::react)
    }
}
