//! A `postgres://` URL, with libpq's parameters and variables. No error repeats a part of the URL
//! that could be a password.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use super::tls::{Mode, Tls};
use crate::{Error, Result};

/// Each parameter, and the variable that stands in for it.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
];

const DEFAULTS: [(&str, &str); 3] =
    [("application_name", "ticklake"), ("connect_timeout", "30"), ("keepalives_idle", "60")];

const ESCAPES: &str = "in a password, write @ as %40, / as %2F and ? as %3F, or set PGPASSWORD";

#[derive(Clone, Debug)]
pub struct Address {
    pub(super) config: Config,
    pub(super) tls: Tls,
    /// The host and port, for messages.
    pub(super) shown: String,
}

impl Address {
    pub fn is_url(text: &str) -> bool {
        after_scheme(text).is_some()
    }

    /// `variable` looks one up in the environment.
    pub fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut given = parameters(url)?;
        for (key, name) in PARAMETERS {
            if let Some(value) = name.and_then(&variable).filter(|value| !value.is_empty()) {
                given.entry(key).or_insert(value);
            }
        }
        for (key, value) in DEFAULTS {
            given.entry(key).or_insert_with(|| value.to_owned());
        }
        let host = given.get("host").or(given.get("hostaddr")).cloned();
        let host =
            host.ok_or_else(|| bad("it has no host: write postgres://user@host:5432/database"))?;
        let mut tls = tls(&mut given, variable("HOME").map(PathBuf::from))?;
        // TLS needs a name, even where nothing checks it.
        given.entry("host").or_insert_with(|| host.clone());
        if host.split(',').all(|host| host.starts_with('/')) && !given.contains_key("hostaddr") {
            tls.mode = Mode::Disable;
        }
        let escaped = |value: &str| value.replace('\\', "\\\\").replace('\'', "\\'");
        let pairs = given.iter().map(|(key, value)| format!("{key}='{}' ", escaped(value)));
        let config =
            pairs.collect::<String>().parse().map_err(|error: tokio_postgres::Error| {
                // The cause names the parameter, and not its value.
                let cause = error.into_source().map(|cause| cause.to_string()).unwrap_or_default();
                bad(&format!("{cause}: correct it; {ESCAPES}"))
            })?;
        let shown =
            format!("PostgreSQL at {host}:{}", given.get("port").map_or("5432", String::as_str));
        Ok(Self { config, tls, shown })
    }
}

fn bad(reason: &str) -> Error {
    Error::Usage(format!("--source is not a usable URL, since {reason}"))
}

fn after_scheme(url: &str) -> Option<&str> {
    ["postgres://", "postgresql://"].iter().find_map(|scheme| url.trim().strip_prefix(scheme))
}

fn parameters(url: &str) -> Result<BTreeMap<&'static str, String>> {
    let rest = after_scheme(url).ok_or_else(|| bad("it does not start with postgres://"))?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if rest.contains('@') {
        return Err(bad(&format!("it has an @ after the host: {ESCAPES}")));
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(host_and_port).unzip();
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", path.trim_start_matches('/')),
    ];
    let stated = query.split('&').filter(|pair| !pair.is_empty());
    pairs.extend(stated.map(|pair| pair.split_once('=').unwrap_or((pair, ""))));
    let mut given = BTreeMap::new();
    for (key, value) in pairs {
        let known = PARAMETERS.iter().map(|(key, _)| *key);
        let Some(key) = known.clone().find(|known| *known == key) else {
            let known = known.collect::<Vec<_>>().join(", ");
            return Err(bad(&format!("it has an unknown parameter: use only {known}")));
        };
        let value = percent_decode_str(value).decode_utf8();
        let value = value.map_err(|_| bad(&format!("its {key} is not UTF-8: write % as %25")))?;
        if !value.is_empty() {
            given.insert(key, value.into_owned());
        }
    }
    Ok(given)
}

fn host_and_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        Some((host, port)) => (host, port.trim_start_matches(':')),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

/// Takes the TLS parameters out of `given`.
fn tls(given: &mut BTreeMap<&str, String>, home: Option<PathBuf>) -> Result<Tls> {
    let system = given.get("sslrootcert").is_some_and(|file| file == "system");
    let mode = match given.remove("sslmode").as_deref() {
        None if system => Mode::VerifyFull,
        Some("verify-full") => Mode::VerifyFull,
        Some(_) if system => return Err(bad("sslrootcert=system needs sslmode=verify-full")),
        Some("verify-ca") => Mode::VerifyCa,
        Some("require") => Mode::Require,
        Some("prefer") | None => Mode::Prefer,
        Some("allow") => Mode::Allow,
        Some("disable") => Mode::Disable,
        Some(_) => {
            return Err(bad(
                "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    let mut file = |key, usual: &str| {
        let usual = home.as_ref().map(|home| home.join(".postgresql").join(usual));
        given.remove(key).map(PathBuf::from).or(usual.filter(|file| file.is_file()))
    };
    Ok(Tls {
        mode,
        roots: file("sslrootcert", "root.crt").filter(|_| !system),
        certificate: file("sslcert", "postgresql.crt"),
        key: file("sslkey", "postgresql.key"),
    })
}
