//! The page's files, built into the program.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::Shared;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/", $name), include_str!(concat!("../page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "views.css",
    "api.js",
    "app.js",
    "charts.js",
    "dom.js",
    "feed.js",
    "format.js",
    "icons.js",
    "parts.js",
    "passkeys.js",
    "views/audit.js",
    "views/enrol.js",
    "views/grants.js",
    "views/live.js",
    "views/login.js",
    "views/queue.js",
    "views/records.js",
    "views/request.js",
    "views/session.js",
    "views/sessions.js",
];

pub fn routes() -> Router<Shared> {
    FILES.iter().fold(Router::new(), |routes, &(path, text)| {
        let (path, kind) = match path.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (path, "text/css; charset=utf-8"),
            Some("svg") => (path, "image/svg+xml"),
            _ => (path, "text/javascript; charset=utf-8"),
        };
        routes.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    })
}
