//! A statement that comes as text. One that prepares or runs another is judged by that other.

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Indirect, Role, may_prepare};

use super::UNREADABLE;
use super::packet;
use super::replies::ASIDE_BYTES;
use super::session::{ENTRY_BYTES, QUERY, Session};
use crate::sql::fields::Fields;
use crate::sql::{Break, Case, HIDDEN};

/// The text is worked out once, into this variable, and the server then takes it from there.
const SOURCE: &str = "@vaultsudo";
const UNKNOWN: &str = "vaultsudo: no statement of this name is known, or a procedure may have \
    replaced it. Prepare it again";
const NO_TEXT: &str = "vaultsudo: the statement to prepare or run is NULL, is over 1 MiB, or \
    cannot be worked out. Send it as it is";

/// The inner error is a refusal.
type Judged<T = ()> = Result<Result<T, String>, Break>;

/// What SQL's `PREPARE` made.
#[derive(Clone)]
pub struct Named {
    text: Vec<u8>,
    /// It stays in the database that it was prepared in.
    database: String,
    effect: Effect,
}

impl Session<'_, '_> {
    pub async fn query(&mut self, command: &[u8]) -> Judged {
        let text = &command[1..];
        let class = self.classify(text).await?;
        let through = |sent: String| [&[QUERY], sent.as_bytes()].concat();
        match self.link.indirect(&class, text) {
            None => self.judge_and_run(&class, text, &[], command).await,
            Some(Indirect::Hidden) => Ok(Err(HIDDEN.into())),
            Some(Indirect::Immediate { source, using }) => match self.work_out(source).await? {
                Ok((class, real)) => {
                    let sent = through(format!("EXECUTE IMMEDIATE {SOURCE} {using}"));
                    self.judge_and_run(&class, &real, text, &sent).await
                }
                Err(reason) => Ok(Err(reason)),
            },
            Some(Indirect::Prepare { name, source }) => match self.work_out(source).await? {
                Ok((class, real)) => {
                    self.before_planning(&class).await?;
                    self.send(&through(format!("PREPARE `{name}` FROM {SOURCE}")));
                    let database = self.link.database.name.clone();
                    let named = Named { text: real, database, effect: class.effect };
                    // One that fails takes the old one of that name with it.
                    let named = self.results(false).await?.map(|_| named);
                    self.name(name, named);
                    Ok(Ok(()))
                }
                Err(reason) => Ok(Err(reason)),
            },
            Some(Indirect::Execute { name, .. }) => {
                let Some(mut named) = self.named.get(&name).cloned() else {
                    return Ok(Err(UNKNOWN.into()));
                };
                let class = self.reclassify(&named.text, named.effect).await?;
                std::mem::swap(&mut self.link.database.name, &mut named.database);
                let verdict = self.judge(&class, &named.text, text).await;
                std::mem::swap(&mut self.link.database.name, &mut named.database);
                if verdict.is_ok() {
                    self.before(&class).await?;
                    self.send(command);
                    self.finish(&class, &named.text, false).await?;
                    // The server lets no statement replace itself.
                    self.name(name, Some(named));
                }
                Ok(verdict)
            }
        }
    }

    /// Call for each statement that is sent.
    pub fn follow_names(&mut self, class: &Class, text: &[u8]) {
        match &class.role {
            Role::Deallocate(Some(name)) => self.name(name.to_ascii_lowercase(), None),
            _ if class.effect > Effect::Rows && !self.named.is_empty() && may_prepare(text) => {
                for (name, old) in self.named.drain() {
                    self.prepared_bytes -= weigh(&name, &old);
                }
            }
            _ => {}
        }
    }

    async fn judge_and_run(
        &mut self,
        class: &Class,
        text: &[u8],
        by: &[u8],
        sent: &[u8],
    ) -> Judged {
        let verdict = self.judge(class, text, by).await;
        if verdict.is_ok() {
            self.before(class).await?;
            self.send(sent);
            self.finish(class, text, false).await?;
        }
        Ok(verdict)
    }

    /// `by` is the statement that runs this one, if any.
    async fn judge(&self, class: &Class, text: &[u8], by: &[u8]) -> Result<(), String> {
        if self.link.allows(class.effect) {
            return Ok(());
        }
        Box::pin(self.link.decide(Case { by, ..Case::plain(class.effect, text) })).await
    }

    /// The text that an expression gives, in the character set in which the server will parse it.
    async fn work_out(&mut self, source: &str) -> Judged<(Class, Vec<u8>)> {
        let set = format!("SET {SOURCE} = CAST({source} AS CHAR)");
        if self.try_aside(set.as_bytes()).await?.is_none() {
            return Ok(Err(NO_TEXT.into()));
        }
        let most = ASIDE_BYTES / 2;
        let get = format!("SELECT LEFT(CAST({SOURCE} AS BINARY), {most} + 1) LIMIT 1");
        let row = self.aside(get.as_bytes()).await?;
        let text = packet::value(&mut Fields(&row)).ok_or(UNREADABLE)?;
        let class = self.classify(text).await?;
        Ok(match self.link.indirect(&class, text) {
            _ if !(1..=most).contains(&text.len()) => Err(NO_TEXT.into()),
            Some(_) => Err(HIDDEN.into()),
            None => Ok((class, text.into())),
        })
    }

    fn name(&mut self, name: String, named: Option<Named>) {
        self.prepared_bytes -= self.named.remove(&name).map_or(0, |old| weigh(&name, &old));
        if let Some(named) = named {
            self.prepared_bytes += weigh(&name, &named);
            self.named.insert(name, named);
        }
    }
}

fn weigh(name: &str, named: &Named) -> usize {
    ENTRY_BYTES + name.len() + named.text.len()
}
