//! The page that a node serves to its owner, and its metrics.
//!
//! Nothing here runs or listens until it is asked for. The server is then one more client of the control socket. Every
//! request passes the [`guard`] first; [`api`] and [`download`] answer the page, whose files are built into the binary.

mod api;
mod download;
mod guard;
mod jobs;
pub mod metrics;
mod sweep;

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, io, thread};

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use config::Dirs;
use parking_lot::Mutex;
use tracing::warn;

use self::guard::Secrets;
use crate::control::Links;

macro_rules! page_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("dashboard/page/", $name)))),*] };
}

const FILES: [(&str, &str); 13] = page_files![
    "index.html",
    "icon.svg",
    "style.css",
    "app.js",
    "card.js",
    "chart.js",
    "dom.js",
    "fleet.js",
    "jobs.js",
    "machine.js",
    "node.js",
    "settings.js",
    "words.js"
];

pub struct Dashboard {
    dirs: Dirs,
    /// With none, any that is free.
    port: Option<u16>,
    /// Found at the start, because an upgrade makes the path of a running program unreadable.
    program: Option<PathBuf>,
    site: Mutex<Option<Arc<Site>>>,
}

struct Site {
    dirs: Dirs,
    port: u16,
    program: Option<PathBuf>,
    secrets: Secrets,
    watch: Mutex<jobs::Watch>,
}

impl Dashboard {
    pub fn new(dirs: Dirs, port: Option<u16>) -> Self {
        Self { dirs, port, program: env::current_exe().ok(), site: Mutex::default() }
    }

    /// Starts to serve, unless it does already.
    pub fn open(&self) -> io::Result<Links> {
        let mut running = self.site.lock();
        let site = running.clone().map_or_else(|| self.serve(), Ok)?;
        let site = running.insert(site);
        let root = format!("http://127.0.0.1:{}", site.port);
        Ok(Links {
            page: format!("{root}/{}/", site.secrets.page),
            once: format!("{root}/open/{}", site.secrets.new_pass()?),
        })
    }

    fn serve(&self) -> io::Result<Arc<Site>> {
        let port = self.port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|cause| io::Error::other(format!("the dashboard cannot listen on port {port}: {cause}")))?;
        listener.set_nonblocking(true)?;
        let (port, secrets) = (listener.local_addr()?.port(), Secrets::new(&self.dirs)?);
        let site = Arc::new(Site {
            dirs: self.dirs.clone(),
            port,
            program: self.program.clone(),
            secrets,
            watch: Mutex::default(),
        });
        let (runtime, routes) = (tokio::runtime::Builder::new_current_thread().enable_all().build()?, routes(&site));
        thread::Builder::new().name("dashboard".into()).spawn(move || {
            let serving = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
            if let Err(error) = runtime.block_on(serving) {
                warn!("the dashboard has stopped: {error}");
            }
        })?;
        Ok(site)
    }
}

fn routes(site: &Arc<Site>) -> Router {
    let files = FILES.into_iter().fold(Router::new(), |routes, (name, text)| {
        let (name, kind) = match name {
            "index.html" => ("", "text/html; charset=utf-8"),
            "icon.svg" => (name, "image/svg+xml"),
            "style.css" => (name, "text/css; charset=utf-8"),
            _ => (name, "text/javascript; charset=utf-8"),
        };
        routes.route(&format!("/{{token}}/{name}"), get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    });
    files
        .route("/{token}/api/state", get(api::state))
        .route("/{token}/api/pause", post(api::pause))
        .route("/{token}/api/settings", get(api::settings).post(api::change_settings))
        .route("/{token}/api/jobs/{job}/result", get(download::result))
        .route("/{token}/api/jobs/{job}/failures", get(download::failures))
        .route("/{token}/api/jobs/{job}/files", get(download::files))
        .route("/{token}/api/jobs/{job}/file", get(download::file))
        .route("/{token}/api/jobs/{job}/rows", get(download::rows))
        .route("/{token}/api/jobs/{job}/order", post(api::order))
        .route("/{token}/api/refuse", post(api::refuse))
        .route("/metrics", get(api::metrics))
        .layer(axum::middleware::from_fn_with_state(site.clone(), guard::check))
        .with_state(site.clone())
}
