//! A report on a session or a period, as a file.

use std::io::Read;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;
use serde::Deserialize;
use tokio::sync::Semaphore;
use vaultsudo_audit::Record;
use vaultsudo_common::client::{Command, Reply, Selection};
use vaultsudo_report::{Error, Format, Report, Written};

use super::chain;
use crate::Shared;
use crate::answer::{Answer, Failure, Params};
use crate::daemon::mismatch;

const PIECE: u64 = 64 << 10;

/// Each report reads the whole chain, and takes one of the user's few turns at it.
static TURN: Semaphore = Semaphore::const_new(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    format: String,
    session: Option<String>,
    since: Option<String>,
    until: Option<String>,
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/report", get(report))
}

async fn report(State(app): State<Shared>, Params(query): Params<Query>) -> Answer {
    let Query { format, session, since, until } = query;
    let format: Format = format.parse().map_err(Failure::bad)?;
    let (selection, uid) = (Selection { session, since, until }, rustix::process::geteuid());
    let mut report = Report::new(selection, format, uid.as_raw())?;
    let _turn = TURN.acquire().await;
    read(&app, &mut report).await?;
    let chain = chain::findings(&app).await.map_err(|failure| failure.to_string());
    let Written { mut content, length, flaw, .. } = report.finish(chain)?;

    let pieces = std::iter::from_fn(move || {
        let mut piece = Vec::new();
        match content.by_ref().take(PIECE).read_to_end(&mut piece) {
            Ok(0) => None,
            read => Some(read.map(|_| piece)),
        }
    });
    let kind = match format {
        Format::Pdf => "application/pdf",
        Format::Csv => "text/csv; charset=utf-8",
    };
    let name = format!("attachment; filename=\"vaultsudo-report.{}\"", format.extension());
    let headers = [
        (CONTENT_TYPE.as_str(), kind.into()),
        (CONTENT_DISPOSITION.as_str(), name),
        (CONTENT_LENGTH.as_str(), length.to_string()),
        ("vaultsudo-chain", if flaw.is_none() { "verified" } else { "failed" }.into()),
    ];
    Ok((headers, Body::from_stream(futures_util::stream::iter(pieces))).into_response())
}

async fn read(app: &Shared, report: &mut Report) -> Result<(), Failure> {
    let (call, mut has_begun) = (app.daemon.call(&Command::AuditLog).await?, false);
    loop {
        match call.reply().await {
            Ok(Reply::Records(lines)) => {
                for line in lines {
                    report.add(&Record::parse(&line).map_err(|_| mismatch())?)?;
                }
            }
            Ok(Reply::Done) => return Ok(()),
            Ok(_) => return Err(mismatch()),
            // The daemon tells of a damaged line after the last record.
            Err(failure) if has_begun => {
                report.miss(failure.to_string());
                return Ok(());
            }
            Err(refusal) => return Err(refusal),
        }
        has_begun = true;
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Time | Error::Backwards => Self::bad(error),
            Error::NoSuchSession(_) => Self::missing(error),
            Error::Spool(_) => Self::unavailable(error),
        }
    }
}
